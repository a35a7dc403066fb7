"""What the relay costs, beside nginx in the same run: `python -m benchmarks.relay`."""
