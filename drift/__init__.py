"""Statistics that tell a skewed draft from a change of traffic. No I/O and no clock.

Start at `detector`. It gives each record to one of the `detectors`, and `findings` and `verdicts`
make findings of their signals. docs/drift-method.md has the method in full.

    What is expected   A record becomes a `sample`. `scoring` holds it against the `baseline`,
                       which `fitting`, `regression` and `kinds` make, and `learning` extends.
    Whether it fell    `shifts` asks for evidence (`sequential`) beyond a `margin`, allows for
                       `dependence`, and then looks for `grounds` that rule out traffic.
    Who shows it       A `fleet` has a `cohort` for each version, which holds each `alarm`.
    How sure           `calibration` turns the budget of false pages into every threshold.
    Outputs            `output_norms` is what the baseline knows of them, `loop_bars` says how
                       many may loop, and `output_words` words a finding.
    Probes             `paired` compares rounds, for the probe detector and for the `gate`.
    Two versions       `matching` compares their requests like for like, without a baseline, for
                       the `gate` and the audit.
    A rollout          `upgrades` says when to adopt a version. `adoption` makes its baseline from
                       the records that pass `screening`, and `generations` keeps replaced ones.
"""
