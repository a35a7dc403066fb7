"""The admin port, which collector and monitor share: access, health checks and /metrics."""
