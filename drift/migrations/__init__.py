"""Readers of what earlier releases stored. Nothing else in drift/ knows an old format."""
