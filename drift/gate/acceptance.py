"""Does the canary accept fewer draft tokens?"""

from statistics import median_low

from specwatch.drift.gate.evidence import GateEvidence, on_requests
from specwatch.drift.gate.figures import Figure, LiveAcceptance, Observed, with_interval
from specwatch.drift.gate.shares import share_figure
from specwatch.drift.stats.like_for_like import Difference, Matched
from specwatch.drift.stats.probe_pairs import MIN_PAIRS, Paired, compare_pairs, reading_of
from specwatch.finding import Estimate
from specwatch.record import Record
from specwatch.strata import length_change_ratio

_TOKENS_FOR_A_DRAFT, _UNDRAFTED_LIMIT = 16, 0.05


def examine(
    evidence: GateEvidence, max_loss: float
) -> tuple[Observed, Paired | None, LiveAcceptance | None]:
    found, paired = Observed(), paired_probes(evidence)
    if paired:
        change = paired.length_change_ratio
        text = f"Acceptance length is {with_interval(change)} on {paired.pairs} probes."
        found.figures.append(
            Figure(source="probes", text=text, harm=_loss(change), limit=max_loss, p=paired.p_fell)
        )
    else:
        found.notes.append(f"Fewer than {MIN_PAIRS} prompts were measured on both sides.")
    _add_undrafted(found, evidence)
    return found, paired, _add_live(found, evidence, max_loss)


def paired_probes(evidence: GateEvidence) -> Paired | None:
    read = [
        (pair.prompt, before, after)
        for pair in evidence.answered
        if (before := reading_of(pair.stable)) and (after := reading_of(pair.canary))
    ]
    k = median_low([after.k for _, _, after in read] or [1])
    return compare_pairs([(a, b) for _, a, b in read], k, [prompt for prompt, _, _ in read])


def alpha_difference(matched: Matched) -> tuple[Difference | None, int]:
    """At the depth that both sides drafted to, and that depth."""
    depths: tuple[list[int], list[int]] = [], []
    for sample, is_after in zip(matched.samples, matched.is_after.tolist(), strict=True):
        depths[is_after].append(sample.k)
    k = min(median_low(side or [1]) for side in depths)
    return matched.difference(sample.alpha_at(k) for sample in matched.samples), k


def _add_live(found: Observed, evidence: GateEvidence, max_loss: float) -> LiveAcceptance | None:
    if evidence.matched is None:
        return None
    difference, k = alpha_difference(evidence.matched)
    if difference is None:
        evidence.add_live(found, None, None)
        return None
    change = length_change_ratio(difference.before, difference.change, k)
    text = f"Acceptance length is {with_interval(change)} {on_requests(difference)}."
    figure = Figure(
        source="live", text=text, harm=_loss(change), limit=max_loss, p=difference.p_fell
    )
    if not evidence.add_live(found, difference, figure):
        return None
    return LiveAcceptance(
        stable_requests=difference.matched_before,
        canary_requests=difference.matched_after,
        like_for_like=difference.change,
        length_change_ratio=change,
        significant=figure.is_sure,
        controlled=evidence.matched.controlled,
    )


def is_undrafted(record: Record) -> bool | None:
    """None for a request that had no room for a draft."""
    if record.outcome not in ("ok", None) or (record.output_tokens or 0) < _TOKENS_FOR_A_DRAFT:
        return None
    totals = record.tally()
    return not (totals and totals.drafted)


def _add_undrafted(found: Observed, evidence: GateEvidence) -> None:
    """Those are in no other figure. Load or the source may be why, so they only hold it up."""
    stable, canary = (
        [undrafted for undrafted in map(is_undrafted, side) if undrafted is not None]
        for side in (evidence.stable, evidence.canary)
    )
    if stable and canary:
        what = "live requests show no draft"
        figure = share_figure("live", what, stable, canary, _UNDRAFTED_LIMIT, may_fail=False)
        if figure.is_sure and figure.harm.value > figure.limit:
            found.figures.append(figure)


def _loss(change: Estimate) -> Estimate:
    return Estimate(-change.value, -change.high, -change.low)
