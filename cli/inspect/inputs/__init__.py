"""Readers for all that `inspect` takes. Each gives a `ParsedInput`; `sources.py` picks one."""
