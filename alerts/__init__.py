"""SLOs as Prometheus rules and Alertmanager routes."""
