"""Sum numpy columns by the values of other columns, as SQL's GROUP BY does.

>>> workload = Categorical.of(["code", "prose", "code"])
>>> list(sum_by([workload], [np.array([1.0, 2.0, 4.0])], np.array([True, True, True])))
[(('code',), [5.0]), (('prose',), [2.0])]
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]
Key = tuple[Any, ...]
_Key = TypeVar("_Key")


class Categorical(NamedTuple):
    """A column with few distinct values, each row given as a place among them."""

    codes: NDArray[np.intp]
    values: list[Any]

    @classmethod
    def of(cls, column: Iterable[Hashable]) -> "Categorical":
        places: dict[Hashable, int] = defaultdict(count().__next__)
        return cls(np.fromiter(map(places.__getitem__, column), np.intp), list(places))

    @classmethod
    def of_integers(cls, column: Array) -> "Categorical":
        values, codes = np.unique(column.astype(np.int64), return_inverse=True)
        return cls(codes, values.tolist())

    def map(self, function: Callable[[Any], Hashable]) -> "Categorical":
        """The function is called once for each distinct value."""
        mapped = Categorical.of(map(function, self.values))
        return Categorical(mapped.codes[self.codes], mapped.values)

    def rows(self) -> Iterator[Any]:
        return map(self.values.__getitem__, self.codes.tolist())

    def where(self, test: Callable[[Any], object]) -> Mask:
        return np.array([bool(test(value)) for value in self.values], bool)[self.codes]


def group_by(by: Sequence[Categorical], rows: Mask) -> tuple[list[Key], NDArray[np.intp]]:
    """The keys that occur in these rows, and the place of each row's key among them."""
    shape = [len(column.values) or 1 for column in by]
    combined = np.ravel_multi_index([column.codes[rows] for column in by], shape)
    distinct, groups = np.unique(combined, return_inverse=True)
    codes = zip(np.unravel_index(distinct, shape), by, strict=True)
    parts = [Categorical(each, column.values).rows() for each, column in codes]
    return list(zip(*parts, strict=True)), groups


def sum_by(
    by: Sequence[Categorical], columns: Sequence[Array], rows: Mask
) -> Iterator[tuple[Key, list[float]]]:
    if rows.any():
        keys, groups = group_by(by, rows)
        sums = [np.bincount(groups, column[rows]) for column in columns]
        yield from zip(keys, np.transpose(sums).tolist(), strict=True)


def add_cells(
    ours: dict[_Key, list[float]],
    cells: Iterable[tuple[_Key, Sequence[float]]],
    most: float = np.inf,
) -> None:
    """Add sums to those under the same key. New keys are left out once there are `most`."""
    for key, sums in cells:
        if before := ours.get(key):
            ours[key] = list(map(add, before, sums))
        elif len(ours) < most:
            ours[key] = list(sums)
