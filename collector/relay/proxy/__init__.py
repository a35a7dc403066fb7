"""The relay's process. It is in the request path, so it imports little and never waits.

A `ClientConnection` parses requests, and each becomes an `Exchange` with an `UpstreamConnection`.
An `Observation` follows those that generate text, and reports to the collector over the `Link`.
"""
