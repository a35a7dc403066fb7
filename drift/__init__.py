"""Statistics that tell a skewed draft from a change of traffic. No I/O and no clock.

Start at `detector`. It gives each record to one of three witnesses (`witness` says what they owe
it), and `casebook` and `verdict` make findings of what they say.

    request_witness   a record becomes a `sample`, is let in by `admission`, and is scored against
                      its `segment` of the `baseline` (sorted by `kinds` where it has no label).
                      Each version's `cohort` has a `watch` for itself and for each replica, which
                      runs `sequential` tests and looks for gross `faults`. `traffic` follows the
                      mix, `nursery` lets the baseline grow, and `evidence` sums a change up.
    counters          windows of an engine's counters
    probe_witness     rounds of `probes`, which `gate` uses too
"""
