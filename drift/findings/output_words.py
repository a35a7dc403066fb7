"""What a finding says of outputs."""

from collections.abc import Sequence
from statistics import fmean

from specwatch.drift.baseline.loop_limits import norm_for
from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.output_norms import is_loop
from specwatch.drift.baseline.scoring import Scored

RISE_IS_NO_PROOF = (
    "A target that repeats itself or says less is easier to draft, so read a few answers before "
    "you take this for a gain."
)
NO_GROUNDS = (
    "Traffic may be why, such as a load test with `ignore_eos` or a client that asks for "
    "repetitive text."
)
_EXAMPLES = 3


def describe_loops(rows: Sequence[Scored], baseline: Baseline | None) -> str:
    known = [
        (looped, usual)
        for row in rows
        if (looped := is_loop(row.sample)) is not None
        and (norm := norm_for(row, baseline))
        and (usual := norm.share("looping")) is not None
    ]
    if len(known) <= len(rows) / 2:
        return f"{fmean([is_loop(row.sample) is True for row in rows]):.0%} of outputs loop."
    share, usually = map(fmean, zip(*known, strict=True))
    return f"{share:.0%} of outputs loop, where {usually:.0%} of their like did in the baseline."


def looping_examples(rows: Sequence[Scored]) -> tuple[str, ...]:
    ids = [row.sample.request_id for row in rows if is_loop(row.sample)]
    return tuple(filter(None, ids))[-_EXAMPLES:]
