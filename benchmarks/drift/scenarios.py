"""What happens to a deployment after its baseline: harmless changes of traffic, and skews."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from math import pi, sin
from typing import NamedTuple

from benchmarks.drift.streams import Row, Stream, Weight, cut_short, mostly
from specwatch.record import Record

HORIZON = 5000
"""Requests after the change."""
_Story = Callable[[Stream], Iterator[Record]]


class Scenario(NamedTuple):
    trace: str
    name: str
    story: _Story
    harmless: bool
    replicas: int = 1


def shift(weight: Weight | None, arm: str = "aligned", *, silent: bool = False) -> _Story:
    return lambda stream: stream.traffic(HORIZON, arm, weight, silent=silent)


def hotter(row: Row) -> float:
    return 18 if row.temperature == 1 else 1


def daily_cycle(stream: Stream, requests: int = HORIZON) -> Iterator[Record]:
    for hour in range(48):
        yield from stream.traffic(requests // 48, weight=_at_hour(hour))


def _at_hour(hour: int) -> Weight:
    swing = 8 ** sin(2 * pi * hour / 24)
    return lambda row: swing ** ((row.domain in ("prose", "chat")) + (row.temperature > 0.9))


def shorter_outputs(stream: Stream, requests: int = HORIZON) -> Iterator[Record]:
    limit = stream.random.choice((24, 32, 40, 64, 70))
    return (stream.record(cut_short(row, limit)) for row in stream.rows(requests))


def retrying_client(stream: Stream, requests: int = HORIZON) -> Iterator[Record]:
    """Half of all requests are one client's, which retries the worst greedy prompt of 200."""
    greedy = stream.rows(200, weight=lambda row: row.temperature == 0 and len(row.accepted) > 9)
    worst = min(greedy, key=lambda row: sum(row.accepted) / len(row.accepted))
    for row in stream.rows(requests // 2):
        yield stream.record(row)
        yield stream.record(worst, client="retrier")


def canary(*, silent: bool) -> _Story:
    def story(stream: Stream) -> Iterator[Record]:
        for good, bad in zip(stream.rows(HORIZON), stream.rows(HORIZON, "strong"), strict=True):
            number = stream.random.randrange(10)
            yield stream.record(
                bad if number == 0 else good, silent=silent, replica=f"pod-{number}"
            )

    return story


def decay(stream: Stream, requests: int = 10_000) -> Iterator[Record]:
    """The share of strongly skewed requests grows from none to all, and no version changes."""
    pairs = zip(stream.rows(requests), stream.rows(requests, "strong"), strict=True)
    for number, (good, bad) in enumerate(pairs):
        yield stream.record(
            bad if stream.random.random() < number / requests else good, silent=True
        )


def restless(stream: Stream, requests: int) -> Iterator[Record]:
    """Harmless changes without end. The mix is drawn anew for each phase, and often lopsided."""
    end = stream.sent + requests
    while (left := end - stream.sent) > 0:
        count = min(left, stream.random.randint(1000, 10_000))
        story = stream.random.choice(
            (_any_mix, _any_mix, _any_mix, daily_cycle, shorter_outputs, retrying_client)
        )
        yield from (story if count > 100 else _any_mix)(stream, count)


def _any_mix(stream: Stream, requests: int) -> Iterator[Record]:
    shares = defaultdict[str | float, float](lambda: stream.random.gammavariate(0.5, 1) + 1e-3)
    return stream.traffic(requests, weight=lambda row: shares[row.domain] * shares[row.temperature])


def _skews(trace: str, name: str, arm: str, weight: Weight | None = None) -> Iterator[Scenario]:
    yield Scenario(trace, f"{name}, new version", shift(weight, arm), harmless=False)
    yield Scenario(trace, f"{name}, silent", shift(weight, arm, silent=True), harmless=False)


SCENARIOS = (
    Scenario("eagle3", "steady", shift(None), harmless=True),
    Scenario("eagle3", "shift to prose", shift(mostly("prose")), harmless=True),
    Scenario("eagle3", "hotter", shift(hotter), harmless=True),
    Scenario("eagle3", "daily cycle", daily_cycle, harmless=True),
    Scenario("eagle3", "shorter outputs", shorter_outputs, harmless=True),
    Scenario("eagle3", "retrying client", retrying_client, harmless=True),
    Scenario("eagle3", "new target, as good", shift(None, "subtle"), harmless=True),
    Scenario("eagle3", "new target, refitted draft", shift(None, "refitted"), harmless=True),
    *_skews("eagle3", "strong skew", "strong"),
    *_skews("eagle3", "mild skew", "mild"),
    *_skews("eagle3", "mild skew and a shift to code", "mild", mostly("python", "cpp")),
    *_skews("eagle3", "mild skew and a shift to prose", "mild", mostly("prose")),
    Scenario("eagle3", "one bad replica of ten, new version", canary(silent=False), False, 10),
    Scenario("eagle3", "one bad replica of ten, silent", canary(silent=True), False, 10),
    Scenario("eagle3", "decay over 10,000 requests", decay, harmless=False),
    Scenario("smollm2", "steady", shift(None), harmless=True),
    Scenario("smollm2", "shift to chat", shift(mostly("chat")), harmless=True),
    Scenario("smollm2", "shift to maths", shift(mostly("math")), harmless=True),
    Scenario("smollm2", "shift to code", shift(mostly("code")), harmless=True),
    *_skews("smollm2", "strong skew", "strong"),
    *_skews("smollm2", "mild skew", "mild"),
    *_skews("smollm2", "mild skew and a shift to code", "mild", mostly("code")),
)
