"""The replicas' busy time with speculation, beside what it would have been without.

A request's busy time is its prefill and decoding time over its batch size. Idle time is in no
figure. A range is no confidence interval, and does not cover a curve from other hardware.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from specwatch.catalogue.labels import BATCH_BUCKETS
from specwatch.monitor.payoff.curve import MIN_REQUESTS, StepCurve
from specwatch.monitor.payoff.estimate import speedup_at
from specwatch.monitor.report.messages import Interval, SavingsRow
from specwatch.monitor.store.timing import Timing, Timings
from specwatch.monitor.store.traffic import Slice, TrafficCounts

METHOD_ERROR = 0.17
"""The furthest that the estimate has been from `bench`, either way. The requests are all counted,
so the doubt lies in what a plain step would have taken, and more of them do not lessen it."""
_UNNAMED = {"workload": "no label", "adapter": "no adapter", "context": "unknown"}


@dataclass
class Saving:
    """`all` is every request that was added, and the rest is of those that the curve reaches."""

    all: Timing = field(default_factory=Timing)
    covered: Timing = field(default_factory=Timing)
    plain_s: float = 0.0
    most_plain_s: float = 0.0
    understated: bool = False
    """Some had far longer contexts than the curve."""

    @property
    def speedup(self) -> float | None:
        is_enough = self.covered.requests >= MIN_REQUESTS
        return self.plain_s / self.covered.replica_s if is_enough else None

    @property
    def plain_interval_s(self) -> Interval:
        return self.plain_s / (1 + METHOD_ERROR), self.most_plain_s / (1 - METHOD_ERROR)

    @property
    def speedup_interval(self) -> Interval | None:
        low_s, high_s = self.plain_interval_s
        busy_s = self.covered.replica_s
        return (low_s / busy_s, high_s / busy_s) if self.speedup else None


def saving_of(timings: Iterable[Timing], curve: StepCurve) -> Saving:
    """Each timing is of one batch bucket."""
    saving = Saving()
    for timing in timings:
        saving.all.absorb(timing)
        step_s, fit = curve.step_s(timing.mean_batch), curve.fit(timing)
        if step_s is None or fit == "shorter":
            continue
        saving.covered.absorb(timing)
        saving.plain_s += timing.replica_s * speedup_at(timing, step_s)
        if fit == "longer":
            # A plain step is slower than the curve says, but not than a drafted one.
            step_s = max(step_s, timing.decode_s / timing.engine_steps)
            saving.understated = True
        saving.most_plain_s += timing.replica_s * speedup_at(timing, step_s)
    return saving


def buckets_of(timings: Timings) -> list[Timing]:
    return [timing for by_batch in timings.values() for timing in by_batch.values()]


def breakdown(
    speculating: Timings, traffic: TrafficCounts, curve: StepCurve, gpus: int
) -> list[SavingsRow]:
    """An axis along which all traffic is alike is left out, except for the batch."""
    axes: dict[str, dict[str, list[Timing]]] = defaultdict(lambda: defaultdict(list))
    buckets = {bucket: Timing() for bucket in BATCH_BUCKETS}
    for bucket in BATCH_BUCKETS:
        for method, by_batch in speculating.items():
            if timing := by_batch.get(bucket):
                buckets[bucket].absorb(timing)
                axes["batch"][bucket].append(timing)
                axes["method"][method or "unknown"].append(timing)
    for at, sums in sorted(traffic.timings.items(), key=lambda each: _order(each[0])):
        if at.label != "k":
            # A step's time goes by the contexts of its whole batch, and not by this part's.
            timing, whole = Timing.of(sums), buckets[at.batch]
            timing.sized, timing.context_tokens = whole.sized, whole.context_tokens
            axes[at.label][at.name or _UNNAMED[at.label]].append(timing)
    return [
        part
        for by, named in axes.items()
        if by == "batch" or len(named) > 1
        for part in _parts(by, named, curve, gpus)
    ]


def _order(at: Slice) -> tuple[int, int, str]:
    first = at.name.partition("-")[0].rstrip("+") if at.label == "context" else ""
    return [*_UNNAMED, "k"].index(at.label), int(first or 0), at.name


def _parts(
    by: str, named: Mapping[str, list[Timing]], curve: StepCurve, gpus: int
) -> list[SavingsRow]:
    parts = []
    for name, timings in named.items():
        saving = saving_of(timings, curve)
        whole, saved_s = saving.all, saving.plain_s - saving.covered.replica_s
        if whole.requests >= MIN_REQUESTS:
            parts.append(
                SavingsRow(
                    by=by,
                    name=name,
                    requests=whole.requests,
                    acceptance_length=1 + whole.accepted / whole.steps if whole.steps else None,
                    gpu_hours=whole.replica_s / 3600 * gpus,
                    speedup=saving.speedup,
                    speedup_interval=saving.speedup_interval,
                    gpu_hours_saved=saved_s / 3600 * gpus if saving.speedup else None,
                )
            )
    return parts
