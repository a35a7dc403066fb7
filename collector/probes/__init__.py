"""Fixed greedy prompts, whose acceptance does not depend on traffic. See docs/probes.md."""
