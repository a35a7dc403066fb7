"""Series as Prometheus's text format and OpenMetrics write them, and sums over their labels."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from specwatch.engines.sample import Buckets
from specwatch.record import MAX_K

_QUOTED = r'"(?:[^"\\\n]++|\\.)*+"'
_LABEL = re.compile(rf"(?<!\w)(\w++)\s*+=\s*+({_QUOTED})")
_ESCAPE = re.compile(r"\\(.)")
_MAX_LABELS_CHARS = 4096
_MAX_VALUE = 2**53


class Labels(dict[str, str]):
    """Never changed, and hashable: what follows from a set of labels is worked out only once."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        super().__init__(labels)
        self.key = frozenset(labels.items())

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.key)


class Series(NamedTuple):
    name: str
    labels: Labels
    value: float


class SeriesFinder:
    """Picks the series with certain names from a page, and does no work on the others."""

    def __init__(self, names_pattern: str) -> None:
        self._line = re.compile(
            rf'\n({names_pattern})(?:[ \t]*+\{{((?:[^"}}\n]++|{_QUOTED})*+)\}}|(?=[ \t]))'
            r"[ \t]*+(\S++)"
        )

    def find(self, page: str) -> Iterator[Series]:
        for name, labels, text in self._line.findall("\n" + page):
            value = parse_value(text)
            if value is not None and len(labels) <= _MAX_LABELS_CHARS:
                yield Series(name, _parse_labels(labels), value)


def parse_value(text: str) -> float | None:
    """None for what no count can be: NaN, infinite, negative or not a number."""
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value <= _MAX_VALUE else None


@lru_cache(maxsize=2048)
def _parse_labels(text: str) -> Labels:
    return Labels({name: _unquoted(quoted) for name, quoted in _LABEL.findall(text)})


def _unquoted(quoted: str) -> str:
    return _ESCAPE.sub(lambda match: "\n" if match[1] == "n" else match[1], quoted[1:-1])


class RankSeries:
    """The series of one rank, by their names without the engine's prefix and without `_total`."""

    def __init__(self, series: Iterable[Series]) -> None:
        self._by_name: dict[str, list[Series]] = defaultdict(list)
        for one in series:
            self._by_name[one.name].append(one)

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def value(self, name: str, **labels: str) -> float | None:
        """The sum of the series with these labels. As in PromQL, a missing label is empty."""
        found = self._by_name.get(name, [])
        for label, wanted in labels.items():
            found = [series for series in found if series.labels.get(label, "") == wanted]
        return sum([series.value for series in found]) if found else None

    def count(self, name: str, **labels: str) -> int | None:
        value = self.value(name, **labels)
        return None if value is None else round(value)

    def share(self, *names: str) -> float | None:
        """The highest gauge of the first name that has any: shares of several pools do not add."""
        found = next((self._by_name[name] for name in names if name in self), None)
        return None if found is None else min(1.0, max(series.value for series in found))

    def labels(self, name: str) -> Mapping[str, str]:
        return self._by_name[name][0].labels if name in self else {}

    def by(self, name: str, label: str) -> dict[str, int]:
        counts: dict[str, int] = defaultdict(int)
        for series in self._by_name.get(name, ()):
            counts[series.labels.get(label, "")] += round(series.value)
        return counts

    def positions(self, name: str, label: str, at_least: int = 0) -> tuple[int, ...] | None:
        """Counts by position. Some engines make a position's series only when it first counts."""
        counts = {
            int(position): count
            for position, count in self.by(name, label).items()
            if position.isdecimal() and len(position) < 4 and int(position) < MAX_K
        }
        length = max(max(counts, default=-1) + 1, at_least)
        return tuple(counts.get(position, 0) for position in range(length)) or None

    def buckets(self, name: str) -> Buckets | None:
        counts = {
            edge: count
            for text, count in self.by(f"{name}_bucket", "le").items()
            if (edge := math.inf if text == "+Inf" else parse_value(text)) is not None
        }
        total_s = self.value(f"{name}_sum")
        if math.inf not in counts or total_s is None:
            return None
        edges = tuple(sorted(counts))
        return Buckets(edges, tuple(counts[edge] for edge in edges), total_s)
