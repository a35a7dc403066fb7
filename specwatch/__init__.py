"""Observability and SLOs for speculative LLM serving.

The public interface is the command line, the HTTP routes, the record and the metric names.
In Python only `__version__` and the names in `specwatch.api` are public.

The tap imports this file inside the engine, so it imports nothing.
"""

__version__ = "0.1.0"
