"""Grafana dashboards, made with grafanalib from the catalogue."""
