"""Profiles: small YAML files that become an engine's command. The built-in ones lie here.

Their drafts are those that the Speculators, SpecForge, EAGLE and DFlash repositories and the model
card of P-EAGLE name.
"""
