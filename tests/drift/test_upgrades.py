"""The ticket that says to adopt a planned upgrade, and when it must not say so."""

import pytest

from specwatch.drift.detector import Detector
from tests.support.rollout import BETTER, NEW, OLD, SETTINGS, Traffic, as_records

ADOPT = "specwatch baseline adopt v2,head-v2 --deployment chat"
LOOPING = {"finish_reason": "length", "repetition": 0.97, "loss": -0.6}


class Live(Traffic):
    def __init__(self):
        super().__init__()
        self.detector, self.told = Detector("chat", SETTINGS), {}

    def feed(self, dictionaries):
        for record in as_records(dictionaries):
            self.told.update((finding.id, finding) for finding in self.detector.update(record))
        self.told.update((finding.id, finding) for finding in self.detector.open_findings())
        return self

    def serve(self, count, *pods):
        return self.feed(self.requests(count, *pods))

    @property
    def findings(self):
        return [finding for finding in self.told.values() if finding.severity != "info"]


@pytest.fixture
def live():
    return Live().serve(600, OLD, OLD)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [0, -0.12, 0.04], ids=["equal", "better", "a little worse"])
def test_a_new_target_with_a_new_draft_opens_one_ticket_with_the_command(live, loss):
    pod = NEW | {"loss": loss}
    (ticket,) = live.serve(1500, pod, pod).findings
    assert (ticket.verdict, ticket.state, ticket.next_command) == (
        "baseline_outdated",
        "open",
        ADOPT,
    )
    assert ADOPT in ticket.summary


@pytest.mark.slow
def test_the_ticket_stays_when_the_version_has_proved_itself_and_ends_with_a_rollback(live):
    (ticket,) = live.serve(3400, NEW, NEW).findings
    assert ticket.state == "open"
    assert [finding.ending for finding in live.serve(100, OLD, OLD).findings] == ["rolled_back"]


@pytest.mark.slow
def test_a_canary_opens_no_ticket_until_it_is_rolled_out(live):
    assert live.serve(1200, OLD, OLD, OLD, NEW).findings == []
    assert [f.next_command for f in live.serve(200, NEW, NEW, NEW, NEW).findings] == [ADOPT]


def test_a_rollout_to_pods_of_other_names_opens_the_ticket(live):
    live.serve(300, NEW | {"replica": "new-0"}, NEW | {"replica": "new-1"})
    assert [finding.next_command for finding in live.findings] == [ADOPT]


def test_counters_alone_open_it_too():
    live = Live()
    live.feed(live.windows(10, OLD, OLD)).feed(live.windows(5, NEW, NEW))
    assert [finding.next_command for finding in live.findings] == [ADOPT]


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", [LOOPING, {"loss": 0.3}, {"loss": 1}], ids=["loops", "skew", "dead"]
)
def test_nothing_says_to_adopt_a_version_that_pages(live, fault):
    live.serve(600, NEW | fault, NEW | fault)
    assert "page" in [finding.severity for finding in live.findings]
    assert not any("adopt" in f"{f.summary} {f.next_command}" for f in live.findings)


@pytest.mark.slow
def test_an_open_ticket_takes_its_advice_back_for_as_long_as_a_page_is_open(live):
    ticket, page = live.serve(300, NEW, NEW).serve(200, NEW, NEW | {"loss": 1}).findings
    assert (ticket.state, page.verdict) == ("open", "dead_draft")
    assert "adopt" not in f"{ticket.summary} {ticket.next_command}"
    assert page.id in ticket.summary
    ticket, page = live.serve(600, NEW, NEW).findings
    assert (ticket.next_command, page.state) == (ADOPT, "resolved")


def test_replicas_on_their_fallback_are_not_to_be_adopted(live):
    live.detector.excuse({"pod-0", "pod-1"}, live.now)
    ngram = {"method": "ngram", "draft": None}
    (ticket,) = live.serve(300, ngram, ngram).findings
    assert "adopt" not in f"{ticket.summary} {ticket.next_command}"


def test_a_rise_gets_its_command_only_once_the_outputs_have_had_time_to_show_a_fault(live):
    (ticket,) = live.serve(160, BETTER, BETTER).findings
    assert ticket.next_command == f"specwatch audit explain {ticket.id}"


def test_a_canary_that_is_probed_first_does_not_become_the_reference_of_the_stable(live):
    assert live.feed(live.probes(BETTER, "pod-2")).feed(live.probes(OLD)).findings == []
    (page,) = live.feed(live.probes(OLD | {"loss": 0.2})).findings
    assert (page.verdict, page.grounds) == ("acceptance_drop", ("probes",))
