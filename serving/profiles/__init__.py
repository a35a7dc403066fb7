"""Profiles: small YAML files that become an engine's command. The built-in ones lie here."""
