"""Does refitting the head on what the report names win what the report says?

One day's traffic is reported on, and the ids behind `retrain_on` select chats from a client's log.
The head is refitted on those, and again on as many random ones. All three heads then serve a second
day, which has other conversations. No request has a label.
"""

import random
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from specwatch.errors import BadInput, CannotTell
from specwatch.serving.lab import reporting
from specwatch.serving.lab.conversations import (
    Conversation,
    Said,
    converse,
    count_prompts,
    read_deck,
)
from specwatch.serving.lab.engine import Engine, own_setup
from specwatch.serving.lab.experiments.gate import Gated, gate_canary
from specwatch.serving.lab.experiments.traffic import CLIENTS
from specwatch.serving.lab.fleet import together
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.phases import read_saved
from specwatch.serving.lab.sidecar import Sidecar, specwatch
from specwatch.serving.lab.training import answers
from specwatch.serving.lab.training.budget import Budget

BEFORE, NAMED, RANDOM = "before", "named", "random"
"""The heads."""
ALL_NAMED, THE_REST, EVERYTHING = "all that the report named", "the rest", "everything"
REQUESTS = {"first": 3000, "second": 2000, "curve": 600, "bench": 700}
MAX_SPEEDUP_ERROR = 0.1
_CACHE_BYTES = 14 * 2**30


class Days(NamedTuple):
    """Each has the file's mix of kinds, and no conversation is in two."""

    first: list[Conversation]
    second: list[Conversation]
    curve: list[Conversation]
    bench: list[Conversation]


class Gain(msgspec.Struct, frozen=True, kw_only=True):
    """Of some of the second day's traffic. A gain is of tokens a verify step."""

    traffic: str
    requests: int
    predicted_ratio: float | None
    """By the first day's report."""
    acceptance_length: dict[str, float]
    """By head."""

    def ratio(self, head: str) -> float:
        return self.acceptance_length[head] / self.acceptance_length[BEFORE] - 1


class RetrainResult(Result, frozen=True, kw_only=True):
    speedups: list[reporting.ReportedSpeedup]
    selected: int
    gains: list[Gain]
    reported_speedup: dict[str, float | None]
    """Of the second day, by head."""
    gates: list[Gated]


class _Day(NamedTuple):
    log: list[Said]
    report: dict[str, Any]
    named: dict[str, set[int]]
    """The file's lines behind each row of `retrain_on`."""
    steps: dict[int, list[int]]
    """The tokens accepted at each verify step, by line."""


def plan(prompts: Path) -> Days:
    deck, rng = read_deck(prompts), random.Random(0)
    sizes = {kind: deck.size(kind) for kind in deck.kinds}
    if (lack := sum(REQUESTS.values()) - (found := sum(sizes.values()))) > 0:
        raise BadInput(f"{prompts} needs {lack:,} more different prompts, as none is sent twice")
    dealt = {
        name: [each for kind in sizes for each in deck.draw(kind, count * sizes[kind] // found)]
        for name, count in REQUESTS.items()
    }
    return Days(**{name: rng.sample(each, len(each)) for name, each in dealt.items()})


async def run(
    lab: Lab, target: str, start: answers.Trained, days: Days, steps: int
) -> RetrainResult:
    folders = {BEFORE: start.head} | {
        name: lab.scratch / f"head-{name}" for name in (NAMED, RANDOM)
    }
    plain, engines = Engine(lab, "plain"), {name: Engine(lab, name) for name in folders}

    def serving(name: str) -> AbstractAsyncContextManager[None]:
        return engines[name].running(own_setup(target, str(folders[name]), _CACHE_BYTES))

    async with together([plain.running(own_setup(target, None, _CACHE_BYTES)), serving(BEFORE)]):
        await reporting.measure_curve(lab, plain, days.curve)
        speedups = await reporting.beside_bench(lab, plain, engines[BEFORE], days.bench)
        await plain.stop()

        async with reporting.watching(lab, sidecar := Sidecar(lab, engines[BEFORE], name="first")):
            first = await _serve(lab, engines[BEFORE], sidecar, days.first, "first")
        chosen = _choose(first)
        for name, said in chosen.items():
            # Half of its batches stay those that it was trained on, or it would forget them.
            sources = [[each.chat for each in said], start.chats]
            await answers.train(
                lab, target, sources, Budget(steps=steps), folders[name], start.head
            )

        async with together(map(serving, chosen)):
            second, gates = await _second_day(lab, engines, days.second)
    return judge(
        speedups,
        len(chosen[NAMED]),
        _gains(first, second),
        {name: day.report["speedup"] for name, day in second.items()},
        gates,
    )


def judge(
    speedups: list[reporting.ReportedSpeedup],
    selected: int,
    gains: list[Gain],
    reported_speedup: dict[str, float | None],
    gates: list[Gated],
) -> RetrainResult:
    named = next(gain for gain in gains if gain.traffic == ALL_NAMED)
    before, after = reported_speedup[BEFORE], reported_speedup[NAMED]
    checks = {
        f"the report's speed-up is within {MAX_SPEEDUP_ERROR:.0%} of the benchmark's": all(
            each.error is not None and abs(each.error) <= MAX_SPEEDUP_ERROR for each in speedups
        ),
        "acceptance rises on the named traffic": named.ratio(NAMED) > 0,
        "it rises more than after a refit on random prompts": (
            named.ratio(NAMED) > named.ratio(RANDOM)
        ),
        "the gate passes the refitted head": any(
            (gate.canary, gate.status) == (NAMED, 0) for gate in gates
        ),
        "the next report shows the gain": bool(before and after and after > before),
    }
    return RetrainResult(
        checks=checks,
        speedups=speedups,
        selected=selected,
        gains=gains,
        reported_speedup=reported_speedup,
        gates=gates,
    )


async def _serve(
    lab: Lab, engine: Engine, sidecar: Sidecar, conversations: Sequence[Conversation], name: str
) -> _Day:
    log: list[Said] = []
    refused = await converse(engine.server, conversations, CLIENTS, log)
    await sidecar.catch_up(count_prompts(conversations) - refused)
    report = await reporting.report(lab, sidecar, f"report-{name}")
    lab.log.info("%s: %s", name, " ".join(report["decision"]))
    line_of = {said.response_id: said.turn.line for said in log}
    named = {}
    for row in report["retrain_on"]:
        listed = await specwatch(lab, "report", "ids", row["id"], "--monitor", sidecar.server.url)
        named[row["traffic"]] = {line_of[each] for each in listed.stdout.decode().split()}
    records = read_saved(lab.results / f"report-{name}" / "records.jsonl.xz")
    steps = {line_of[r.request_id]: r.accepted or [] for r in records if r.request_id in line_of}
    return _Day(log, report, named, steps)


def _choose(day: _Day) -> dict[str, list[Said]]:
    lines = set().union(*day.named.values())
    if not (named := [said for said in day.log if said.turn.line in lines]):
        raise CannotTell("the report names no traffic to retrain on; the head fits these prompts")
    return {NAMED: named, RANDOM: random.Random(0).sample(day.log, len(named))}


async def _second_day(
    lab: Lab, engines: Mapping[str, Engine], conversations: Sequence[Conversation]
) -> tuple[dict[str, _Day], list[Gated]]:
    """One engine at a time has traffic, so each is timed with the GPU to itself."""
    sidecars = {name: Sidecar(lab, engine) for name, engine in engines.items()}
    days, gates = {}, []
    async with together(reporting.watching(lab, sidecar) for sidecar in sidecars.values()):
        for name, engine in engines.items():
            days[name] = await _serve(lab, engine, sidecars[name], conversations, name)
        for name in (NAMED, RANDOM):
            gates.append(await gate_canary(lab, name, sidecars[BEFORE], sidecars[name]))
            lab.log.info("the gate on %s exited with %d", name, gates[-1].status)
    return days, gates


def _gains(first: _Day, second: Mapping[str, _Day]) -> list[Gain]:
    """The second day's own report, under the old head, says which requests are of a named kind."""
    rows, day = first.report["retrain_on"], second[BEFORE]
    parts = {row["traffic"]: day.named.get(row["traffic"], set()) for row in rows}
    named = set().union(*parts.values())
    parts |= {ALL_NAMED: named, THE_REST: day.steps.keys() - named, EVERYTHING: set(day.steps)}
    won, share = (sum(row[key] for row in rows) for key in ("steps_won_ratio", "step_share"))
    predicted = {row["traffic"]: row["gain_ratio"] for row in rows}
    predicted |= {ALL_NAMED: won / (share - won), EVERYTHING: won / (1 - won)}
    return [
        Gain(
            traffic=traffic,
            requests=len(lines),
            predicted_ratio=predicted.get(traffic),
            acceptance_length={name: _length(each, lines) for name, each in second.items()},
        )
        for traffic, lines in parts.items()
        if lines or traffic == ALL_NAMED
    ]


def _length(day: _Day, lines: set[int]) -> float:
    accepted = [count for line in lines for count in day.steps.get(line, ())]
    return 1 + sum(accepted) / max(1, len(accepted))
