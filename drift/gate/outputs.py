"""Do more of the canary's outputs loop? Their length is reported, and never judged."""

from collections.abc import Sequence
from math import expm1, log
from statistics import fmean

from msgspec.structs import astuple

from specwatch.drift.gate.evidence import MIN_LIVE_REQUESTS, GateEvidence, Pair, on_requests
from specwatch.drift.gate.figures import Figure, Observed, with_interval
from specwatch.drift.stats.probe_pairs import (
    MIN_PAIRS,
    mean_by_prompt,
    mean_with_interval,
    signed_rank_p,
)
from specwatch.finding import Estimate
from specwatch.loops import STOPPED, is_looping

_LEAST_LIMIT = 0.05
_SAME_TARGET_SHARE = 0.7
"""Of outputs that are the same to their end. Rounding and batch size change the rest."""
_SHORT_TOKENS = 128
"""An output that is cut off this soon has had little room to fall into a loop."""
_ROOMY_SHARE = 0.9
"""Of prompts. A few do not fit into the context with a long output."""
_NOTABLE_LENGTH_CHANGE = 0.1


def examine(evidence: GateEvidence) -> tuple[Observed, Estimate | None]:
    """With the change of the outputs' length."""
    found = Observed()
    _add_probes(found, evidence.answered)
    _add_live(found, evidence)
    if not found.figures:
        found.notes.append("Too few outputs are known.")
    length = _live_length(evidence) or _probe_length(evidence.answered)
    if length and abs(length.value) >= _NOTABLE_LENGTH_CHANGE and length.low * length.high > 0:
        found.notes.append(f"Output length is {with_interval(length)}, which fails no canary.")
    return found, length


def are_known(evidence: GateEvidence) -> bool:
    """Whether the canary's source tells of them at all. A looping target accepts well."""
    records = (*evidence.canary, *(pair.canary for pair in evidence.pairs))
    return any(record.repetition is not None for record in records)


def _add_probes(found: Observed, pairs: Sequence[Pair]) -> None:
    known = [p for p in pairs if None not in (p.stable.repetition, p.canary.repetition)]
    if len({pair.prompt for pair in known}) < MIN_PAIRS:
        return
    same_target = fmean(map(_same_output, known)) >= _SAME_TARGET_SHARE
    roomy = [pair for pair in known if not _was_cut_short(pair)]
    had_room = len({p.prompt for p in roomy}) / len({pair.prompt for pair in known})
    too_short = not same_target and had_room < _ROOMY_SHARE
    if not (same_target or too_short):
        known = roomy
    before = [bool(is_looping(pair.stable)) for pair in known]
    after = [bool(is_looping(pair.canary)) for pair in known]
    rises = [b - a for a, b in zip(before, after, strict=True)]
    by_prompt = mean_by_prompt([pair.prompt for pair in known], rises)
    value, low, high = astuple(mean_with_interval(by_prompt))
    if not same_target:  # one time in twenty, n outputs miss what 3 / n of them do
        high = max(high, value + 3 / len(known))
    text = f"{sum(after)} of {len(known)} probe outputs loop, and {sum(before)} of the stable's."
    found.figures.append(
        Figure(
            source="probes",
            text=f"{text} They are too short to clear another target." if too_short else text,
            harm=Estimate(value, low, high),
            limit=_limit(fmean(before)),
            p=signed_rank_p([-rise for rise in by_prompt]),
            may_pass=not too_short,
        )
    )


def _add_live(found: Observed, evidence: GateEvidence) -> None:
    if (matched := evidence.matched) is None:
        return
    rise = matched.difference(None if r.ignore_eos else is_looping(r) for r in matched.records)
    if rise is None:
        evidence.add_live(found, None, None)
        return
    share = min(1, max(0, rise.before + rise.change.value))
    figure = Figure(
        source="live",
        text=f"{share:.1%} of outputs loop, and {rise.before:.1%} of the stable's, "
        f"{on_requests(rise)}.",
        harm=rise.change,
        limit=_limit(rise.before),
        p=rise.p_rose,
    )
    evidence.add_live(found, rise, figure)


def _live_length(evidence: GateEvidence) -> Estimate | None:
    if (matched := evidence.matched) is None or not matched.controlled:
        return None
    found = matched.difference(record.output_tokens for record in matched.records)
    if not (found and found.before) or found.matched_after < MIN_LIVE_REQUESTS:
        return None
    return Estimate(*(tokens / found.before for tokens in astuple(found.change)))


def _probe_length(pairs: Sequence[Pair]) -> Estimate | None:
    ratios = [
        (pair.prompt, log(after / before))
        for pair in pairs
        if (before := pair.stable.output_tokens) and (after := pair.canary.output_tokens)
    ]
    by_prompt = mean_by_prompt([prompt for prompt, _ in ratios], [ratio for _, ratio in ratios])
    if len(by_prompt) < MIN_PAIRS:
        return None
    return Estimate(*map(expm1, astuple(mean_with_interval(by_prompt))))


def _limit(stable_share: float) -> float:
    """Small models loop a lot when healthy. There it takes twice as many, or most of the rest."""
    return max(_LEAST_LIMIT, min(stable_share, 0.75 * (1 - stable_share)))


def _same_output(pair: Pair) -> bool:
    a, b = pair.stable.probe, pair.canary.probe
    return bool(a and b and a.output_hash and a.output_hash == b.output_hash)


def _was_cut_short(pair: Pair) -> bool:
    return any(
        side.finish_reason not in STOPPED and (side.output_tokens or 0) < _SHORT_TOKENS
        for side in (pair.stable, pair.canary)
    )
