"""The vLLM plugin. It imports only the standard library and what vLLM already has."""
