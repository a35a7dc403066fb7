"""The database: SQLite or PostgreSQL, one kind of data a file."""
