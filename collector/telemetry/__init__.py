"""OpenTelemetry: a span for each request, and the `gen_ai.server.*` metrics.

providers.py and exporter.py import the SDK, which is heavy, so they are never imported unasked.
"""
