"""Where a prompt's features lie among a model's kinds."""

from collections.abc import Sequence
from itertools import starmap
from struct import Struct

import numpy as np

from specwatch.drift.baseline.model import Model

Vector = tuple[int, ...]
Place = tuple[int, float, float]
"""A prompt's kind, its distance from that, and what its features add to alpha."""
_MOST_REMEMBERED = 8192


class Placer:
    """One prompt costs numpy as much as ten that are placed together."""

    def __init__(self, model: Model) -> None:
        """The model has kinds."""
        self._centres = np.array([kind.centre for kind in model.kinds])
        size = self._centres.shape[1]
        self._halves = np.square(self._centres).sum(axis=1) / 2
        self._slopes = np.array(model.slopes[:size])
        self._precisions = 1 / np.array(
            [np.multiply(kind.variances, size * kind.radius) for kind in model.kinds]
        )
        self._pack = Struct(f"{size}i").pack
        self._expected: dict[Vector, Place] = {}
        self._unexpected: dict[Vector, Place] = {}

    def expect(self, vectors: Sequence[Vector]) -> None:
        """These are the next that will be asked for."""
        self._expected = dict(zip(vectors, self._place_all(vectors), strict=True))

    def place(self, vector: Vector) -> Place:
        return self._expected.get(vector) or self._unexpected.get(vector) or self._place_one(vector)

    def _place_one(self, vector: Vector) -> Place:
        if len(self._unexpected) >= _MOST_REMEMBERED:
            self._unexpected.clear()
        place = self._unexpected[vector] = self._place_all([vector])[0]
        return place

    def _place_all(self, vectors: Sequence[Vector]) -> list[Place]:
        """Unlike a matrix product, `vecdot` rounds a row alike whatever its company."""
        levels = np.frombuffer(b"".join(starmap(self._pack, vectors)), np.intc)
        points = levels.reshape(-1, len(self._slopes)).astype(float)
        kinds = (points @ self._centres.T - self._halves).argmax(axis=1)
        distances = np.vecdot(np.square(points - self._centres[kinds]), self._precisions[kinds])
        effects = np.vecdot(points, self._slopes)
        return list(zip(kinds.tolist(), distances.tolist(), effects.tolist(), strict=True))
