"""Settings: their types and defaults, one section a file, and where they are read from."""
