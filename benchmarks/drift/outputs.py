"""Broken targets on the `new-target` trace, and traffic that only looks like one."""

from collections.abc import Callable, Iterator
from typing import Any, get_args

import click
from msgspec.structs import replace

from benchmarks.drift.cases import HORIZON, Case, Setting
from benchmarks.drift.public import (
    NEW_TARGET,
    USUAL,
    Mix,
    Part,
    PublicStream,
    TargetArm,
    View,
    with_share,
)
from benchmarks.drift.runs import Result, run
from benchmarks.drift.tables import cell, print_header, print_row
from specwatch.record import Record

SETTING = Setting(requests=2200, recording=NEW_TARGET)
"""The trace has about 3,200 prompts of the usual mix."""
VERDICTS = ("degenerate_output", "output_changed")
_VIEWS: tuple[View, ...] = ("text", "tokens", "labels")
_Story = Callable[[PublicStream], Iterator[Record]]


def serve(arm: TargetArm, **fields: Any) -> _Story:
    return lambda stream: _plenty(stream, arm, **fields)


def cut_at(record: Record, limit: int) -> Record:
    """As it would have been with that `max_tokens`. Its repetition is taken to grow evenly."""
    if (length := record.output_tokens or 0) <= limit:
        return record
    tokens, steps = 1, []
    for accepted in record.accepted or ():
        if tokens < limit:
            tokens += accepted + 1
            steps.append(accepted)
    repeated = max(0.0, 1 - (1 - (record.repetition or 0)) * min(length, 256) / limit)
    repeated = min(repeated, record.repetition or 0)
    return replace(
        record, accepted=steps, output_tokens=limit, finish_reason="length", repetition=repeated
    )


def looped(record: Record, **fields: Any) -> Record:
    """As if it had been asked to repeat a phrase."""
    loop = {"accepted": [0, 1, *[3] * 79], "output_tokens": 320, "repetition": 0.93}
    return replace(record, finish_reason="length", **loop | fields)


def _plenty(
    stream: PublicStream, arm: TargetArm = "aligned", mix: Mix = USUAL, **fields: Any
) -> Iterator[Record]:
    """It goes on with the other domains when one runs out."""
    left, end = dict(mix), stream.sent + HORIZON
    while len(left) > len(mix) / 2 and stream.sent < end:
        yield from stream.traffic(end - stream.sent, left, arm, **fields)
        left = {domain: weight for domain, weight in left.items() if stream.has_more(domain)}


def _lower_limit(stream: PublicStream) -> Iterator[Record]:
    return (cut_at(record, 64) for record in _plenty(stream, target="as-good"))


def _chanting_client(**fields: Any) -> _Story:
    def story(stream: PublicStream) -> Iterator[Record]:
        for record in _plenty(stream, **fields):
            yield looped(record, client="chanter") if stream.random.random() < 0.5 else record

    return story


def _chanting_application(**fields: Any) -> _Story:
    def story(stream: PublicStream) -> Iterator[Record]:
        for prompt in stream.prompts(HORIZON, with_share(0.3, "math")):
            record = stream.record(prompt, **fields)
            yield looped(record) if prompt.domain == "math" else record

    return story


def _load_test(stream: PublicStream) -> Iterator[Record]:
    """Usual prompts under `ignore_eos`, which no record mentions. Half of its outputs loop."""
    for record in _plenty(stream):
        draw = stream.random.random()
        forced = replace(record, output_tokens=320, finish_reason="length")
        yield looped(record) if draw < 0.4 else forced if draw < 0.8 else record


def _greedy_batch_job(stream: PublicStream) -> Iterator[Record]:
    """Usual prompts at temperature 0, which loop as often as those of the broken target."""
    for prompt in stream.prompts(HORIZON):
        yield stream.record(prompt, "looping" if prompt.temperature == 0 else "aligned")


def _one_replica(stream: PublicStream) -> Iterator[Record]:
    for prompt in stream.prompts(HORIZON):
        number = stream.random.randrange(4)
        yield stream.record(prompt, "aligned" if number else "looping", replica=f"pod-{number}")


CASES = {
    case.name: case
    for case in (
        Case("`looping`, new version", serve("looping", target="looping"), SETTING, False),
        Case("`looping`, silent", serve("looping"), SETTING, False),
        Case("`looping` on one replica of four", _one_replica, SETTING._replace(replicas=4), False),
        Case("`terse`, new version", serve("terse", target="terse"), SETTING, False),
        Case("`int4`, new version", serve("int4", target="int4"), SETTING, False),
        Case("a harmless target", serve("aligned", target="as-good"), SETTING),
        Case("a harmless target and a lower `max_tokens`", _lower_limit, SETTING),
        Case("one client asks for loops", _chanting_client(), SETTING),
        Case("the same, and a harmless target", _chanting_client(target="as-good"), SETTING),
        Case("one application asks for loops", _chanting_application(), SETTING),
        Case("that, and a harmless target", _chanting_application(target="as-good"), SETTING),
        Case("a load test with `ignore_eos`", _load_test, SETTING),
        Case("greedy requests loop", _greedy_batch_job, SETTING),
    )
}


@click.command(help=__doc__)
@click.option("--runs", default=20, show_default=True, help="Of each case, in each view.")
@click.option("--first-seed", default=100, show_default=True, help="Tuning used those below.")
@click.option("--part", type=click.Choice(get_args(Part)), default="held-out", show_default=True)
def main(runs: int, first_seed: int, part: Part) -> None:
    print_header(["Case", "Requests", *_VIEWS, "Verdicts at the end"])
    for case in CASES.values():
        seeds = range(first_seed, first_seed + runs)
        by_view = [[run(case, view, seed, part) for seed in seeds] for view in _VIEWS]
        results = [result for own in by_view for result in own]
        verdicts = [f.verdict for r in results for f in r.findings if f.severity != "info"]
        print_row(
            [
                case.name,
                f"{min(result.requests for result in results):,}" if case.harmless else "",
                *(cell([_delay(r, case) for r in own], case.harmless) for own in by_view),
                ", ".join(f"`{name}` {verdicts.count(name)}" for name in sorted(set(verdicts))),
            ]
        )


def _delay(result: Result, case: Case) -> int | None:
    """Until a verdict on outputs. In a harmless case, any page counts against the detector too."""
    delays = [delay for name, delay in result.opened_after.items() if name in VERDICTS]
    return min(delays, default=result.paged_after if case.harmless else None)


if __name__ == "__main__":
    main()
