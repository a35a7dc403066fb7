"""Alembic runs this inside the transaction that `Store.open` has begun."""

from alembic import context

from specwatch.monitor.store.schema import REVISION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=REVISION_TABLE)
context.run_migrations()
