"""The loop from a report to a refitted head, on replay engines and with a scripted refit."""

import json
import random
import sys
from collections import Counter
from functools import partial

import pytest

from specwatch.errors import BadInput
from specwatch.serving.lab import reporting
from specwatch.serving.lab.experiments import retrain
from specwatch.serving.lab.runner import run_experiments
from specwatch.serving.lab.training import answers
from specwatch.serving.lab.workspace import Workspace
from specwatch.serving.replay.text import made_up
from tests.support.processes import ROOT


@pytest.fixture
def prompts(tmp_path):
    """The recorded head does well on code, and badly on prose, which is also longer here."""
    rng, path = random.Random(0), tmp_path / "prompts.jsonl"
    rows = [
        {
            "messages": [{"role": "user", "content": "".join(made_up(kind, tokens, rng))}],
            "kind": kind,
            "group": number // 2,
        }
        for kind, tokens, count in [("cpp", 40, 600), ("prose", 300, 200)]
        for number in range(count)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(
        retrain, "REQUESTS", {"first": 320, "second": 320, "curve": 64, "bench": 64}
    )
    monkeypatch.setattr(reporting, "CURVE_REQUESTS", {8: 32, 64: 64})
    monkeypatch.setattr(reporting, "BENCH_REQUESTS", {8: 64})


def test_each_day_has_the_files_mix_and_conversations_of_its_own(prompts, small):
    days = retrain.plan(prompts)
    lines = [turn.line for day in days for each in day for turn in each]
    assert len(lines) == len(set(lines)) == 768
    for day in (days.first, days.second):
        assert Counter(each[0].line > 600 for each in day) == {False: 120, True: 40}


def test_too_few_prompts_are_refused_before_a_server_starts(prompts):
    with pytest.raises(BadInput, match="needs 5,500 more different prompts"):
        retrain.plan(prompts)


@pytest.mark.servers
async def test_the_reports_ids_select_the_badly_served_chats(prompts, small, tmp_path, monkeypatch):
    def model(folder, replays):
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps({"replays": replays}))
        return folder

    trained_on = {}

    async def refit(lab, target, sources, steps, folder, start):
        trained_on[folder.name] = [len(chat[0]["content"]) > 1000 for chat in sources[0]]
        model(folder, "head-refitted" if folder.name == "head-named" else "head-v1")

    monkeypatch.setattr(answers, "train", refit)
    experiment = partial(
        retrain.run,
        target=str(model(tmp_path / "target", "v2-strong")),
        start=answers.Trained(model(tmp_path / "head", "head-v1"), []),
        days=retrain.plan(prompts),
        steps=1,
    )
    stand_in = [sys.executable, str(ROOT / "tests/support/lab_engine.py")]

    results = await run_experiments({"it": experiment}, Workspace(tmp_path), tmp_path, stand_in)

    result = results["it"]
    assert trained_on["head-named"] == [True] * 80
    assert len(trained_on["head-random"]) == 80 > 2 * sum(trained_on["head-random"])
    named = next(gain for gain in result.gains if gain.traffic == retrain.ALL_NAMED)
    assert named.requests == 80
    assert named.ratio(retrain.NAMED) > 0.1 > abs(named.ratio(retrain.RANDOM))
    assert [gate.canary for gate in result.gates] == [retrain.NAMED, retrain.RANDOM]
    assert (tmp_path / "it/report-first/report.html").exists()
