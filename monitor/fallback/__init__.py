"""Decides which replicas leave their draft, and when they return. See docs/fallback.md."""
