"""From the text on this machine to checkpoints that vLLM loads. Needs PyTorch, as vLLM does."""
