"""May a rollout go on? `decision` holds a canary against the stable version. See docs/gate.md.

`acceptance`, `outputs`, `errors` and `timing` each turn the `evidence` into figures, and `verdict`
weighs any of those by one rule. `replicas` looks for a bad one among many canaries.
"""
