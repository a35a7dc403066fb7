"""What a benchmark is to do: its loads, and its prompts in their order."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from specwatch.prompts import Prompt, read_prompts

BUILT_IN_PROMPTS = Path(__file__).with_name("prompts.jsonl")
MIN_DEFAULT_REQUESTS = 120
DEFAULT_WAVES = 20
MIN_WAVES_PER_ROUND = 4


@dataclass(frozen=True)
class Load:
    """Clients that each wait for their answer, or else arrivals at a rate that waits for none."""

    concurrency: int | None = None
    rate: float | None = None
    requests: int | None = None
    """For each arm; by default 20 a client, and at least 120."""

    @property
    def clients(self) -> int:
        return self.concurrency or 1


@dataclass(frozen=True, kw_only=True)
class Plan:
    prompts: list[Prompt]
    """In the order in which they are sent."""
    skipped: Sequence[str] = ()
    """Sentences on rows that gave no prompt."""
    loads: list[Load]
    rounds: int = 5
    max_tokens: int = 256
    temperature: float = 0.7
    given: frozenset[str] = frozenset()
    """The fields that the user set. The others are defaults, which a row's own replace."""
    ignore_eos: bool = False
    goal: float | None = None
    quality_prompts: int = 16
    workload_prompts: int = 64
    seed: int = 0
    model: str | None = None
    token: str | None = None
    timeout_s: float = 600.0

    def round_sizes(self, load: Load) -> list[int]:
        """A round ends with clients running dry, so a short one would not be at its concurrency.

        >>> Plan(prompts=[], loads=[]).round_sizes(Load(8, requests=100))
        [34, 33, 33]
        """
        requests = load.requests or max(MIN_DEFAULT_REQUESTS, DEFAULT_WAVES * load.clients)
        rounds = max(1, min(self.rounds, requests // (MIN_WAVES_PER_ROUND * load.clients)))
        return [requests // rounds + (n < requests % rounds) for n in range(rounds)]


def mixed_prompts(
    files: Sequence[Path], seed: int, on_skip: Callable[[str], None] = lambda _: None
) -> list[Prompt]:
    """Each file is shuffled, and they take turns, so that a large one hides no small one."""
    sets = (read_prompts(file, on_skip=on_skip) for file in files or [BUILT_IN_PROMPTS])
    rng = random.Random(seed)
    shuffled = [rng.sample(prompts, len(prompts)) for prompts in sets]
    return list(filter(None, chain.from_iterable(zip_longest(*shuffled))))
