"""Given that scores have moved: could traffic alone have done it?

*Breadth* holds if the shift is still there without the traffic that shows it most. That is a
partial conjunction test (Benjamini and Heller, 2008), made along every axis on which traffic
differs. A *contrast* holds if other requests of the same segments, served at the same time by
something else, did not move. A *step* is a contrast with the requests just before a new version.

Breadth cannot hold where all traffic is of one kind, and takes long where one workload is nearly
all of it. A contrast cannot see a change on all replicas. A step can be fooled by a launch that
changes the traffic too. Traffic can still page if it gets harder in nearly every kind at once
without showing it; if one of very few workloads falls hard while the others dip by chance; or,
with labels and no features, if the only workload's prompts change along with the version.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, log2, sqrt
from statistics import fmean
from typing import NamedTuple

import numpy as np

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.stats.dependence import Floats, grouped, numbered, weights
from specwatch.segment import OPTIONS, Axis, Trait, option_on, options_of


def _option_on(axis: Axis, row: Scored) -> str:
    return option_on(axis, row.segment)


_VALUE_ON: dict[Axis, Callable[[Scored], str]] = {
    "workload": lambda row: row.segment.workload or "",
    "adapter": lambda row: row.segment.adapter or "",
    "kind": lambda row: row.segment.kind or "",
    **{axis: partial(_option_on, axis) for axis in OPTIONS},
    "client": lambda row: row.sample.client or "",
    "prefix": lambda row: row.sample.prefix or "",
    "temperature": lambda row: "greedy" if row.segment.temperature == 0 else "",
}
_LEFT_OUT: dict[Axis, float] = {"workload": 1 / 3, "adapter": 1 / 3, "kind": 1 / 4}
"""The share of its values that each axis does without. Breadth along one of these is evidence.
The other axes do without their worst value, and can only speak against breadth."""
_LEAST_COVERAGE = 0.6
"""The share of the baseline's requests whose kinds must be there. One application fills a few."""
_DOMINANT = 0.9
_LATELY_ROWS = 300
"""An axis on which one value had that share of so many requests before the shift sorts nothing."""
LEAST_HISTORY = 20
"""Fewer requests before a shift do not show whether all traffic was of one kind."""
_NEXT_TO_NONE = 0.01
_LEAST_REST = 5
"""Requests, in the later half of a run."""
_SURE_Z = 2.5
_LEAST_OTHERS = 20
_SAME_SIZE = 0.1
"""In doublings of a prompt's tokens."""


class Breadth(NamedTuple):
    holds: bool = False
    refuted: bool = False
    """More requests are not expected to change the answer."""
    suspects: tuple[Trait, ...] = ()
    """The traffic that shows the shift most, where the rest does not bear it out."""
    sorts: bool | None = True
    """False where all traffic is of one kind, so that there can be no breadth. None where these
    requests are of one kind, and no history says whether all are."""


class _Part(NamedTuple):
    value: str
    worth: float
    total: float


def breadth(
    rows: Sequence[Scored],
    scores: Floats,
    worth: Floats,
    before: Sequence[Scored],
    least_z: float,
    even: float = 1 / 4,
    *,
    even_z: float = 0.0,
    by_temperature: bool = False,
) -> Breadth:
    """`worth` is scaled so that a weighted sum of `scores` has the variance of the weights' sum.

    The rest must have moved by `least_z` standard errors, and by the share `even` of the whole.
    It must pass that share by `even_z` standard errors: where one kind falls hard, the rest is
    looked at again and again, and in the end reaches the share by chance.
    With `by_temperature`, it must also be there without greedy requests.
    """
    axes = [axis for axis in _VALUE_ON if by_temperature or axis != "temperature"]
    tests = [_test_along(axis, rows, scores, worth, before, least_z, even, even_z) for axis in axes]
    if doubts := [test for test in tests if test.sorts and not test.holds]:
        return max(doubts, key=lambda doubt: (doubt.refuted, bool(doubt.suspects)))
    sorting = [test for axis, test in zip(axes, tests, strict=True) if axis in _LEFT_OUT]
    if any(test.holds for test in sorting):
        return Breadth(holds=True)
    sorts = None if any(test.sorts is None for test in sorting) else False
    return Breadth(refuted=all(t.refuted for t in sorting), suspects=tests[0].suspects, sorts=sorts)


def reaches_most_kinds(rows: Sequence[Scored], excess: Floats) -> bool:
    """Whether the kinds with an excess make up half of the baseline.

    A few loops outweigh many healthy outputs, and one application fills more kinds than `breadth`
    leaves out.
    """
    totals: dict[tuple[str | None, float], float] = defaultdict(float)
    for row, own in zip(rows, excess.tolist(), strict=True):
        totals[row.segment.kind, row.kind_share] += own
    return sum(share for (_, share), total in totals.items() if total > 0) >= 1 / 2


def is_all_traffic(rows: Sequence[Scored], baseline: Baseline) -> bool:
    """Whether the baseline had next to no other workloads, adapters or kinds than these."""
    for axis in ("workload", "adapter"):
        present, effects = set(map(_VALUE_ON[axis], rows)), baseline.plain.effects.get(axis, {})
        own = sum(effect.requests for value, effect in effects.items() if value in present)
        if own < _DOMINANT * sum(effect.requests for effect in effects.values()):
            return False
    return _coverage(rows) >= _LEAST_COVERAGE


def prompts_differ(rows: Sequence[Scored], others: Sequence[Scored]) -> bool:
    return _alike(rows, others) is None


def _test_along(
    axis: Axis,
    rows: Sequence[Scored],
    scores: Floats,
    worth: Floats,
    before: Sequence[Scored],
    least_z: float,
    even: float,
    even_z: float,
) -> Breadth:
    values = list(map(_VALUE_ON[axis], rows))
    parts = _parts(values, scores, worth)
    count = ceil(_LEFT_OUT.get(axis, 0) * len(parts)) or 1
    worst = [part for part in parts if part.value or axis in _LEFT_OUT][:count]
    all_worth, total = float(worth.sum()), float(worth @ scores)
    rest_worth = max(1e-9, all_worth - sum(part.worth for part in worst))
    rest = (total - sum(part.total for part in worst)) / rest_worth
    error, least = 1 / sqrt(rest_worth), even * total / all_worth
    # A run starts where it looks worst, so traffic that is only at its start proves nothing.
    left_out = {part.value for part in worst}
    in_rest = [value not in left_out for value in values]
    later = sum(in_rest[len(rows) // 2 :])
    is_alone = later <= _NEXT_TO_NONE * len(rows) / 2
    lasts = not is_alone and later >= max(_LEAST_REST, sum(in_rest) / 4)
    wide = lasts and (axis != "kind" or _coverage(rows) >= _LEAST_COVERAGE)
    return Breadth(
        holds=wide and rest >= max(least_z * error, least + even_z * error),
        refuted=is_alone or rest + _SURE_Z * error < least,
        suspects=tuple(Trait(axis, p.value) for p in worst if p.total > _SURE_Z * sqrt(p.worth)),
        sorts=bool(worst) and _sorts(axis, parts, before[-_LATELY_ROWS:]),
    )


def others_level(rows: Sequence[Scored], others: Sequence[Scored], direction: int) -> float | None:
    """A bound on the mean score that `others` have at the mix of `rows`; None if they differ."""
    alike = _alike(rows, others)
    if alike is None or sum(map(len, alike.values())) < _LEAST_OTHERS:
        return None
    level = variance = 0.0
    counts = Counter(map(_group, rows))
    for group, own in alike.items():
        share, worth = counts[group] / len(rows), weights([row.sample for row in own])
        level += share * np.average([row.score for row in own], weights=worth)
        variance += share**2 / worth.sum()
    return max(0.0, direction * level + sqrt(variance))


def _parts(values: Sequence[str], scores: Floats, worth: Floats) -> list[_Part]:
    """Those with the most evidence come first."""
    names, codes = dict.fromkeys(values), numbered(values)
    sums = np.bincount(codes, worth).tolist(), np.bincount(codes, worth * scores).tolist()
    return sorted(map(_Part, names, *sums), key=lambda part: -part.total / sqrt(part.worth))


def _coverage(rows: Sequence[Scored]) -> float:
    return sum({row.segment.kind: row.kind_share for row in rows}.values())


def _sorts(axis: Axis, parts: Sequence[_Part], before: Sequence[Scored]) -> bool | None:
    """Whether the traffic differs along this axis, or did until the shift. None if unknown."""
    has_history = len(before) >= LEAST_HISTORY
    if axis == "kind" and has_history and _coverage(before) < _LEAST_COVERAGE:
        return False
    largest = max(parts, key=lambda part: part.worth)
    if largest.worth < _DOMINANT**2 * sum(part.worth for part in parts):
        return True
    if not has_history:
        return None
    return list(map(_VALUE_ON[axis], before)).count(largest.value) < _DOMINANT * len(before)


def _group(row: Scored) -> object:
    segment = row.segment
    return segment.workload, segment.adapter, segment.kind, options_of(segment)


def _alike(rows: Sequence[Scored], others: Sequence[Scored]) -> dict[object, list[Scored]] | None:
    """`others` by the groups of `rows`. None if they lack many, or their prompts' sizes differ."""
    by_group = grouped((_group(row), row) for row in others)
    shared = {group: by_group[group] for row in rows if (group := _group(row)) in by_group}
    is_covered = sum(_group(row) in shared for row in rows) >= _DOMINANT * len(rows)
    return shared if is_covered and not _sizes_differ(rows, shared) else None


def _sizes_differ(rows: Sequence[Scored], others: dict[object, list[Scored]]) -> bool:
    """Other languages and applications show in the sizes of prompts, even without features."""
    sizes = {group: [_size(row) for row in own] for group, own in others.items()}
    usual = {group: fmean(own) for group, own in sizes.items()}
    spread = np.std([size - usual[group] for group, own in sizes.items() for size in own])
    offsets = [_size(row) - usual[_group(row)] for row in rows if _group(row) in usual]
    error = spread * sqrt(1 / len(offsets) + 1 / sum(map(len, sizes.values())))
    return bool(abs(fmean(offsets)) > max(_SURE_Z * error, _SAME_SIZE))


def _size(row: Scored) -> float:
    return log2(row.sample.prompt_tokens or 1)
