"""The baseline's life, and the detector's state across restarts."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.drift.public import PublicStream
from benchmarks.drift.streams import Stream, mostly
from specwatch.acceptance import Totals
from specwatch.drift.detector import Detector
from specwatch.errors import BadInput
from specwatch.features import Features
from specwatch.record import Record, inconsistency
from specwatch.settings.drift import DriftSettings
from tests.support.drift import Watched, learned


def eventful(trace):
    stream = Stream(trace, replicas=5)
    yield from stream.baseline(2000)
    yield from stream.traffic(1200, weight=mostly("prose", "chat"))
    yield from stream.traffic(300, "strong")
    yield from stream.traffic(900)
    yield from stream.traffic(100, accepted=[0] * 30)
    yield from stream.traffic(500)


@pytest.mark.slow
@pytest.mark.parametrize("trace", ["eagle3", "smollm2"])
def test_restoring_a_snapshot_and_going_on_equals_going_on(trace):
    steady, restarted = Detector("chat", DriftSettings()), Detector("chat", DriftSettings())
    told = []
    for number, record in enumerate(eventful(trace)):
        if number % 173 == 0:
            snapshot, restarted = restarted.snapshot(), Detector("chat", DriftSettings())
            restarted.restore(snapshot)
            assert restarted.open_findings() == steady.open_findings()
        told += (news := steady.update(record))
        assert list(restarted.update(record)) == list(news)
    assert {"version_skew", "dead_draft"} <= {finding.verdict for finding in told}
    assert restarted.status() == steady.status()
    assert restarted.export_baseline() == steady.export_baseline()


def test_reading_ahead_changes_no_judgement():
    def judge(in_order):
        stream, detector = PublicStream("tokens"), Detector("chat", DriftSettings(), live=False)
        records = [*stream.baseline(2100), *stream.traffic(300), *stream.traffic(300, arm="stale")]
        said = [(detector.update(r), detector.expected_alpha) for r in in_order(detector, records)]
        return said, detector.export_baseline()

    said, baseline = judge(Detector.reading_ahead)
    assert (said, baseline) == judge(lambda _, records: records)
    assert "page" in {finding.severity for news, _ in said for finding in news}


def test_a_damaged_snapshot_is_refused_and_changes_nothing():
    detector = learned().detector
    with pytest.raises(BadInput, match="cannot read the detector's state for chat"):
        detector.restore(detector.snapshot()[:-100])
    assert detector.status().baseline == "pinned"


@pytest.mark.slow
def test_live_a_baseline_is_learned_then_provisional_then_pinned():
    watched = Watched(live=True, learning_hours=0.1).learn(1500)
    status = watched.detector.status()
    assert (status.baseline, status.baseline_requests, status.baseline_needs) == (
        "learning",
        1500,
        2000,
    )
    assert watched.learn(500).detector.status().baseline == "provisional"
    grown = watched.serve(4200).detector.describe_baseline()
    assert (grown.state, grown.target, grown.k) == ("pinned", "v1", 3)
    assert grown.requests > 2300
    assert (
        watched.serve(2000).detector.describe_baseline().segments[0].alpha
        == grown.segments[0].alpha
    )


@pytest.mark.slow
def test_a_provisional_baseline_learns_nothing_from_a_new_version():
    watched = Watched(live=True).learn()
    before = watched.detector.describe_baseline().segments[0]
    after = watched.serve(6000, "subtle").detector.describe_baseline().segments[0]
    assert (after.requests, after.alpha) == (before.requests, before.alpha)


def test_a_version_that_arrives_while_learning_is_compared_with_the_one_before():
    watched = Watched().learn(800).serve(1300, "strong")
    assert watched.detector.describe_baseline().target == "v1"
    assert watched.verdicts == ["version_skew"]


def test_a_dead_draft_is_never_learned():
    watched = Watched().learn(500).serve(2500, accepted=[0] * 50)
    assert watched.detector.status().baseline_requests <= 500


def test_requests_without_speculation_never_make_a_baseline():
    assert Watched().serve(2500, accepted=[]).detector.status().baseline == "learning"


@pytest.mark.slow
def test_a_new_workload_joins_a_pinned_baseline_and_is_then_watched():
    watched = learned()
    for _ in range(200):
        watched.serve(10).serve(5, workload="agents")
    assert watched.findings == []
    watched.serve(600, "strong", silent=True, workload="agents")
    assert watched.misfits[0].like_for_like.value < -0.2


@pytest.mark.slow
def test_live_the_threshold_follows_the_budget_of_false_pages():
    def opened_at(budget):
        watched = Watched(live=True, false_pages_per_month=budget).learn().serve(500)
        return watched.serve(1500, "mild", silent=True).finding.opened_at

    assert opened_at(1e-6) > opened_at(1) > opened_at(1000)


@pytest.mark.slow
def test_a_reset_resolves_the_findings_and_learns_the_new_version():
    watched = learned().serve(100, "strong")
    (resolved,) = watched.detector.reset_baseline(watched.stream.now)
    assert (resolved.id, resolved.state) == (watched.finding.id, "resolved")
    watched.serve(3000, "strong")
    assert watched.detector.describe_baseline().target == "v2-strong"
    assert not watched.detector.open_findings()


@pytest.mark.parametrize("trace", ["eagle3", "smollm2"])
def test_an_imported_baseline_is_pinned_and_sees_at_once(trace):
    exported = learned(trace).detector.export_baseline()
    watched = Watched(trace, live=True)
    watched.detector.import_baseline(exported, watched.stream.now)
    assert watched.detector.status().baseline == "pinned"
    assert watched.serve(60, "strong").verdicts == ["version_skew"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda export: export.update(specwatch_baseline=3), "has format 3"),
        (lambda export: export.pop("baseline"), "missing required field `baseline`"),
        (lambda export: export["baseline"].update(alpha=7), r"at `\$.alpha`"),
        (lambda export: export["baseline"]["with_features"]["slopes"].pop(), "do not fit together"),
    ],
)
def test_a_spoilt_export_is_refused_by_cause(spoil, message):
    detector = learned("smollm2").detector
    export = json.loads(detector.export_baseline())
    spoil(export)
    with pytest.raises(BadInput, match=message):
        detector.import_baseline(json.dumps(export).encode(), 0)


def test_there_is_nothing_to_export_while_learning():
    with pytest.raises(BadInput, match="learned from 10 of 2000"):
        Watched().learn(10).detector.export_baseline()


def _maybe(values):
    return st.none() | values


_counts = st.sampled_from([0, 1, 2, 3, 17, 256])
_large = st.sampled_from([0, 1, 5, 100, 2**40])

_names = _maybe(st.sampled_from(["", "a", "b"]))
_steps = st.lists(st.tuples(_counts, _counts).map(sorted), max_size=8)
_vectors = st.lists(st.integers(-3, 40), max_size=3).map(tuple)
_totals = st.builds(
    Totals,
    drafted=_large,
    accepted=_large,
    steps=_maybe(_large),
    rejections=_maybe(_large),
    position_accepted=_maybe(st.lists(_large, max_size=3)),
)


@st.composite
def odd_records(draw):
    steps = draw(_maybe(_steps))
    return Record(
        ts=draw(st.sampled_from([0, 1e-9, 1e9, 1e11])),
        model="chat",
        k=draw(_maybe(_counts)),
        accepted=steps and [accepted for accepted, _ in steps],
        drafted=draw(_maybe(st.just(steps and [drafted for _, drafted in steps]))),
        totals=draw(_maybe(_totals)),
        prompt_tokens=draw(_maybe(_large)),
        output_tokens=draw(_maybe(_large)),
        repetition=draw(_maybe(st.just(1.0))),
        features=draw(_maybe(st.builds(Features, kind=st.sampled_from("xy"), vector=_vectors))),
        **{name: draw(_names) for name in ("replica", "target", "method", "workload", "client")},
    )


@pytest.mark.slow
@settings(max_examples=80)
@given(st.lists(odd_records().filter(lambda r: not inconsistency(r)), min_size=2, max_size=8))
def test_any_valid_records_leave_a_detector_that_can_be_saved_and_asked(records):
    detector = Detector("chat", DriftSettings(baseline_requests=50))
    for record in records[::2] * 60 + records[1::2] * 60 + records * 20:
        detector.update(record)
    findings = detector.open_findings()
    detector.restore(detector.snapshot())
    assert detector.open_findings() == findings
    assert all(finding.summary and "nan" not in finding.summary for finding in findings)


@pytest.mark.slow
def test_a_large_baseline_is_not_replaced_by_the_few_requests_after_it():
    watched = Watched(live=True, baseline_requests=7000).learn(7000)
    made = watched.serve(20).detector.describe_baseline()
    assert watched.serve(1500).detector.describe_baseline().alpha == made.alpha
