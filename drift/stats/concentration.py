"""Whether a loss of acceptance lies in one adapter, or in long contexts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from specwatch.drift.baseline.scoring import Scored
from specwatch.strata import Z_95

_LONG_EDGES = [2**bits for bits in range(11, 18)]
"""Where the bands of context end, from 2,048 tokens on."""
_LEAST_REQUESTS = 15
_MAINLY = 0.8
_USUAL = 1 / 3
"""Of the loss inside: the most that the requests outside may lose."""


class Concentration(NamedTuple):
    adapter: str | None = None
    min_prompt_tokens: int | None = None


def concentration(rows: Sequence[Scored], peers: Sequence[Scored] = ()) -> Concentration:
    """`rows` show the loss, and `peers` are other requests of their time.

    Either is named only beside requests that do as usual: where all prompts are long, a loss says
    nothing about long prompts. The context is judged within the adapter.
    """
    losses: dict[str | None, float] = defaultdict(float)
    for row in rows:
        losses[row.segment.adapter] += row.expected - row.alpha
    adapter = max(losses, key=losses.__getitem__, default=None)
    if adapter and _Pool(rows, peers, lambda row: row.segment.adapter == adapter).contrast(1):
        rows, peers = ([r for r in own if r.segment.adapter == adapter] for own in (rows, peers))
    else:
        adapter = None
    rows, peers = ([r for r in own if r.sample.prompt_tokens] for own in (rows, peers))
    pool = _Pool(rows, peers, lambda row: row.sample.prompt_tokens or 0)
    contrast, least = max((pool.contrast(edge + 1), edge + 1) for edge in _LONG_EDGES)
    return Concentration(adapter, least if contrast else None)


class _Pool:
    def __init__(
        self, rows: Sequence[Scored], peers: Sequence[Scored], level: Callable[[Scored], int]
    ) -> None:
        both = [*rows, *peers]
        self._levels = np.array([level(row) for row in both])
        self._losses = np.array([row.expected - row.alpha for row in both])
        self._is_shown = np.arange(len(both)) < len(rows)

    def contrast(self, least: int) -> float:
        """How well the requests from this level on account for the loss; 0 if they do not."""
        is_inside = self._levels >= least
        inside, outside = self._losses[is_inside], self._losses[~is_inside]
        shown = self._losses[is_inside & self._is_shown]
        if min(len(shown), len(outside)) < _LEAST_REQUESTS:
            return 0.0
        most_outside = outside.mean() + Z_95 * outside.std() / len(outside) ** 0.5
        holds = (
            shown.sum() >= _MAINLY * self._losses[self._is_shown].sum() > 0
            and inside.mean() >= _MAINLY * shown.mean()  # else other such requests do well
            and most_outside < _USUAL * inside.mean()
        )
        gap = inside.mean() - outside.mean()
        return float(gap**2 * len(inside) * len(outside)) if holds else 0.0
