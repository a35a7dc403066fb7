"""The relay: a reverse proxy in a process of its own (proxy/), and the collector's side of it."""
