"""Statistics that tell a skewed draft from a change of traffic. No I/O and no clock.

Traffic moves acceptance far more than a skewed draft does. So each request is compared only with
requests like it, and a page needs evidence that traffic cannot fake.

Start at `detector`. It gives each record to one of the `detectors`, and `findings` merges their
`Signal`s. Each module's docstring has its method and its limits.

    baseline/      What alpha and what outputs are expected of a request, which is a `sample`
    stats/         Whether scores have moved, by how much, and whether traffic could be why
    detectors/     One for requests, one for counters, one for probes and one for missing drafts
    findings/      One finding for each cause, and its words
    rollout/       When a new version should become the baseline, and making it so
    gate/          Whether a canary may go on
    calibration    Every threshold that can page, from one budget of false pages

The constants were chosen on recordings of small models; `benchmarks.drift.calibrate` measures what
they stand for. Changes of k, slow decay and adapters have been tested on made-up steps only.
"""
