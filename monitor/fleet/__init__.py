"""Watch a whole fleet through a Prometheus that already scrapes its engines."""
