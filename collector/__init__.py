"""The sidecar: turns what one engine does into records and metrics. Begin at service.py."""
