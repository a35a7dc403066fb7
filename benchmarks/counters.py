"""What the detector makes of counters alone, on traffic resampled from the replay recording.

Each replica's window is the sum of some recorded requests. Requests do not span windows here,
and the recording has 1,140 prompts, so real traffic is less kind.
"""

import lzma
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.resources import files
from statistics import median

import msgspec

from specwatch.acceptance import by_position
from specwatch.cli.output import print_table
from specwatch.drift.detectors.counters import CounterDetector
from specwatch.engines.sample import totals_of_counts
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

K, WINDOW_S, RUNS = 3, 30, 15
LEARNING_ROUNDS, WATCHED_ROUNDS = 40, 200


class Serving(msgspec.Struct, frozen=True):
    """What one replica serves in one window."""

    arm: str = "aligned"
    workload: str = "any"
    requests: int = 20


@cache
def _recorded() -> Mapping[tuple[str, str], list[tuple[int, ...]]]:
    """Steps and accepted tokens by position, of each request, by arm and workload."""
    packed = files("specwatch.serving.replay").joinpath("eagle3.jsonl.xz").read_bytes()
    takes = defaultdict(list)
    for row in msgspec.json.Decoder().decode_lines(lzma.decompress(packed)):
        for arm, take in row["arms"].items():
            accepted = [int(digit) for digit in take["accepted"]]
            for workload in (row["workload"], "any"):
                takes[arm, workload].append((len(accepted), *by_position(accepted, K)))
                takes["dead", workload].append((len(accepted), 0, 0, 0))
    return takes


class Fleet:
    def __init__(self, replicas: int, seed: int) -> None:
        self._names = [f"pod-{number}" for number in range(replicas)]
        self._rng = random.Random(seed)
        self.ts = 1_790_000_000.0

    def windows(self, rounds: int, serving: Callable[[int], Serving]) -> Iterator[Record]:
        """`serving` is asked with each replica's number."""
        for _ in range(rounds):
            self.ts += WINDOW_S
            for number, name in enumerate(self._names):
                yield self._window(name, serving(number))

    def _window(self, replica: str, serving: Serving) -> Record:
        takes = self._rng.choices(_recorded()[serving.arm, serving.workload], k=serving.requests)
        steps, *accepted = map(sum, zip(*takes, strict=True))
        return Record(
            ts=self.ts,
            model="chat",
            replica=replica,
            source="scrape",
            k=K,
            totals=totals_of_counts(steps, steps * K, sum(accepted), accepted),
            requests=serving.requests,
        )


def steady(number: int) -> Serving:
    return Serving()


def sticky(number: int) -> Serving:
    return Serving(workload=("python", "cpp", "prose")[number % 3])


def one(arm: str) -> Callable[[int], Serving]:
    return lambda number: Serving(arm if number == 0 else "aligned")


_SCENARIOS = {
    "nothing changes": (8, steady, steady),
    "nothing changes, one replica": (1, steady, steady),
    "sticky routing by workload": (8, sticky, sticky),
    "all traffic turns to prose": (8, steady, lambda number: Serving(workload="prose")),
    "one dead draft": (8, steady, one("dead")),
    "one replica, strong skew": (8, steady, one("strong")),
    "one replica, mild skew": (8, steady, one("mild")),
    "all replicas, strong skew": (8, steady, lambda number: Serving("strong")),
    "all replicas, mild skew": (8, steady, lambda number: Serving("mild")),
}


def _first_signal(scenario: str, seed: int) -> tuple[str, int] | None:
    """What was said first, and after how many requests of each replica."""
    replicas, before, after = _SCENARIOS[scenario]
    fleet, detector = Fleet(replicas, seed), CounterDetector(DriftSettings())
    for record in fleet.windows(max(LEARNING_ROUNDS, 120 // replicas), before):
        detector.update(record)
    for count, record in enumerate(fleet.windows(WATCHED_ROUNDS, after)):
        detector.update(record)
        for signal in detector.signals():
            named = ", ".join(signal.replicas) if len(signal.replicas) == 1 else "several"
            said = f"{'page' if signal.claim == 'dead' else 'ticket'}: {named}"
            return said, (count // replicas + 1) * Serving().requests
    return None


def main() -> None:
    rows = []
    for scenario in _SCENARIOS:
        results = [result for seed in range(RUNS) if (result := _first_signal(scenario, seed))]
        said = "; ".join(sorted({said for said, _ in results})) or None
        delay = median(requests for _, requests in results) if results else None
        rows.append((scenario, f"{len(results)} of {RUNS}", said, delay))
    print_table(("Scenario", "Runs with a finding", "Finding", "Median requests a replica"), rows)


if __name__ == "__main__":
    main()
