"""Observability and SLOs for speculative LLM serving.

The public interface is the command line, the HTTP routes, the record and the metric names.
In Python only `__version__` is public: every module under this package may change.

The tap imports this file inside the engine, so it imports nothing.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
