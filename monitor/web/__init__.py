"""The monitor's own pages: rendered here, with no script and no outside asset."""
