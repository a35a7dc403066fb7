"""Benchmarks and evaluations. Each runs as `python -m benchmarks.NAME` and prints its table."""
