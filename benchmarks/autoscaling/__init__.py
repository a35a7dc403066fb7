"""The chart under a real HPA controller and a real Prometheus, with replay engines for pods."""
