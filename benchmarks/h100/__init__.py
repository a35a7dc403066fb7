"""What the lab measured on an H100. docs/lab.md and docs/benchmarks.md explain it."""
