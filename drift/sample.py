"""A record, reduced to what the statistics need.

The request is the unit of every test. Its tokens are not independent trials, and their variance is
many times what that would give. Its *alpha* is its accepted tokens over those plus its rejections.
"""

from collections import Counter
from zlib import crc32

import msgspec

from specwatch.acceptance import Totals
from specwatch.drift.version import Version, version_of
from specwatch.features import Features
from specwatch.record import UNNAMED_REPLICA, Record
from specwatch.segment import Segment, segment_of
from specwatch.strata import request_alpha

MAX_DEPTH = 16
_TELLING_STEPS = 6
"""Different prompts seldom have the same length and this many equal steps."""
_Counts = tuple[int, ...]


class Sample(msgspec.Struct, array_like=True, gc=False):
    ts: float
    replica: str
    version: Version
    segment: Segment
    features: Features | None
    request_id: str | None
    client: str | None
    prefix: str | None
    conversation: str | None
    prompt: int | None
    """Equal for requests that repeat one another."""
    prompt_tokens: int | None
    output_tokens: int | None
    repetition: float | None
    finish_reason: str | None
    alpha: float
    length: float
    """The acceptance length."""
    steps: int
    k: int
    """Tokens verified in a usual step."""
    reached: _Counts
    """Steps that tried each draft position; empty where only totals are known."""
    passed: _Counts
    ignore_eos: bool = False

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
        k, reached, passed = _count_positions(steps, record.offered, record.k or 0)
        if not k:
            return None
        accepted, count = sum(passed), reached[0]
        alpha = accepted / sum(reached)
    elif record.totals is not None and (estimate := request_alpha(record)) is not None:
        steps, alpha, accepted = b"", estimate, record.totals.accepted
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
    return Sample(
        record.ts,
        record.replica or UNNAMED_REPLICA,
        version_of(record),
        segment_of(record),
        features,
        record.request_id,
        record.client,
        features.prefix_hash if features else None,
        features.conversation_hash if features else None,
        prompt,
        record.prompt_tokens,
        record.output_tokens,
        record.repetition,
        record.finish_reason,
        alpha,
        1 + accepted / count,
        count,
        k,
        reached,
        passed,
        record.ignore_eos,
    )


def _count_positions(
    steps: bytes, drafted: list[int] | None, k: int
) -> tuple[int, _Counts, _Counts]:
    if drafted and drafted.count(drafted[0]) < len(drafted):
        return _count_uneven_positions(steps, drafted)
    k = drafted[0] if drafted else k
    left = len(steps)
    counts: _Counts = (left,)
    for position in range(k if k < MAX_DEPTH else MAX_DEPTH):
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
    if not 0 < steps <= totals.offered:
        steps = max(1, totals.offered // (record.k or 1))
    k = min(256, round(totals.offered / steps))
    passed = tuple(totals.position_accepted or ())[:MAX_DEPTH]
    reached = (steps, *passed[:-1])
    if totals.offered != k * steps or not passed or any(map(int.__gt__, passed, reached)):
        return steps, k, (), ()
    return steps, k, reached, passed
