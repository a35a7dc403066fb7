"""Acceptance over many requests, from their responses or else from the engine's counters."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from specwatch.acceptance import sum_of_totals
from specwatch.record import Record
from specwatch.serving.bench.results import Acceptance
from specwatch.serving.bench.rounds import Round
from specwatch.serving.bench.server import Answer


def from_responses(answers: Iterable[Answer]) -> Acceptance | None:
    return _pooled(
        [
            Record(
                ts=0,
                model="",
                k=s.k,
                accepted=s.accepted,
                drafted=s.drafted,
                verified=s.verified,
                totals=s.totals,
            )
            for answer in answers
            if (s := answer.stats).totals and not answer.error
        ]
    )


def from_counters(rounds: Iterable[Round]) -> Acceptance | None:
    """Counters hold whatever else the server did meanwhile."""
    samples = [sample for one in rounds for sample in one.counted]
    if pooled := _pooled([Record(ts=0, model="", totals=s.totals) for s in samples if s.totals]):
        return pooled
    steps = sum(sample.steps or 0 for sample in samples)  # some engines do not count drafts
    accepted = sum(sample.accepted or 0 for sample in samples)
    if not (steps and accepted):
        return None
    return Acceptance(
        steps=steps,
        acceptance_rate=None,
        acceptance_length=1 + accepted / steps,
        alpha=None,
        per_position=[],
    )


def _pooled(records: Sequence[Record]) -> Acceptance | None:
    parts = [totals for record in records if (totals := record.tally()) and totals.drafted]
    if not parts:
        return None
    whole = sum_of_totals(parts)
    drafted, accepted = (
        list(map(sum, zip_longest(*side, fillvalue=0)))
        for side in zip(*(record.positions() for record in records), strict=True)
    )
    return Acceptance(
        steps=whole.steps,
        acceptance_rate=whole.acceptance_rate,
        acceptance_length=whole.acceptance_length,
        alpha=whole.alpha,
        per_position=[a / d for a, d in zip(accepted, drafted, strict=True) if d],
    )
