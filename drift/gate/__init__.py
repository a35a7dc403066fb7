"""May a rollout go on? `decision` holds a canary against the stable version.

`acceptance`, `outputs`, `errors` and `timing` each turn the `evidence` into `figures`, which one
rule weighs. `replicas` looks for a bad one among many canaries.
"""
