"""Who asks what: the prompts of the `public` trace in a random order, and none of them twice."""

from collections import defaultdict
from collections.abc import Iterator
from random import Random

from specwatch.serving.replay.public_trace import RecordedPrompt, load

_LEFT_OUT = ("agent", "translate")
"""The usual mix is the trace's other domains, as in the benchmarks."""
_MEAN_TURN_GAP = 0.01
"""Between two turns of a conversation, as a share of the whole stream."""


class PromptStream:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        distinct = {p.as_text.prompt: p for p in load() if p.domain not in _LEFT_OUT}
        arrivals = _in_order_of_arrival(list(distinct.values()), rng)
        self._usual = (p for p in arrivals if p.language in (None, "en"))
        self._foreign = (p for p in arrivals if p.language not in (None, "en"))

    def prompts(self, foreign_share: float = 0.0) -> Iterator[RecordedPrompt]:
        """That share asks the RAG app in other languages. It ends when either sort runs out."""
        while prompt := next(
            self._foreign if self._rng.random() < foreign_share else self._usual, None
        ):
            yield prompt


def _in_order_of_arrival(prompts: list[RecordedPrompt], rng: Random) -> list[RecordedPrompt]:
    """A conversation's turns come soon after one another, which makes them hard on a detector."""
    latest: dict[int, float] = defaultdict(rng.random)
    timed = []
    for prompt in sorted(prompts, key=lambda prompt: prompt.turn):
        if prompt.domain == "chat":
            latest[prompt.group] += rng.expovariate(1 / _MEAN_TURN_GAP)
        timed.append((latest[prompt.group] if prompt.domain == "chat" else rng.random(), prompt))
    return [prompt for _, prompt in sorted(timed, key=lambda pair: pair[0])]
