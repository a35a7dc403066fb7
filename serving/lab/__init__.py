"""Train a small target and its EAGLE-3 head, serve them with vLLM, and test Specwatch on them."""
