"""From signals to findings: `merging` keeps an `incident` for each cause. The rest is words."""
