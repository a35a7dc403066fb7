"""What a baseline learns after it is first made, and from which requests.

One that learned at once would learn a skew before noticing it. So a request waits until the
familiar requests of its own block, and of the next, have shown no fall.

A baseline is *provisional* for its first hours, and takes in more requests of its own version.
Once *pinned*, it learns only new traffic that is no misfit. One that is learned on a skewed draft
calls that healthy, and so does new traffic that first comes during a silent skew of all traffic.
"""

from collections.abc import Callable
from statistics import fmean

import msgspec

from specwatch.drift.baseline.fitting import grow, make_baseline
from specwatch.drift.baseline.loop_limits import without_gross_loops
from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.scoring import Scored, Scorer
from specwatch.drift.detectors.requests.misfits import MISFIT_SCORE
from specwatch.drift.sample import Sample
from specwatch.drift.stats.dependence import grouped
from specwatch.drift.stats.shifts import LEAST_SHIFT

_BLOCK_REQUESTS = 200
_AT_ONCE, _MOST_KEPT = 4000, 6000
"""A provisional baseline takes the first as they come, and the rest spread over its hours."""
_REFIT_EVERY = 500
_MOST_STRANGERS = 600
_NEW_KINDS_SHARE = 0.1
"""Of the traffic. A few percent of any traffic lie outside all kinds, and form none."""


class Learning(msgspec.Struct, gc=False):
    kept: list[Sample] = []
    """What the next baseline is made from."""
    fitted: int = 0
    kept_at: float = 0.0
    block: list[Scored] = []
    earlier_block: list[Scored] = []
    requests: int = 0
    scored: int = 0
    total_score: float = 0.0
    strangers: list[Scored] = []
    new_strangers: int = 0

    def begin(self, baseline: Baseline) -> None:
        """It was made from `kept`. One that is large already has no use for them."""
        self.fitted = len(self.kept)
        if baseline.pinned or self.fitted >= _MOST_KEPT:
            self.kept = []

    def wants(self, row: Scored, baseline: Baseline, learning_s: float) -> bool:
        """Whether the request, with its features, could teach the baseline anything."""
        if baseline.rough or row.strange is not None:
            return True
        if baseline.pinned and (row.sample.finish_reason or row.sample.repetition is not None):
            return baseline.outputs.wants(row.segment)
        if baseline.pinned or max(self.fitted, len(self.kept)) >= _MOST_KEPT:
            return False
        if len(self.kept) >= _AT_ONCE:
            if row.sample.ts < self.kept_at + learning_s / (_MOST_KEPT - _AT_ONCE):
                return False
            self.kept_at = row.sample.ts
        return True

    def count(self, row: Scored) -> bool:
        """True once the block is full."""
        self.requests += 1
        if row.strange is None:
            self.scored += 1
            self.total_score += row.score
        return self.requests >= _BLOCK_REQUESTS

    def end_block(
        self, baseline: Baseline, *, calm: bool, fits: Callable[[Scored], bool] | None
    ) -> None:
        """Without `fits`, no request is held back."""
        shift = self.total_score / max(1, self.scored) - 0.5 / max(1, self.scored) ** 0.5
        # New traffic changes nothing of what is known, so it needs less assurance.
        healthy = calm and shift <= 2 * LEAST_SHIFT
        vouched = without_gross_loops(list(filter(fits, self.earlier_block)) if healthy else [])
        wanted = (r for r in vouched if _is_alike(r) and baseline.outputs.wants(r.segment))
        baseline.outputs.learn((row.segment, row.sample) for row in wanted)
        self.earlier_block, self.block = self.block if healthy else [], []
        self.requests, self.scored, self.total_score = 0, 0, 0.0
        is_growing = not baseline.pinned and self.fitted < _MOST_KEPT
        if (baseline.rough or is_growing) and shift <= LEAST_SHIFT:
            self.kept += [row.sample for row in vouched][: max(0, _MOST_KEPT - len(self.kept))]
        strangers = [row for row in vouched if row.strange is not None]
        self.strangers = [*filter(fits, self.strangers), *strangers][-_MOST_STRANGERS:]
        self.new_strangers += len(strangers)

    def improved(self, scorer: Scorer, needs: int, *, may_refit: bool) -> Scorer:
        """The scorer to go on with, once its baseline has learned what is ready."""
        baseline = scorer.baseline
        ready = min(needs, _MOST_KEPT) if baseline.rough else self.fitted + _REFIT_EVERY
        if may_refit and len(self.kept) >= ready:
            return Scorer(self._refit(baseline))
        if self.new_strangers < _BLOCK_REQUESTS / 2:
            return scorer
        self.new_strangers, rows = 0, self._fitting_strangers()
        novel = [row.number for row in rows if row.strange and row.strange.axis == "near_kind"]
        many = bool(novel) and len(novel) > _NEW_KINDS_SHARE * (novel[-1] - novel[0])
        scorer, left = grow(scorer, [row.sample for row in rows], new_kinds=many)
        left_ids = set(map(id, left))
        self.strangers = [row for row in rows if id(row.sample) in left_ids]
        return scorer

    def _refit(self, old: Baseline) -> Baseline:
        kinds = old.with_features.kinds if old.with_features and not old.rough else []
        new = make_baseline(self.kept, old.created_at, pinned=old.pinned, kinds=kinds)
        new.version, new.requests = old.version, max(new.requests, old.requests)
        self.strangers = []
        self.begin(new)
        return new

    def _fitting_strangers(self) -> list[Scored]:
        """What is on its way to becoming a misfit must not become normal first."""
        scores = grouped((row.strange, row.score) for row in self.strangers)
        fitting = {
            trait
            for trait, own in scores.items()
            if fmean(own) < MISFIT_SCORE or (trait and trait.axis in ("temperature", "output"))
        }
        return [row for row in self.strangers if row.strange in fitting]


def _is_alike(row: Scored) -> bool:
    """A stranger's group is that of other requests, unless its own label makes it strange."""
    return row.strange is None or row.strange.axis in ("workload", "adapter", "output")
