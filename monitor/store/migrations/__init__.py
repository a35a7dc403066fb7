"""Alembic migrations. A released one never changes; add another and raise `REVISION`."""
