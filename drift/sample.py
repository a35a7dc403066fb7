"""A record, reduced to what the statistics need."""

from collections import Counter
from functools import lru_cache
from math import log2
from typing import NamedTuple
from zlib import crc32

import msgspec

from specwatch.acceptance import Totals
from specwatch.features import Features
from specwatch.finding import IdentityChange
from specwatch.record import Record
from specwatch.strata import conditions, request_alpha

MAX_DEPTH = 16
UNNAMED_REPLICA = "default"
_TELLING_STEPS = 6
_Counts = tuple[int, ...]


class Version(NamedTuple):
    """What serves a request. k is no part of it, because alpha is compared at equal depth."""

    target: str | None
    draft: str | None
    method: str | None
    engine_version: str | None

    def changes_from(self, old: "Version") -> tuple[IdentityChange, ...]:
        """What is unknown on either side is no change."""
        return tuple(
            IdentityChange(field, before, after)
            for field, before, after in zip(self._fields, old, self, strict=True)
            if before != after and before is not None and after is not None
        )


_version = lru_cache(maxsize=256)(Version)


class Sample(msgspec.Struct, array_like=True, gc=False):
    ts: float
    replica: str
    version: Version
    workload: str | None
    features: Features | None
    conditions: str
    client: str | None
    prompt: int | None
    """Equal for requests that repeat one another."""
    alpha: float
    steps: int
    k: int
    """Tokens drafted in a usual step."""
    reached: _Counts
    """Steps that tried each draft position; empty where only totals are known."""
    passed: _Counts
    ease: float
    """In doublings, how long the output and how short the context is. Both raise acceptance."""
    long_context: bool
    loops: bool
    """Nearly all was accepted, of an output that repeats itself and did not stop."""

    def alpha_at(self, depth: int) -> float:
        """The alpha that this request would have had with `depth` tokens a step."""
        if depth >= len(self.passed):
            return self.alpha
        return sum(self.passed[:depth]) / sum(self.reached[:depth])


def sample_of(record: Record) -> Sample | None:
    """None for a request without a verify step."""
    if record.accepted:
        try:
            steps = bytes(record.accepted)
        except ValueError:  # a step of 256 tokens
            steps = bytes(min(tokens, MAX_DEPTH) for tokens in record.accepted)
        k, reached, passed = _count_positions(steps, record.drafted, record.k or 0)
        if not k:
            return None
        alpha, count = sum(passed) / sum(reached), len(steps)
    elif record.totals is not None and (estimate := request_alpha(record)) is not None:
        steps, alpha = b"", estimate
        count, k, reached, passed = _read_totals(record.totals, record)
    else:
        return None
    features = record.features
    if features is not None and features.prompt_hash is not None:
        prompt = crc32(features.prompt_hash.encode())
    elif len(steps) >= _TELLING_STEPS and 0 < alpha < 1:
        # Without a hash, a retry still shows as the very same steps. Dead and looping outputs
        # have equal steps whatever the prompt.
        prompt = crc32(steps, record.prompt_tokens or 0)
    else:
        prompt = None
    context = record.prompt_tokens or 0
    return Sample(
        record.ts,
        record.replica or UNNAMED_REPLICA,
        _version(record.target, record.draft, record.method, record.engine_version),
        record.workload,
        features,
        conditions(record),
        record.client,
        prompt,
        alpha,
        count,
        k,
        reached,
        passed,
        log2((record.output_tokens or 1) / (context if context > 512 else 512)),
        context > 4096,
        alpha > 0.95 and (record.repetition or 0) > 0.85 and record.finish_reason != "stop",
    )


def _count_positions(
    steps: bytes, drafted: list[int] | None, k: int
) -> tuple[int, _Counts, _Counts]:
    if drafted and drafted.count(drafted[0]) < len(drafted):
        return _count_uneven_positions(steps, drafted)
    k = drafted[0] if drafted else k
    left = len(steps)
    counts: _Counts = (left,)
    for position in range(min(k, MAX_DEPTH)):
        left -= steps.count(position)
        counts += (left,)
    return k, counts[:-1], counts[1:]


def _count_uneven_positions(steps: bytes, drafted: list[int]) -> tuple[int, _Counts, _Counts]:
    k = round(sum(drafted) / (len(drafted) - drafted.count(0)))
    depth = min(k, MAX_DEPTH)
    reached, passed = [0] * depth, [0] * depth
    for (accepted, offered), times in Counter(zip(steps, drafted, strict=True)).items():
        for position in range(min(accepted + 1, offered, depth)):
            reached[position] += times
            passed[position] += times * (position < accepted)
    return k, tuple(reached), tuple(passed)


def _read_totals(totals: Totals, record: Record) -> tuple[int, int, _Counts, _Counts]:
    steps = totals.steps or (record.output_tokens or 0) - totals.accepted
    if not 0 < steps <= totals.drafted:
        steps = max(1, totals.drafted // (record.k or 1))
    k = min(256, round(totals.drafted / steps))
    passed = tuple(totals.position_accepted or ())[:MAX_DEPTH]
    reached = (steps, *passed[:-1])
    if totals.drafted != k * steps or not passed or any(map(int.__gt__, passed, reached)):
        return steps, k, (), ()
    return steps, k, reached, passed
