"""The engine's side. The tap imports this file inside the engine, so it imports nothing."""
