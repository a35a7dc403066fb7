"""Find a bad replica among many canaries, which their mean would hide."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import log, sqrt
from statistics import fmean, pstdev

from msgspec.structs import replace

from specwatch.drift.gate import timing
from specwatch.drift.gate.acceptance import is_undrafted
from specwatch.drift.gate.evidence import GateEvidence
from specwatch.drift.gate.figures import Aspect, Figure, Observed
from specwatch.drift.stats.dependence import grouped
from specwatch.loops import is_looping
from specwatch.record import Record
from specwatch.strata import request_alpha

_SUSPECT_Z, _MOST_SUSPECTS = 2.5, 3
"""For each sign of trouble. A full comparison of live traffic takes a fifth of a second."""
_SIGNS: tuple[Callable[[Record], float | None], ...] = (
    lambda record: None if (alpha := request_alpha(record)) is None else -alpha,
    is_undrafted,
    is_looping,
    lambda record: record.outcome == "server_error",
    lambda record: log(s) if (s := timing.PER_TOKEN.read(record)) else None,
    lambda record: log(s) if (s := timing.FIRST_TOKEN.read(record)) else None,
)


def bad_ones(
    evidence: GateEvidence, examine: Callable[[GateEvidence], dict[Aspect, Observed]]
) -> Iterator[tuple[Aspect, Figure]]:
    """The figures on which a single replica is past a limit, surely even among so many."""
    pairs = grouped((pair.canary.replica, pair) for pair in evidence.pairs)
    requests = grouped((record.replica, record) for record in evidence.canary)
    names = sorted(filter(None, pairs.keys() | requests.keys()))
    if len(names) < 2:
        return
    suspects = {name for sign in _SIGNS for name in _standing_out(evidence.canary, sign)}
    for name in names:
        live = requests[name] if name in suspects else []
        own = GateEvidence(
            pairs[name], evidence.stable if live else [], live, evidence.sent_in_turns
        )
        for aspect, found in examine(own).items():
            for figure in found.figures:
                text = f"Replica {name}: {figure.text}"
                named = replace(figure, replica=name, text=text, p=min(1.0, figure.p * len(names)))
                if named.is_sure and named.harm.value > named.limit:
                    yield aspect, named


def _standing_out(records: Sequence[Record], sign: Callable[[Record], float | None]) -> list[str]:
    values = defaultdict(list)
    for record in records:
        if record.replica and (value := sign(record)) is not None:
            values[record.replica].append(float(value))
    everyone = [value for own in values.values() for value in own]
    if len(values) < 2 or not (deviation := pstdev(everyone)):
        return []
    mean = fmean(everyone)
    scores = {
        name: (fmean(own) - mean) / deviation / sqrt(1 / len(own) - 1 / len(everyone))
        for name, own in values.items()
    }
    worst = sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_SUSPECTS]
    return [name for name in worst if scores[name] > _SUSPECT_Z]
