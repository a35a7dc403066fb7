"""Missing drafts page where traffic cannot be the cause, and nowhere else."""

import json
import zlib

import msgspec
import pytest

from specwatch.acceptance import Totals
from specwatch.drift.detector import Detector
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

TAP = {"source": "tap", "method": "eagle3", "draft": "head", "k": 3, "batch": 8}
RELAY = {"source": "relay", "k": 3, "batch": 8, "batch_estimated": True}
DRAFTS = {"accepted": [3, 0, 1, 2, 1, 3, 0, 1]}
NO_STEPS = {"accepted": []}
NOTHING = Totals(steps=0, drafted=0, accepted=0)
WINDOW = {"source": "scrape", "requests": 10, "running": 8, "prompt_tokens": None}
WINDOW |= {"output_tokens": 200}
COUNTED = WINDOW | {"totals": Totals(steps=80, drafted=240, accepted=110)}
SOURCES = {
    "tap": (TAP | DRAFTS, {"source": "tap"}),
    "both": (TAP | DRAFTS | {"source": "tap+relay"}, {"source": "tap+relay"}),
    "tap with a method in the settings": (TAP | DRAFTS, {"source": "tap", "method": "eagle3"}),
    "relay": (RELAY | DRAFTS, {"source": "relay", "method": "none"}),
    "counters": (COUNTED, WINDOW | {"method": "none"}),
    "file": (TAP | DRAFTS | {"source": None}, NO_STEPS),
}
ON, OFF = SOURCES["tap"]


class Fleet:
    def __init__(self, drafts=ON):
        self.detector, self.told, self.now = Detector("chat", DriftSettings()), {}, 1e9
        self.records = []
        if drafts:
            self.serve(30, drafts, "a", "b")

    def serve(self, count, fields, *replicas):
        for _ in range(count):
            for replica in replicas or "a":
                self.now += 0.1
                own = {"ts": self.now, "prompt_tokens": 100, "output_tokens": 20} | fields
                self.records.append(Record(model="chat", replica=replica, **own))
                self.note(self.detector.update(self.records[-1]))
        return self

    def note(self, findings):
        self.told.update((finding.id, finding) for finding in findings)

    def restart(self, edit=lambda snapshot: snapshot):
        snapshot, self.detector = self.detector.snapshot(), Detector("chat", DriftSettings())
        self.detector.restore(edit(snapshot))

    @property
    def said(self):
        return [(f.verdict, f.affected_replicas, f.ending) for f in self.told.values()]


@pytest.mark.parametrize("source", SOURCES)
def test_a_restart_without_the_configuration_pages_until_drafts_return(source):
    on, off = SOURCES[source]
    fleet = Fleet(on).serve(10, off).serve(10, on, "b")
    (finding,) = fleet.told.values()
    assert (finding.verdict, finding.severity) == ("speculation_off", "page")
    assert finding.replicas == ("a",)
    assert "without a speculative configuration" in finding.summary
    assert fleet.serve(1, on).said == [("speculation_off", ("a",), "recovered")]


@pytest.mark.parametrize("source", SOURCES)
def test_new_replicas_without_drafts_are_one_page_that_ends_when_they_go(source):
    on, off = SOURCES[source]
    fleet = Fleet(on).serve(10, off, "c", "d")
    fleet.note(fleet.detector.forget(["c"], fleet.now))
    assert fleet.said == [("speculation_off", ("d",), None)]
    fleet.note(fleet.detector.forget(["d"], fleet.now))
    assert fleet.said == [("speculation_off", ("c", "d"), "gone")]


@pytest.mark.parametrize("source", SOURCES)
def test_a_deployment_that_never_speculated_may_try_it_on_a_canary(source):
    on, off = SOURCES[source]
    fleet = Fleet(None).serve(40, off, "a", "b").serve(60, on, "canary")
    assert fleet.serve(40, off, "a", "b", "scaled-out").said == []
    fleet.serve(5, on, "a", "b").serve(10, off, "late")
    assert fleet.said == [("speculation_off", ("late",), None)]


@pytest.mark.parametrize("fields", [NO_STEPS, {"accepted": [0] * 19, "drafted": [0] * 19}])
def test_a_draft_that_stops_under_the_same_traffic_pages(fields):
    fleet = Fleet().serve(30, TAP | fields)
    assert fleet.said == [("speculation_off", ("a",), None)]


HARMLESS = {
    "k is 0 at a large batch": (ON, TAP | NO_STEPS | {"batch": 9}),
    "a file gives that k": (ON, TAP | NO_STEPS | {"batch": 40, "k": 0, "source": None}),
    "the same through the relay": (RELAY | DRAFTS, RELAY | {"totals": NOTHING, "batch": 40}),
    "the same in counters": (COUNTED, WINDOW | {"totals": NOTHING, "running": 40}),
    "one token": (ON, TAP | NO_STEPS | {"output_tokens": 1}),
    "a prefill node without a draft": (ON, OFF | {"output_tokens": 1}),
    "the same node's counters": (COUNTED, WINDOW | {"method": "none", "output_tokens": 10}),
    "prompts beyond the draft's context": (ON, TAP | NO_STEPS | {"prompt_tokens": 9000}),
    "a grammar": (ON, TAP | NO_STEPS | {"structured": True}),
    "an adapter": (ON, TAP | NO_STEPS | {"adapter": "sql"}),
    "no match": (ON | {"method": "ngram~default"}, TAP | NO_STEPS | {"method": "ngram~default"}),
    "no suffix": (ON | {"method": "suffix"}, TAP | NO_STEPS | {"method": "suffix"}),
    "responses without stats": (RELAY | DRAFTS, {"source": "relay", "batch": 1}),
    "the tap has gone, and the relay is left": (ON, {"source": "relay", "method": "eagle3"}),
    "counters that cannot be read": (COUNTED, WINDOW),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_traffic_or_a_blind_source_explains_opens_nothing(case):
    before, after = HARMLESS[case]
    assert Fleet(before).serve(100, after, "a", "new").said == []


def test_requests_that_drafted_only_in_part_do_not_vouch_for_their_batch():
    fleet = Fleet().serve(30, TAP | {"accepted": [1, 2], "batch": 60})
    assert fleet.serve(100, TAP | NO_STEPS | {"batch": 40}).said == []


DOUBTFUL = {
    "the relay": (RELAY | DRAFTS, RELAY | {"totals": NOTHING}),
    "an estimated batch": (ON, TAP | NO_STEPS | {"batch_estimated": True}),
    "no batch": (ON, TAP | NO_STEPS | {"batch": None}),
    "counters": (COUNTED, WINDOW | {"totals": NOTHING}),
    "another draft, whose context is unknown": (ON, TAP | NO_STEPS | {"draft": "short"}),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_where_traffic_cannot_be_ruled_out_it_is_a_ticket(case):
    before, after = DOUBTFUL[case]
    assert Fleet(before).serve(100, after).said == [("unexplained", ("a",), None)]


def test_an_engine_may_come_back_with_a_lower_limit_on_its_batch():
    fleet = Fleet()
    fleet.now += 120
    assert fleet.serve(100, TAP | NO_STEPS).said == [("unexplained", ("a",), None)]
    fleet.serve(30, TAP | NO_STEPS | {"batch": 1})
    assert fleet.said == [("speculation_off", ("a",), None)]


def test_a_fallback_excuses_its_replica_and_the_records_that_come_late():
    fleet = Fleet()
    fleet.detector.excuse({"a"}, fleet.now)
    fleet.restart()
    fleet.serve(20, OFF).detector.excuse((), fleet.now)
    assert fleet.serve(20, OFF).said == []
    fleet.now += 60
    assert fleet.serve(10, OFF).said == [("speculation_off", ("a",), None)]


def test_late_records_neither_open_the_page_nor_end_it():
    fleet = Fleet().serve(20, OFF | {"ts": 1e9})
    assert fleet.said == []
    fleet.serve(10, OFF).serve(5, ON | {"ts": 1e9})
    assert fleet.said == [("speculation_off", ("a",), None)]


def test_a_reset_accepts_it():
    fleet = Fleet().serve(10, OFF, "a", "b")
    fleet.note(fleet.detector.reset_baseline(fleet.now))
    assert fleet.serve(40, OFF, "a", "new").said == [("speculation_off", ("a", "b"), "accepted")]


def test_a_dead_draft_ends_with_the_restart_that_took_it_away():
    fleet = Fleet().serve(80, TAP | {"accepted": [0] * 40}).serve(10, OFF)
    assert fleet.said == [("dead_draft", ("a",), "gone"), ("speculation_off", ("a",), None)]


def test_the_count_and_the_page_outlive_a_restart():
    fleet = Fleet().serve(5, OFF)
    fleet.restart()
    fleet.serve(5, OFF).restart()
    assert [finding.verdict for finding in fleet.detector.open_findings()] == ["speculation_off"]
    assert fleet.serve(1, ON).said == [("speculation_off", ("a",), "recovered")]


def test_an_older_snapshot_s_baseline_shows_that_the_deployment_speculated():
    def without_drafting(snapshot):
        fields = msgspec.msgpack.decode(zlib.decompress(snapshot))
        del fields["drafting"]
        return zlib.compress(msgspec.msgpack.encode(fields))

    fleet = Fleet()
    fleet.restart(without_drafting)
    assert fleet.serve(10, OFF).said == [("speculation_off", ("a",), None)]


def test_replay_shows_it(cli, tmp_path):
    lines = msgspec.json.Encoder().encode_lines(Fleet().serve(10, OFF).records)
    (path := tmp_path / "records.jsonl").write_bytes(lines)
    findings = json.loads(cli("replay", str(path), "--json")[1])["findings"]
    assert [finding["verdict"] for finding in findings] == ["speculation_off"]


@pytest.mark.parametrize("source", ["tap", "counters"])
def test_the_status_says_how_old_its_alphas_are(source):
    on, off = SOURCES[source]
    fleet = Fleet(None)
    fleet.detector = Detector("chat", DriftSettings(baseline_requests=50))
    for number in range(100):
        fleet.serve(1, on | ({"prompt_tokens": 100 + number % 7} if source == "tap" else {}))
    last = fleet.now
    assert last - 1 < fleet.serve(100, off).detector.status().alpha_at <= last
