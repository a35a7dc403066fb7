"""Carries out the monitor's orders to fall back, and leaves a fallback that fails by itself."""
