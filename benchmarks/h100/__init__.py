"""What the lab measured on an H100. docs/benchmarks.md explains the runs that it quotes.

The other results are inputs to tests and to the fit of the advised k. They come from toy targets
that the lab of release 0.1.0 trained, and say nothing about the speed of a published model.
"""
