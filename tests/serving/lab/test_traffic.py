"""How the `traffic` experiment deals out a file's prompts, and what it concludes."""

import json

import pytest
from msgspec.structs import replace

from specwatch.errors import BadInput
from specwatch.finding import Finding
from specwatch.record import Probe, Record
from specwatch.serving.lab.experiments import traffic
from specwatch.serving.lab.experiments.gate import Gated
from specwatch.serving.lab.lookout import Sighting


def lines(kind, count, turns=1):
    return [
        {
            "messages": [{"role": "user", "content": f"{kind} {n}"}],
            "kind": kind,
            "group": n // turns,
        }
        for n in range(count)
    ]


def plan(tmp_path, rows):
    path = tmp_path / "prompts.jsonl"
    path.write_text("\n".join(row if isinstance(row, str) else json.dumps(row) for row in rows))
    return traffic.plan(path)


def test_no_prompt_is_dealt_twice_and_a_conversation_stays_whole_and_in_order(tmp_path):
    rows = [*lines("sql", 300), *lines("usual", 7000, turns=4), *lines("agents", 2400, turns=8)]

    stages = plan(tmp_path, rows + rows)

    sizes = [(stage.name, stage.head, sum(map(len, stage.conversations))) for stage in stages]
    assert sizes == [
        ("usual", "fitting", 3000),
        ("sql", "fitting", 300 + 100),
        ("agents", "fitting", 2000 + 668),
        ("stale", "stale", 1500),
        ("rollback", "fitting", 1000),
    ]
    dealt = [[turn.line for turn in each] for stage in stages for each in stage.conversations]
    assert all(each == list(range(each[0], each[-1] + 1)) for each in dealt)
    assert {len(each) for each in dealt} == {1, 4, 8}
    texts = {rows[line - 1]["messages"][0]["content"] for each in dealt for line in each}
    assert len(texts) == sum(map(len, dealt))


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        (["", "a secret"], ":2: JSON is malformed"),
        ([{"prompt": "a secret"}], ":1: Object missing required field `messages`"),
        ([{"messages": [{"content": "a secret"}]}], ":1: a message has no `role`"),
        ([lines("usual", 1)[0] | {"temperature": "a secret"}], r":1: .*\$.temperature"),
        (lines("usual", 9), "no prompt with a `kind` other than usual"),
        (lines("stale", 9), "the kind stale is the name of a phase"),
        (lines("usual", 5000) * 2 + lines("sql", 30), "has 5,000 different .* add 510 more"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_it(tmp_path, rows, complaint):
    with pytest.raises(BadInput, match=complaint) as refusal:
        plan(tmp_path, rows)
    assert "a secret" not in str(refusal.value)


def sighting(ts, opened_at, verdict="version_skew", severity="page"):
    about = {"id": "f", "deployment": "lab", "replicas": (), "state": "open", "change_at": 0}
    return Sighting(ts, Finding(verdict=verdict, severity=severity, opened_at=opened_at, **about))


def phases(sightings, pages_open=(0, 0, 1, 0)):
    """Four phases of 10 s, each with 10 requests and a probe."""
    records = [Record(ts=n + 0.5, model="lab", k=3, accepted=[3, 1]) for n in range(40)]
    probe = Probe(prompt="p", round="r", round_size=1)
    records += [replace(record, accepted=[0], probe=probe) for record in records[::10]]
    played = [
        traffic.Played(
            name=name,
            began_at=10 * n,
            traffic_s=10,
            ended_at=10 * n + 10,
            requests=10,
            refused=0,
            baseline_progress_ratio=1,
            unscored_ratio=None,
            pages_open_at_end=pages_open[n],
        )
        for n, name in enumerate(("usual", "sql", "stale", "rollback"))
    ]
    return [traffic.summarise(each, records, sightings) for each in played]


def failed(phases, gate_status=1):
    gate = Gated(canary="stale", status=gate_status, seconds=1, report=None)
    return [check for check, held in traffic.judge(phases, [gate]).checks.items() if not held]


def test_a_page_is_counted_from_the_start_of_its_phase_and_probes_are_not_traffic():
    stale = phases([sighting(25, opened_at=23)])[2]

    (page,) = stale.findings
    assert (page.opened_after_requests, page.seen_after_requests, page.seen_after_s) == (3, 5, 5)
    assert (stale.records, stale.alpha, stale.acceptance_length) == (10, 0.8, 3)


def test_a_ticket_that_becomes_a_page_is_a_page_of_the_later_phase():
    run = phases([sighting(15, 14, "draft_misfit", "ticket"), sighting(25, opened_at=14)])

    assert run[2].findings[0].opened_after_requests is None
    assert failed(run) == []


def test_each_expectation_can_fail():
    skew = sighting(25, 23)
    usual, *rest = phases([skew])

    assert failed(phases([sighting(15, 14), skew])) == ["no page in the phase sql"]
    assert failed(phases([sighting(25, 23, "acceptance_drop")])) == [
        "the stale head pages as version_skew"
    ]
    assert failed(phases([skew], (0, 0, 1, 1))) == ["the rollback ends the page and opens none"]
    assert failed([usual, *rest], gate_status=3) == ["the gate stops the stale head"]
    assert failed([replace(usual, records=9), *rest]) == ["every request has one record"]
    assert failed([replace(usual, baseline_progress_ratio=0.9), *rest]) == [
        "the baseline is learned before the traffic changes"
    ]
