"""One monitor on PostgreSQL: ingest from 200 collectors, and audit queries on a long history."""
