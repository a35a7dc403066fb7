"""Sort prompts into kinds: k-means clusters of their feature vectors.

Kinds are found without looking at acceptance, so they cannot overfit it. A prompt belongs to the
nearest kind only if it is as near to it as 97% of held-out prompts were.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from specwatch.drift.baseline.model import MAX_KINDS, Kind
from specwatch.drift.sample import Sample
from specwatch.drift.stats.dependence import Floats
from specwatch.features import Features
from specwatch.strata import look

_MOST_AT_ONCE = 40
_PROMPTS_A_KIND = 12
_ROUNDING_VARIANCE = 0.25
"""Levels are whole numbers, so even a level that never varied may be off by one."""
_SHRINKAGE_PROMPTS = 5
_HOLD_OUT_ONE_IN = 4
_INSIDE_SHARE = 0.97


def find_kinds(
    samples: Sequence[Sample], feature_kind: str, known: int = 0, most: int = _MOST_AT_ONCE
) -> list[Kind]:
    """`known` kinds exist already. The result is seeded, and so repeatable.

    Prompts lie nearer to centres that were made from them. So some are held out, and those say
    how far new prompts of the same traffic will lie.
    """
    vectors = {s.prompt or (n,): s.features.vector for n, s in enumerate(samples) if s.features}
    distinct = np.random.default_rng(0).permutation(np.array(list(vectors.values()), dtype=float))
    different = len(set(vectors.values()))
    count = min(most, MAX_KINDS - known, max(1, different // _PROMPTS_A_KIND))
    if count <= 0:
        return []
    held_out = len(distinct) // _HOLD_OUT_ONE_IN if different >= 2 * _PROMPTS_A_KIND else 0
    centres, variances = _cluster(distinct[held_out:], count)
    labels = nearest(distinct, centres)
    distances = (np.square(distinct - centres[labels]) / variances[labels]).mean(axis=1)
    fresh = distances[: held_out or None]
    radius = max(1.0, float(np.quantile(fresh, _INSIDE_SHARE)))
    inside = distances <= radius
    sizes = np.bincount(labels, inside, len(centres))
    means = np.bincount(labels, inside * distances, len(centres)) / np.maximum(1, sizes)
    errors = (distances - means[labels])[: held_out or None][fresh <= radius]
    usual, deviation = (means + errors.mean()) / radius, max(0.05, float(errors.std()) / radius)
    return [
        Kind(
            name=name_of(centres[n], feature_kind, known + n + 1),
            centre=_short(centres[n]),
            variances=_short(variances[n]),
            radius=radius,
            usual=(float(usual[n]), deviation),
        )
        for n in range(len(centres))
    ]


def _cluster(vectors: Floats, count: int) -> tuple[Floats, Floats]:
    """The centres, those with the most members first, and the variances about each."""
    from scipy.cluster.vq import kmeans2  # it takes a third of a second

    with warnings.catch_warnings(action="ignore"):  # of empty clusters, which are left out
        centres, first_labels = kmeans2(vectors, count, minit="++", seed=0)
    used, sizes = np.unique(first_labels, return_counts=True)
    centres = centres[used[np.argsort(-sizes, kind="stable")]]
    labels = nearest(vectors, centres)
    squares = np.square(vectors - centres[labels])
    members = np.eye(len(centres))[labels].T
    sums = members @ squares + _SHRINKAGE_PROMPTS * squares.mean(axis=0)
    counts = members.sum(axis=1, keepdims=True) + _SHRINKAGE_PROMPTS
    return centres, sums / counts + _ROUNDING_VARIANCE


def nearest(vectors: Floats, centres: Floats) -> NDArray[np.intp]:
    closeness = vectors @ centres.T - np.square(centres).sum(axis=1) / 2
    return np.asarray(closeness.argmax(axis=1))


def name_of(centre: Floats, feature_kind: str, number: int) -> str:
    typical = Features(kind=feature_kind, vector=tuple(map(round, centre)))
    return f"{look(typical) or '~kind'} {number}"


def _short(values: Sequence[float] | Floats) -> tuple[float, ...]:
    return tuple(round(float(value), 3) for value in values)
