"""Tests and estimates. The detectors and the gate put them to work."""
