"""May a rollout go on? Holds a canary's probes and recent traffic against a stable replica's."""

from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import Literal

import msgspec

from specwatch.drift.paired import MIN_PAIRS, Paired, Reading, compare_pairs, depth_of, reading_of
from specwatch.finding import Estimate
from specwatch.record import Record
from specwatch.strata import Sums, compare

Outcome = Literal["pass", "fail", "unknown"]
_FAIL_P = 0.001
"""One healthy rollout in a thousand may be held up. A gate pages nobody, so it has no budget."""
_FAIL_Z = 3.09
"""The same one-sided 0.001, for live traffic."""
_MIN_LIVE_REQUESTS = 100


class Live(msgspec.Struct, frozen=True, kw_only=True):
    """Recent traffic, like for like."""

    stable_requests: int
    canary_requests: int
    like_for_like: Estimate
    length_change_ratio: Estimate
    significant: bool
    controlled: bool
    """False where requests have neither labels nor text features to tell their kind."""


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Outcome
    reason: str
    moved: Literal["target", "draft"] | None = None
    probes: Paired | None = None
    live: Live | None = None


def pair_probes(stable: Sequence[Record], canary: Sequence[Record]) -> Paired | None:
    before, after = _readings(stable), _readings(canary)
    pairs = [(before[prompt], after[prompt]) for prompt in before if prompt in after]
    return compare_pairs(pairs, depth(canary))


def depth(probes: Sequence[Record]) -> int:
    """The k at which a change of alpha is turned into one of acceptance length."""
    return median_low([depth_of(record) for record in probes] or [3])


def compare_live(stable: Mapping[str, Sums], canary: Mapping[str, Sums], k: int) -> Live | None:
    """Requests of a known kind are used alone where there are enough of them."""
    known = {name: sums for name, sums in stable.items() if not name.startswith("unlabelled,")}
    for strata, controlled in ((known, True), (stable, False)):
        found = compare(strata, canary)
        if found and min(found.matched_before, found.matched_after) >= _MIN_LIVE_REQUESTS:
            return Live(
                stable_requests=found.matched_before,
                canary_requests=found.matched_after,
                like_for_like=found.like_for_like,
                length_change_ratio=found.length_change_ratio(k),
                significant=found.like_for_like.value < -_FAIL_Z * found.standard_error,
                controlled=controlled,
            )
    return None


def decide(probes: Paired | None, live: Live | None, max_loss: float) -> Decision:
    """Fail on a sure loss of more than `max_loss`; pass once twice that is ruled out."""
    verdict, reason = _verdict(probes, live, max_loss)
    moved: Literal["target", "draft"] | None = None
    if probes and probes.outputs_changed:
        moved = "target"
    elif probes and probes.outputs_changed is False and _probes_fell(probes, max_loss):
        moved = "draft"
    return Decision(verdict=verdict, reason=reason, moved=moved, probes=probes, live=live)


def _verdict(probes: Paired | None, live: Live | None, max_loss: float) -> tuple[Outcome, str]:
    if probes and probes.degenerate:
        return "fail", "The canary's outputs repeat one phrase, and the stable's do not."
    if probes and _probes_fell(probes, max_loss):
        return "fail", f"{_loss(probes.length_change_ratio, 'probes')} {probes.on_outputs()}"

    trusted = live if live and live.controlled else None
    if live and live.significant and live.length_change_ratio.value < -max_loss:
        loss = _loss(live.length_change_ratio, "live traffic")
        if trusted:
            return "fail", loss
        if not probes or probes.outputs_changed is not False:
            return "unknown", f"{loss} Without workload labels, the mix of traffic may be why."

    intervals = [evidence.length_change_ratio for evidence in (probes, trusted) if evidence]
    if not intervals:
        return "unknown", f"Fewer than {MIN_PAIRS} prompts were measured on both sides."
    bound = f"{200 * max_loss:g}%"
    if max(interval.low for interval in intervals) > -2 * max_loss:
        return "pass", f"The canary keeps up with the stable: a loss of {bound} is ruled out."
    return "unknown", f"A loss of {bound} is not ruled out; use more prompts, or wait for traffic."


def _probes_fell(probes: Paired, max_loss: float) -> bool:
    return probes.p_fell <= _FAIL_P and probes.length_change_ratio.value < -max_loss


def _loss(change: Estimate, where: str) -> str:
    return f"The canary's acceptance length is {-change.value:.0%} lower on {where}."


def _readings(records: Sequence[Record]) -> dict[str, Reading]:
    return {r.probe.prompt: reading for r in records if r.probe and (reading := reading_of(r))}
