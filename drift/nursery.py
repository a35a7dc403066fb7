"""Hold requests back from the baseline until the traffic after them has proved healthy.

A baseline that learned at once would learn a skew before noticing it. So a request waits until
the scored requests of its own block, and of the next, have shown no fall.
"""

import msgspec

from specwatch.drift.baseline import Baseline, first_of_each_prompt
from specwatch.drift.sample import Sample

_BLOCK_REQUESTS = 200
_MOST_WAITING = 400
_MOST_REMEMBERED = 4096
_CHANCE = 0.07
"""How far chance moves a block's mean score."""
_WIDEST_MARGIN = 0.25


class Nursery(msgspec.Struct):
    waiting: list[Sample] = []
    vouched: list[Sample] = []
    """From the block before, which was healthy."""
    scored: int = 0
    excess: float = 0.0
    prompts: dict[int, None] = {}
    """Those learned lately, oldest first."""

    def offer(self, sample: Sample) -> None:
        if len(self.waiting) < _MOST_WAITING and sample.prompt not in self.prompts:
            self.waiting.append(sample)

    def count(self, score: float, margin: float) -> bool:
        """Take a scored request's word on health. True if it completes the block."""
        self.scored += 1
        self.excess += score - (margin if margin < _WIDEST_MARGIN else _WIDEST_MARGIN)
        return self.scored >= _BLOCK_REQUESTS

    def end_block(self, baseline: Baseline, *, calm: bool) -> None:
        healthy = calm and self.excess / self.scored < _CHANCE
        if healthy and self.vouched:
            self._teach(baseline)
        self.vouched = self.waiting if healthy else []
        self.waiting, self.scored, self.excess = [], 0, 0.0

    def remember(self, samples: list[Sample]) -> None:
        self.prompts.update({s.prompt: None for s in samples if s.prompt is not None})
        if len(self.prompts) > _MOST_REMEMBERED:
            self.prompts = dict.fromkeys(list(self.prompts)[-_MOST_REMEMBERED // 2 :])

    def _teach(self, baseline: Baseline) -> None:
        new = [s for s in first_of_each_prompt(self.vouched) if s.prompt not in self.prompts]
        baseline.learn(new)
        baseline.requests += len(new)
        self.remember(new)
