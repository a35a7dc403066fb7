"""OpenTelemetry: a span for each request, and the `gen_ai.server.*` metrics.

Only environment.py may be imported unasked. The other files import the SDK, which is heavy.
"""
