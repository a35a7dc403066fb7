"""What a new verdict and a new dimension of segments rely on."""

import json

import pytest

from specwatch.record import Record
from specwatch.segment import context_and_adapter, segment_of
from specwatch.verdicts import VERDICTS
from tests.support.drift import Watched
from tests.support.signals import Scripted, said


@pytest.mark.parametrize("verdict", VERDICTS)
def test_a_verdict_that_a_detector_claims_by_name_is_a_finding_of_its_own(verdict):
    fleet, fall = Scripted(), said("fell", "a")
    fleet.say(requests=[fall], counters=[said(verdict, "a", note="Seen in the counters.")])
    _, claimed = fleet.findings
    assert (claimed.verdict, claimed.severity) == (verdict, VERDICTS[verdict].severity)
    assert claimed.summary == f"{VERDICTS[verdict].headline}. Seen in the counters."

    fleet.say(requests=[fall])
    assert [finding.state for finding in fleet.findings] == ["open", "resolved"]


def test_a_baseline_that_is_older_than_an_option_scores_the_requests_that_leave_it_unset():
    watched = Watched(baseline_requests=300).learn(300)
    export = json.loads(watched.detector.export_baseline())
    del export["baseline"]["plain"]["effects"]["structured"]
    watched.detector.import_baseline(json.dumps(export).encode(), watched.stream.now)

    assert watched.serve(100).detector.status().unscored_ratio < 0.1
    assert watched.serve(1, structured=True).detector.expected_alpha is None
    assert watched.serve(700, structured=True).detector.expected_alpha is not None
    assert watched.serve(1).detector.expected_alpha is not None


def test_an_option_does_not_hide_the_context_and_the_adapter_in_a_segments_name():
    record = Record(ts=0, model="m", prompt_tokens=600, structured=True, adapter="structured, v2")
    assert context_and_adapter(str(segment_of(record))) == ("513-1024", "structured, v2")
