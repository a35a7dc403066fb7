"""The `rollout` experiment: what it concludes, and a small run of it on the replay engine."""

import json
import random
import re
import sys
from functools import partial

import pytest
from msgspec.structs import replace

from specwatch.errors import BadInput
from specwatch.finding import Finding
from specwatch.record import Record
from specwatch.serving.lab.canaries import GateRun, Visit, judge, summarise
from specwatch.serving.lab.conversations import Turn
from specwatch.serving.lab.experiments import rollout
from specwatch.serving.lab.lookout import Sighting
from specwatch.serving.lab.runner import run_experiments
from specwatch.serving.lab.workspace import Workspace
from specwatch.serving.replay.text import made_up
from tests.support.processes import ROOT

PAGES = {
    "stable": None,
    "healthy": None,
    "looping": "degenerate_output",
    "draftless": "speculation_off",
}


def gate(canary, evidence, status, report=("a line",), served=(64, 64)):
    known = {"canary": canary, "evidence": evidence, "began_at": 0, "ended_at": 9}
    return GateRun(status=status, report=report, served=served, **known)


def visit(name, verdict, about=None, status="page"):
    """Ten requests, of which four loop. The page opens after the third."""
    records = [Record(ts=n, model="m", replica=name, repetition=n / 10) for n in range(1, 11)]
    records.append(Record(ts=2, model="m", replica="another"))
    known = {"id": "f", "deployment": "m", "state": "open", "opened_at": 3, "change_at": 0}
    page = Finding(verdict=verdict, severity="page", replicas=(about or name,), **known)
    shown = {"deployments": [{"status": status}]}
    made = Visit(replica=name, began_at=0, ended_at=11, requests=10, refused=0, status=shown)
    return summarise(made, records, [Sighting(6, page)] if verdict else [])


def failed(more_gates=(), **other_visits):
    statuses = {"healthy": 0, "stale": 3, "looping": 1}
    gates = [gate(c, e, s) for c, s in statuses.items() for e in ("probes", "live", "version")]
    visits = {name: visit(name, verdict) for name, verdict in PAGES.items()} | other_visits
    checks = judge([*gates, *more_gates], list(visits.values())).checks
    return [check for check, held in checks.items() if not held]


def test_a_page_is_counted_in_the_requests_of_its_own_replica():
    looping = visit("looping", "degenerate_output")

    (page,) = looping.findings
    assert (page.opened_after_requests, page.seen_after_requests) == (3, 6)
    assert (looping.records, looping.looping_ratio) == (10, 0.4)
    assert failed() == []


@pytest.mark.parametrize(
    ("run", "check"),
    [
        (gate("healthy", "probes", 3), "the healthy canary passes on probes alone"),
        (gate("stale", "live", 0), "the stale head does not pass with live traffic"),
        (gate("stale", "version", 2), "the stale head does not pass by version"),
        (gate("looping", "probes", 3), "the looping target fails on probes alone"),
        (gate("looping", "live", 1, report=[]), "the looping target fails with live traffic"),
        (gate("stale", "probes", 3, served=(64, 0)), "each gate by URL probed both sides"),
    ],
)
def test_one_gate_that_errs_crashes_or_sees_nothing_fails_its_check(run, check):
    assert failed([run]) == [check]


def test_each_expectation_of_the_monitor_can_fail():
    assert failed(healthy=visit("healthy", "version_skew")) == ["no page for the healthy replicas"]
    assert failed(looping=visit("looping", "degenerate_output", about="stable")) == [
        "the looping target pages as degenerate_output"
    ]
    assert failed(draftless=visit("draftless", None, status="ok")) == [
        "the replica without a draft pages as speculation_off",
        "the status is `page` for both",
    ]
    assert failed(stable=replace(visit("stable", None), records=11)) == [
        "every request has one record"
    ]


def test_what_did_not_run_has_not_held():
    assert not any(judge([], []).checks.values())


def test_a_file_with_too_few_prompts_says_how_many_it_lacks(tmp_path):
    lines = [{"messages": [{"role": "user", "content": str(n)}]} for n in range(4000)]
    (tmp_path / "prompts.jsonl").write_text("\n".join(map(json.dumps, lines)))

    with pytest.raises(BadInput, match="needs 300 more different prompts"):
        rollout.plan(tmp_path / "prompts.jsonl")


@pytest.mark.servers
async def test_a_small_run_stops_the_looping_canary_and_keeps_every_record(tmp_path):
    """Three replicas, with too little traffic for a baseline."""
    replays = {
        "target": "v1",
        "looping_target": "broken",
        "head": "head-v1",
        "stale_head": "head-refitted",
    }
    for name, replayed in replays.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(
            json.dumps({"replays": replayed, "step_ms": 0})
        )
    models = rollout.RolloutModels(**{name: str(tmp_path / name) for name in replays})
    rng = random.Random(0)

    def talk(line):
        return [Turn(line, [{"role": "user", "content": "".join(made_up("cpp", 40, rng))}], 0.7)]

    names = ("stable", "looping", "draftless")
    dealt = {name: [talk(line) for line in range(128)] for name in names}
    experiment = partial(rollout.run, models=models, dealt=dealt)
    stand_in = [sys.executable, str(ROOT / "tests/support/lab_engine.py")]

    results = await run_experiments({"it": experiment}, Workspace(tmp_path), tmp_path, stand_in)

    result = results["it"]
    failures = [check for check, held in result.checks.items() if not held]
    assert [check for check in failures if not re.search("healthy|stale", check)] == []
    assert [(each.replica, each.records) for each in result.visits] == [(n, 128) for n in names]
