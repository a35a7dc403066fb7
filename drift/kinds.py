"""Sort unlabelled requests into kinds, by the features of their prompts.

Kinds are k-means clusters of the feature vectors, split further by frequent system prompts. They
are found without looking at acceptance, so they cannot overfit it. A prompt far from every centre
is of no kind, and is not scored.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import repeat
from math import dist
from random import Random
from statistics import fmean
from typing import Annotated

import msgspec

from specwatch.features import Features
from specwatch.strata import look

_MOST_AT_FIRST = 8
_MOST_KINDS = 24
_REQUESTS_A_KIND = 20
_MOST_TO_CLUSTER = 1000
_MOST_REMEMBERED = 2048
_LEAST_TO_JOIN = 10
_USUAL_PREFIX_SHARE = 0.03
_RARE = "rare"
_NO_PREFIX = "none"

_Point = tuple[float, ...]


class Kinds(msgspec.Struct, dict=True):
    feature_kind: str
    dimensions: int
    names: Annotated[list[str], msgspec.Meta(max_length=_MOST_KINDS)] = []
    centres: list[_Point] = []
    radii: list[float] = []
    prefixes: dict[str, str] = {}
    """What each frequent prefix adds to the name of a kind; for the most frequent, nothing."""

    def __post_init__(self) -> None:
        counts = {len(self.names), len(self.centres), len(self.radii)}
        if len(counts) > 1 or any(len(centre) != self.dimensions for centre in self.centres):
            raise ValueError("the kinds' names, centres and radii do not fit together")
        self._names_by_vector: dict[_Point, str] = {}

    def fits(self, features: Features) -> bool:
        return features.kind == self.feature_kind and len(features.vector) == self.dimensions

    def name_of(self, features: Features) -> str | None:
        name = self._names_by_vector.get(features.vector) or self._nearest(features.vector)
        if name is None:
            return None
        suffix = self.prefixes.get(features.prefix_hash or _NO_PREFIX)
        return name + (self.prefixes.get(_RARE, "") if suffix is None else suffix)

    def strange_prefix(self, features: Features) -> str | None:
        """The prompt's prefix, unless it was frequent in the baseline."""
        prefix = features.prefix_hash or _NO_PREFIX
        return None if prefix in self.prefixes else prefix

    def extend(self, prompts: Sequence[Features]) -> None:
        """Found kinds for those that have none, if they are enough."""
        points = [f.vector for f in prompts if self.fits(f) and self.name_of(f) is None]
        if len(points) < (_LEAST_TO_JOIN if self.names else 1):
            return
        most = min(_MOST_AT_FIRST, _MOST_KINDS - len(self.names))
        wanted = min(most, max(1, len(points) // _REQUESTS_A_KIND))
        step = 1 + len(points) // _MOST_TO_CLUSTER
        for members in _cluster(points[::step], wanted) if wanted else ():
            centre = _centre(members)
            distances = sorted(dist(centre, member) for member in members)
            typical = Features(kind=self.feature_kind, vector=tuple(map(round, centre)))
            self.names.append(f"{look(typical) or '~kind'} {len(self.names) + 1}")
            self.centres.append(centre)
            self.radii.append(1.25 * distances[int(0.95 * len(distances))] + 1.5)
        self._names_by_vector.clear()

    def _nearest(self, vector: _Point) -> str | None:
        distances = list(map(dist, self.centres, repeat(tuple(map(float, vector)))))
        nearest = distances.index(min(distances)) if distances else None
        if nearest is None or distances[nearest] > self.radii[nearest]:
            return None
        if len(self._names_by_vector) >= _MOST_REMEMBERED:
            self._names_by_vector.clear()
        self._names_by_vector[vector] = self.names[nearest]
        return self.names[nearest]


def find_kinds(prompts: Sequence[Features]) -> Kinds:
    """Of the sort of features that most prompts have. `extend` then finds the clusters."""
    (kind, dimensions), _ = Counter((f.kind, len(f.vector)) for f in prompts).most_common(1)[0]
    counts = Counter(f.prefix_hash or _NO_PREFIX for f in prompts if f.kind == kind)
    least = max(_LEAST_TO_JOIN, _USUAL_PREFIX_SHARE * counts.total())
    usual = Counter({prefix: n for prefix, n in counts.items() if n >= least})
    if (rare := counts.total() - usual.total()) >= least:
        usual[_RARE] = rare
    ranked = enumerate(prefix for prefix, _ in usual.most_common())
    return Kinds(kind, dimensions, prefixes={p: f" prefix {n + 1}" * (n > 0) for n, p in ranked})


def _centre(members: Sequence[_Point]) -> _Point:
    return tuple(map(fmean, zip(*members, strict=True)))


def _cluster(points: Sequence[_Point], count: int) -> list[list[_Point]]:
    """Lloyd's algorithm, from the greedy k-means++ start. It is seeded, so it is repeatable."""
    random = Random(0)
    centres = [random.choice(points)]
    gaps = [dist(point, centres[0]) ** 2 for point in points]
    while len(centres) < count and any(gaps):
        trials = [
            ([min(gap, dist(p, centre) ** 2) for p, gap in zip(points, gaps, strict=True)], centre)
            for centre in random.choices(points, gaps, k=4)
        ]
        gaps, centre = min(trials, key=lambda trial: sum(trial[0]))
        centres.append(centre)
    for _ in range(8):
        clusters: list[list[_Point]] = [[] for _ in centres]
        for point in points:
            distances = list(map(dist, centres, repeat(point)))
            clusters[distances.index(min(distances))].append(point)
        clusters = list(filter(None, clusters))
        centres = list(map(_centre, clusters))
    return sorted(clusters, key=len, reverse=True)
