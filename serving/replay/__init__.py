"""A stand-in for vLLM that runs no model: it replays recorded acceptance. See docs/start.md."""
