"""Is the canary slower, at like batch size and context?

A step never gets quicker with a larger batch. So where the loads differ, one answer is still safe:
a canary that is slower under less load is slower, and one that keeps up under more load keeps up.
But slowness itself makes batches larger, and load excuses only what it could have caused.

So a canary without traffic, beside a busy stable, can fail on time but not pass on it.
"""

from collections.abc import Callable, Sequence
from math import expm1, log
from statistics import median
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from specwatch.drift.gate.evidence import GateEvidence, on_requests
from specwatch.drift.gate.figures import Figure, Observed, with_interval
from specwatch.drift.stats.dependence import Numbers, numbered
from specwatch.drift.stats.like_for_like import Matched
from specwatch.drift.stats.probe_pairs import MIN_PAIRS
from specwatch.finding import Estimate
from specwatch.record import Record

RelativeLoad = Literal["like", "lighter", "heavier", "unknown"]
"""The canary's, beside the stable's."""
_LIKE_BATCH_RATIO = 1.25
_MOST_GROWTH = 0.75
"""A step's time grows with at most this power of the batch. At 1, a larger batch would get no more
done, which is what a slow replica shows under the same traffic as the others."""
_LEAST_TOKENS = 8
_LEAST_WINDOW_S, _WINDOWS = 5.0, 30
_CLIPPED_SHARE = 0.02
_UNDER: dict[RelativeLoad, str] = {
    "like": "",
    "lighter": ", though the canary has less load",
    "heavier": ", where the canary has more load",
    "unknown": ", at unknown batch sizes",
}


class Clock(NamedTuple):
    name: str
    read: Callable[[Record], float | None]
    least_s: float
    """A smaller difference is below what a network and a scheduler can keep equal."""
    needs_cold_cache: bool


def _per_token_s(record: Record) -> float | None:
    return record.time_per_output_token_s if (record.output_tokens or 0) >= _LEAST_TOKENS else None


def _first_token_s(record: Record) -> float | None:
    """Waiting in the queue comes from load, not from the version."""
    return record.first_token_s and max(0.0, record.first_token_s - (record.queue_wait_s or 0))


PER_TOKEN = Clock("Time per token", _per_token_s, 0.00005, needs_cold_cache=False)
FIRST_TOKEN = Clock("Time to the first token", _first_token_s, 0.01, needs_cold_cache=True)


def examine(evidence: GateEvidence, clock: Clock, max_slowdown: float) -> Observed:
    found = Observed()
    if evidence.sent_in_turns or not clock.needs_cold_cache:
        _add_probes(found, evidence, clock, max_slowdown)
    if evidence.matched:
        _add_live(found, evidence, evidence.matched, clock, max_slowdown)
    if not found.figures and not found.notes:
        found.notes.append("Too few requests were timed on both sides.")
    return found


def _add_probes(found: Observed, evidence: GateEvidence, clock: Clock, max_slowdown: float) -> None:
    timed: dict[RelativeLoad, list[tuple[float, float]]] = {load: [] for load in _UNDER}
    batch_ratios = []
    for _, stable, canary in evidence.answered:
        if (before_s := clock.read(stable)) and (after_s := clock.read(canary)):
            timed[_load(stable.batch, canary.batch)].append((before_s, after_s))
            batch_ratios.append((canary.batch or 1) / (stable.batch or 1))
    load = max(timed, key=lambda load: len(timed[load]))
    load = "like" if len(timed["like"]) >= MIN_PAIRS else load
    if len(times := timed[load]) < MIN_PAIRS:
        return
    usual_s = median(before_s for before_s, _ in times)
    limit = max(max_slowdown, clock.least_s / usual_s)
    change, p = _median_change([after_s / before_s - 1 for before_s, after_s in times], limit / 2)
    text = f"{_from(clock, change, usual_s)} on {len(times)} probes{_UNDER[load]}."
    floor = usual_s if limit > max_slowdown else None
    figure = Figure(source="probes", text=text, harm=change, limit=limit, p=p, usual_s=floor)
    if allowed := _under(load, median(batch_ratios), figure, at_once=evidence.sent_in_turns):
        found.figures.append(allowed)
    else:
        found.notes.append("The canary's probes met more load than the stable's.")


def _median_change(changes: Sequence[float], bias: float) -> tuple[Estimate, float]:
    """The median with its exact interval, and the sign test's p-value that it is above `bias`.

    A stall of the machine moves a median no more than any other slow answer does. Two equal
    processes differ by a few percent however long one measures, and `bias` allows for that.
    """
    from scipy.special import bdtr, bdtrc

    ordered, count = sorted(changes), len(changes)
    outside = int(np.sum(bdtr(np.arange(count), count, 0.5) <= 0.025))
    p = float(bdtrc(sum(change > bias for change in changes) - 1, count, 0.5))
    return Estimate(median(ordered), ordered[outside - 1], ordered[-outside]), p


def _add_live(
    found: Observed, evidence: GateEvidence, matched: Matched, clock: Clock, max_slowdown: float
) -> None:
    logs = np.array([log(s) if (s := clock.read(record)) else np.nan for record in matched.records])
    if clock.needs_cold_cache:
        logs[_may_be_cached(matched)] = np.nan
    sides = (~matched.is_after & ~np.isnan(logs), matched.is_after & ~np.isnan(logs))
    if not all(side.any() for side in sides):
        return
    for side in sides:
        logs[side] = logs[side].clip(*np.quantile(logs[side], (_CLIPPED_SHARE, 1 - _CLIPPED_SHARE)))
    batches = np.array([record.batch or 0 for record in matched.records])
    before, after = (int(np.median(batches[side])) for side in sides)
    load, clusters = _load(before, after), _moments(matched)
    slower = matched.difference(logs, loads=batches.tolist(), clusters=clusters)
    # Where the loads overlap only at their edges, the comparison of all requests says more.
    if load in ("lighter", "heavier") and (
        slower is None or 4 * slower.matched_after < sides[1].sum()
    ):
        slower = matched.difference(logs, clusters=clusters)
    elif load != "unknown":
        load = "like"
    if slower is None:
        found.notes.append("Live traffic has too few like requests, or covers too short a time.")
        return
    usual_s, change = float(np.exp(slower.before)), Estimate(*map(expm1, astuple(slower.change)))
    limit = max(max_slowdown, clock.least_s / usual_s)
    text = f"{_from(clock, change, usual_s)} {on_requests(slower)}{_UNDER[load]}."
    p = slower.p_rose if change.low > limit / 2 else 1.0
    floor = usual_s if limit > max_slowdown else None
    figure = Figure(source="live", text=text, harm=change, limit=limit, p=p, usual_s=floor)
    if allowed := _under(load, after / max(1, before), figure, at_once=False):
        evidence.add_live(found, slower, allowed)
    else:
        found.notes.append("The canary's live traffic ran in larger batches than the stable's.")


def _may_be_cached(matched: Matched) -> Numbers:
    """A canary has seen few of a conversation's earlier turns, so only first ones are alike."""
    order = np.argsort([record.ts for record in matched.records], kind="stable")
    _, firsts = np.unique(matched.clusters[order], return_index=True)
    return np.delete(order, firsts)


def _moments(matched: Matched) -> Numbers:
    """Requests that a replica served at the same time share whatever slowed it then."""
    sides = matched.is_after.tolist()
    times = np.array([record.ts for record in matched.records])
    spans_s = (np.ptp(times[matched.is_after == side]) for side in (False, True))
    windows_s = [max(_LEAST_WINDOW_S, span_s / _WINDOWS) for span_s in spans_s]
    return numbered(
        (side, record.replica, record.ts // windows_s[side])
        for record, side in zip(matched.records, sides, strict=True)
    )


def _load(stable: int | None, canary: int | None) -> RelativeLoad:
    if not (stable and canary):
        return "unknown"
    if max(stable, canary) <= max(min(stable, canary) + 1, _LIKE_BATCH_RATIO * min(stable, canary)):
        return "like"
    return "lighter" if canary < stable else "heavier"


def _under(
    load: RelativeLoad, batch_ratio: float, figure: Figure, *, at_once: bool
) -> Figure | None:
    """What the figure may still show under that load; None if it shows nothing.

    On a shared GPU, the busier side slows the other more than it is slowed, unless both are asked
    `at_once`.
    """
    if load == "heavier" and figure.objects:
        if 1 + figure.harm.value < batch_ratio**_MOST_GROWTH:
            return None
        text = f"{figure.text} That is more than load explains."
        return replace(figure, may_fail=False, text=text)
    if load == "lighter" and not figure.objects:
        return replace(
            figure, may_pass=False, text=f"{figure.text} Under like load it may be slower."
        )
    may_fail = load == "like" or (load == "lighter" and at_once)
    return replace(figure, may_fail=may_fail, may_pass=load in ("like", "heavier"))


def _from(clock: Clock, change: Estimate, usual_s: float) -> str:
    return f"{clock.name} is {with_interval(change)} from {1000 * usual_s:.3g} ms"
