"""Every metric's name, labels and buckets, written once.

Exporters, rules, dashboards and docs/metrics.md are all made from these files.
"""
