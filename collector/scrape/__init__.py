"""The source that needs nothing in the engine: its own counters."""
