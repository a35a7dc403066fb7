"""Find the requests of one version that did clearly worse than their like on the same version.

A baseline made from stored requests would learn a silent skew in them as healthy. The old baseline
cannot always say where one was, as after a change of method, so the requests are held against one
another: each replica, and each stretch of time, against the rest.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specwatch.drift.baseline.fitting import make_baseline
from specwatch.drift.baseline.scoring import Scorer
from specwatch.drift.sample import Sample
from specwatch.drift.stats.dependence import Floats, weights

_LEAST_GAP = 0.25
"""In deviations of a request: about 3% of acceptance length."""
_LEAST_Z = 4.5
"""Among the thousand parts that are tried, chance reaches it in one search of 300."""
_BLOCKS = 40
_MOST_PARTS = 32
_Mask = NDArray[np.bool_]


class LowPart(NamedTuple):
    """A replica's requests, or without one those of all, from one time up to another."""

    replica: str | None
    since: float
    until: float


def low_parts(samples: Sequence[Sample]) -> Iterator[LowPart]:
    """The clearest first. `samples` are in order of time, and a part may end at infinity."""
    scorer = Scorer(make_baseline(samples, samples[-1].ts, pinned=True))
    rows = [row for s in samples if (row := scorer.score(s, 0)) and row.strange is None]
    if len(rows) < _BLOCKS:
        return
    scores = np.array([row.score for row in rows])
    worth = weights([row.sample for row in rows])
    blocks = np.arange(len(rows)) * _BLOCKS // len(rows)
    names, replicas = np.unique([row.sample.replica for row in rows], return_inverse=True)
    for _ in range(_MOST_PARTS):
        stretch_z, first, end = _lowest_stretch(scores, worth, blocks)
        replica_z, replica = _lowest_replica(scores, worth, replicas)
        if max(stretch_z, replica_z) < _LEAST_Z:
            return
        low: _Mask
        if replica_z >= stretch_z:
            low = replicas == replica
            yield LowPart(str(names[replica]), -np.inf, np.inf)
        else:  # it began and ended somewhere within a block, which may be the next one
            low = (blocks >= first - 1) & (blocks <= end)
            times = [row.sample.ts for row, is_low in zip(rows, low, strict=True) if is_low]
            yield LowPart(None, -np.inf if low[0] else times[0], np.inf if low[-1] else times[-1])
        worth = np.where(low, 0.0, worth)


def _lowest_stretch(
    scores: Floats, worth: Floats, blocks: NDArray[np.int_]
) -> tuple[float, int, int]:
    """Its z-score, its first block, and the block after its last."""
    sums, sizes = ([0.0, *np.bincount(blocks, each).cumsum()] for each in (scores * worth, worth))
    stretches = (
        (_z(sums[end] - sums[first], sizes[end] - sizes[first], sums[-1], sizes[-1]), first, end)
        for first, end in combinations(range(_BLOCKS + 1), 2)
        # One that begins or ends with blocks that are out already would be reported too long.
        if sizes[first + 1] > sizes[first] and sizes[end] > sizes[end - 1]
    )
    return max(stretches, default=(0.0, 0, 0))


def _lowest_replica(scores: Floats, worth: Floats, replicas: NDArray[np.intp]) -> tuple[float, int]:
    sums, sizes = np.bincount(replicas, scores * worth), np.bincount(replicas, worth)
    total, size = float(sums.sum()), float(sizes.sum())
    return max((_z(*own, total, size), n) for n, own in enumerate(zip(sums, sizes, strict=True)))


def _z(own_sum: float, own_size: float, total: float, size: float) -> float:
    """How surely a part falls shorter than the rest; 0 unless the gap matters."""
    rest = size - own_size
    if min(own_size, rest) < 1:
        return 0.0
    gap = own_sum / own_size - (total - own_sum) / rest
    return float(gap / sqrt(1 / own_size + 1 / rest)) if gap >= _LEAST_GAP else 0.0
