"""Streams of records, resampled from the traces. The tests use them too."""

import lzma
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, Literal
from zlib import crc32

import msgspec

from specwatch.features import Features
from specwatch.record import Record

TRACES = Path(__file__).with_name("traces")
START_TS = 1_790_000_000.0
SPACING_S = 0.1
Split = Literal["tuning", "held-out", "halves"]
"""Which prompts make the baseline, and which the traffic after it. The two never overlap.

`tuning` halves the tuning part at random. `held-out` learns on the tuning part and goes on with
the prompts that no constant was tuned on. `halves` halves all prompts at random.
"""
_IDENTITIES = {
    "eagle3": {
        "aligned": ("v1", "head-v1"),
        "subtle": ("v2-subtle", "head-v1"),
        "mild": ("v2-mild", "head-v1"),
        "strong": ("v2-strong", "head-v1"),
        "refitted": ("v2-strong", "head-v2"),
    },
    "smollm2": {
        "aligned": ("360m-instruct", "135m-instruct"),
        "mild": ("360m-instruct", "135m-instruct-int4"),
        "strong": ("360m-instruct", "135m-base"),
    },
}


class Row(msgspec.Struct, omit_defaults=True):
    """One recorded request."""

    arm: str
    prompt_id: int | str
    domain: str
    temperature: float
    k: int
    prompt_tokens: int
    output_tokens: int
    accepted: list[int]
    finish_reason: str | None = None
    repetition: float | None = None
    features: Features | None = None


Weight = Callable[[Row], float]
"""How much more or less often than in the trace a request is drawn."""


@cache
def load(trace: str) -> Mapping[str, Sequence[Row]]:
    """The rows of each arm."""
    arms = defaultdict(list)
    data = lzma.decompress((TRACES / f"{trace}.jsonl.xz").read_bytes())
    for row in msgspec.json.Decoder(Row).decode_lines(data):
        arms[row.arm].append(row)
    return arms


class Stream:
    """A deployment's traffic, phase by phase. Only a trace without features gets labels."""

    def __init__(
        self, trace: str = "eagle3", seed: int = 0, split: Split = "held-out", replicas: int = 1
    ) -> None:
        self.random = Random(seed)
        self.sent = 0
        self._trace, self._replicas = trace, [f"pod-{n}" for n in range(replicas)]
        self._clients = [f"client-{n}" for n in range(500)]
        prompts = [row.prompt_id for row in load(trace)["aligned"]]
        tuning = [prompt for prompt in prompts if crc32(str(prompt).encode()) % 3]
        pool = prompts if split == "halves" else tuning
        self._early = set(self.random.sample(pool, len(pool) // 2))
        self._late = set(pool) - self._early
        if split == "held-out":
            self._early, self._late = set(tuning), set(prompts) - set(tuning)

    @property
    def now(self) -> float:
        """The time of the next record."""
        return START_TS + self.sent * SPACING_S

    def baseline(
        self, count: int = 2000, weight: Weight | None = None, **fields: Any
    ) -> Iterator[Record]:
        for row in self._draw("aligned", self._early, count, weight):
            yield self.record(row, **fields)

    def traffic(
        self, count: int, arm: str = "aligned", weight: Weight | None = None, **fields: Any
    ) -> Iterator[Record]:
        """`fields` override the records' own."""
        for row in self.rows(count, arm, weight):
            yield self.record(row, **fields)

    def rows(self, count: int, arm: str = "aligned", weight: Weight | None = None) -> list[Row]:
        return self._draw(arm, self._late, count, weight)

    def record(self, row: Row, *, silent: bool = False, **fields: Any) -> Record:
        """`silent` keeps the baseline's identity whatever the arm."""
        target, draft = _IDENTITIES[self._trace]["aligned" if silent else row.arm]
        record = Record(
            ts=self.now,
            model=self._trace,
            replica=self.random.choice(self._replicas),
            target=target,
            draft=draft,
            method="eagle3" if self._trace == "eagle3" else "draft_model",
            k=row.k,
            accepted=row.accepted,
            temperature=row.temperature,
            prompt_tokens=row.prompt_tokens,
            output_tokens=row.output_tokens,
            workload=None if row.features else row.domain,
            client=self.random.choice(self._clients),
            features=row.features,
            finish_reason=row.finish_reason,
            repetition=row.repetition,
        )
        self.sent += 1
        return msgspec.structs.replace(record, **fields) if fields else record

    def _draw(
        self, arm: str, prompts: set[int | str], count: int, weight: Weight | None
    ) -> list[Row]:
        rows = [row for row in load(self._trace)[arm] if row.prompt_id in prompts]
        return self.random.choices(rows, weight and list(map(weight, rows)), k=count)


def mostly(*domains: str) -> Weight:
    """About nine requests in ten come from these domains."""
    return lambda row: 18 / len(domains) ** 2 if row.domain in domains else 1


def cut_short(row: Row, limit: int) -> Row:
    """The request as it would have been with `limit` as its `max_tokens`."""
    tokens, steps = 1, 0
    while tokens < limit and steps < len(row.accepted):
        tokens += row.accepted[steps] + 1
        steps += 1
    output_tokens = min(limit, row.output_tokens)
    return msgspec.structs.replace(row, accepted=row.accepted[:steps], output_tokens=output_tokens)
