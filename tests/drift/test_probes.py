import random
from pathlib import Path

import msgspec
import pytest

from benchmarks.probe_rounds import Rounds
from specwatch.drift.calibration import SHARES
from specwatch.drift.detectors.probes import ProbeDetector
from specwatch.finding import IdentityChange
from specwatch.record import Probe, Record
from specwatch.settings.drift import DriftSettings

SILENT = {"target": "v1", "draft": "head-v1"}
FORMAT_1 = Path(__file__).with_name("format_1")


def scripted(accepted, probes=32, round="r", **fields):
    """A round in which every probe takes these steps."""
    usual = {"ts": 0, "model": "chat", "replica": "pod-0", "method": "eagle3", "k": 3, **SILENT}
    marks = (
        Probe(prompt=f"p{n}", round=round, round_size=probes, fingerprint=f"f{n}")
        for n in range(probes)
    )
    return [Record(**usual | fields, accepted=accepted, probe=mark) for mark in marks]


class Fleet:
    def __init__(self, healthy_rounds=2, **settings):
        self.detector, self.rounds = ProbeDetector(DriftSettings(**settings)), Rounds()
        self.probe(times=healthy_rounds)

    def probe(self, times=1, prompts=slice(None), **round):
        """Play rounds; return whether the detector said that a signal changed."""
        records = [record for _ in range(times) for record in self.rounds.play(**round)[prompts]]
        return self.feed(records)

    def feed(self, records):
        return sum(map(self.detector.update, records)) > 0

    @property
    def only(self):
        [signal] = self.detector.signals()
        return signal


def test_a_new_target_that_outgrew_its_draft_is_named():
    fleet = Fleet()
    assert fleet.probe(times=2, target="v2-strong", ts=50)
    said = fleet.only
    assert (said.claim, said.grounds, said.change_at) == ("fell", "probes", 50)
    assert said.identity_changes == (IdentityChange("target", "v1", "v2-strong"),)
    assert "the target moved" in said.note
    assert said.length_change_ratio.high < -0.2


@pytest.mark.parametrize(
    ("reloaded", "moved"),
    [({"target": "v2-strong"}, "target moved"), ({"draft": "head-refitted"}, "draft moved")],
)
def test_outputs_say_which_side_was_reloaded_in_silence(reloaded, moved):
    fleet = Fleet()
    fleet.probe(times=2, named=SILENT, **reloaded)
    assert (fleet.only.claim, fleet.only.identity_changes) == ("fell", ())
    assert moved in fleet.only.note


def test_a_silent_reload_that_accepts_as_well_is_noticed_but_is_no_fall():
    fleet = Fleet()
    fleet.probe(times=2, named=SILENT, target="v2-strong", draft="head-refitted")
    assert fleet.only.claim == "incomparable"


@pytest.mark.parametrize(
    "version",
    [
        {"target": "v2-subtle"},
        {"target": "v2-strong", "draft": "head-refitted"},
        {"target": "v2-strong", "named": {"method": "ngram"}},
        {"named": {"k": 5}},
    ],
)
def test_a_harmless_version_and_another_method_or_k_are_left_alone(version):
    fleet = Fleet()
    assert not fleet.probe(times=3, **version)
    assert not fleet.detector.wants_round("pod-0")


def test_a_new_version_never_becomes_the_reference():
    fleet = Fleet(healthy_rounds=1)
    fleet.probe(times=10, target="v2-strong", draft="head-refitted")
    fleet.probe(times=2, target="v2-strong")
    assert fleet.only.identity_changes == (IdentityChange("target", "v1", "v2-strong"),)


def test_repeating_a_round_that_is_too_weak_for_the_budget_never_gives_grounds():
    fleet = Fleet(healthy_rounds=0, false_pages_per_month=0.01)  # it needs p < 1.1e-6
    fleet.feed(scripted([3, 1, 2, 0] * 10, probes=16))
    worse = scripted([1, 0] * 30, probes=16)  # p = 1.5e-5
    assert not fleet.feed(worse)
    assert fleet.detector.wants_round("pod-0")
    assert fleet.feed(worse * 20)
    assert (fleet.only.claim, fleet.only.grounds) == ("fell", None)


@pytest.mark.parametrize(("replicas", "pages"), [(1, True), (200, False)])
def test_a_larger_fleet_needs_more_evidence(replicas, pages):
    fleet = Fleet(healthy_rounds=0)
    for number in range(300):
        fleet.feed(scripted([3, 1, 2, 0] * 10, probes=16, ts=number * 3600 / replicas))
    fleet.feed(scripted([1, 0] * 30, probes=16, ts=300 * 3600 / replicas))
    assert [signal.grounds for signal in fleet.detector.signals()] == ["probes"] * pages


@pytest.mark.slow
def test_pages_by_chance_stay_within_the_budget():
    """Every output goes astray in every round, and the smallest loss counts."""
    rng, months, pages = random.Random(0), 60, 0
    for _ in range(months):
        fleet = Fleet(healthy_rounds=0, false_pages_per_month=10, min_length_change=0)
        for day in range(30):
            records = scripted([], probes=16, ts=day * 86400)
            for record in records:
                record.accepted = rng.choices(range(4), k=40)
            fleet.feed(records)
            pages += any(signal.grounds for signal in fleet.detector.signals())
            fleet.detector.forget("pod-0")
    allowed = months * 10 * SHARES["probes"]
    assert allowed / 10 < pages <= allowed


@pytest.mark.parametrize("k", [1, 3, 15])
def test_a_length_of_1_05_is_dead_at_any_k_and_is_never_the_reference(k):
    fleet = Fleet(healthy_rounds=0)
    fleet.feed(scripted([1] * 4 + [0] * 76, k=k))
    assert (fleet.only.claim, fleet.only.grounds) == ("dead", "probes")
    fleet.feed(scripted([1, 1, 1, 0] * 14, k=k))
    fleet.feed(scripted([1, 0, 0, 0] * 20, k=k))
    assert fleet.only.length_change_ratio.value == pytest.approx(1.25 / 1.75 - 1)


def test_a_dead_level_that_few_probes_share_is_no_page_and_no_reference():
    fleet = Fleet(healthy_rounds=0)
    records = scripted([0] * 90, probes=16)
    for record in records[:8]:
        record.accepted = [1] * 10 + [0] * 70
    fleet.feed(records * 2)
    assert (fleet.only.claim, fleet.only.grounds, fleet.only.expected_alpha) == ("fell", None, None)


def test_other_prompts_are_learned_under_a_version_that_was_found_healthy():
    fleet, harmless = Fleet(), {"target": "v2-strong", "draft": "head-refitted"}
    fleet.probe(**harmless)
    fleet.rounds.use_other_rows(1)
    assert not fleet.probe(**harmless)
    fleet.probe(target="v2-strong")
    assert (fleet.only.claim, fleet.only.grounds) == ("fell", "probes")


def test_other_prompts_under_an_unknown_version_say_that_they_have_no_reference():
    fleet = Fleet()
    fleet.rounds.use_other_rows(1)
    fleet.probe(times=2, target="v2-strong")
    assert (fleet.only.claim, fleet.only.identity_changes[0].after) == ("incomparable", "v2-strong")


def test_other_prompts_do_not_pass_for_a_recovery():
    fleet = Fleet()
    fleet.probe(named=SILENT, target="v2-strong")
    fleet.rounds.use_other_rows(1)
    assert not fleet.probe(times=2, named=SILENT, target="v2-strong")
    assert fleet.only.claim == "fell"


def test_a_name_that_gains_its_configuration_is_no_change_until_that_changes():
    fleet = Fleet()
    assert not fleet.probe(named={"target": "v1~a"})
    fleet.probe(target="v2-strong", named={"target": "v1~b"})
    assert fleet.only.identity_changes == (IdentityChange("target", "v1~a", "v1~b"),)


def test_format_1_keeps_its_reference_its_fall_and_its_open_round():
    fleet = Fleet(healthy_rounds=0)
    fleet.detector.restore_v1((FORMAT_1 / "probes.msgpack").read_bytes())
    assert (fleet.only.claim, fleet.only.grounds, fleet.only.replicas) == (
        "fell",
        "probes",
        ("pod-1",),
    )
    assert fleet.feed(scripted([1, 0] * 30, replica="pod-2", round="d")[20:])
    assert fleet.feed(scripted([3, 1, 2, 0] * 10, replica="pod-1"))
    fleet.detector.restore(fleet.detector.snapshot())
    assert (fleet.only.replicas, fleet.only.expected_alpha) == (("pod-2",), pytest.approx(2 / 3))


def test_a_dead_reference_of_format_1_is_learned_anew():
    fleet = Fleet(healthy_rounds=0)
    fleet.detector.restore_v1((FORMAT_1 / "probes-dead-reference.msgpack").read_bytes())
    fleet.feed(scripted([3, 1, 2, 0] * 10, k=15) + scripted([1, 0] * 30, k=15))
    assert (fleet.only.claim, fleet.only.expected_alpha) == ("fell", pytest.approx(0.6))


@pytest.mark.parametrize("junk", [b"", b"\x80", b"\x91\x01"])
def test_bytes_that_are_no_state_of_format_1_are_refused(junk):
    with pytest.raises(msgspec.DecodeError):
        ProbeDetector(DriftSettings()).restore_v1(junk)


def test_a_dead_draft_needs_no_reference_and_does_not_become_one():
    fleet = Fleet(healthy_rounds=0)
    fleet.probe(draft="dead")
    assert fleet.only.claim == "dead"
    fleet.probe()
    fleet.probe(times=2, target="v2-strong")
    assert fleet.only.claim == "fell"


def test_a_target_that_repeats_one_token_is_degenerate():
    fleet = Fleet()
    fleet.probe(target="broken")
    assert fleet.only.claim == "degenerate"


@pytest.mark.slow
def test_one_cause_on_many_replicas_is_one_signal_that_shrinks_as_they_recover():
    fleet = Fleet()
    for number in range(10):
        fleet.probe(times=2, replica=f"pod-{number}", target="v2-strong")
    assert len(fleet.only.replicas) == 10
    assert fleet.probe(replica="pod-0")
    assert fleet.detector.forget("pod-1")
    assert fleet.only.replicas == tuple(f"pod-{number}" for number in range(2, 10))
    assert fleet.probe(replica="pod-0", ts=4 * 3600)
    assert not fleet.detector.signals()


def test_a_round_that_is_spread_over_data_parallel_ranks_is_one_round():
    fleet = Fleet()
    for number, record in enumerate(fleet.rounds.play(draft="dead")):
        record.replica = f"pod-0/dp{number % 2}"
        fleet.detector.update(record)
    assert fleet.only.replicas == ("pod-0/dp0", "pod-0/dp1")


def test_half_a_round_says_nothing():
    assert not Fleet().probe(times=3, prompts=slice(16), target="v2-strong")


def test_a_restart_in_the_middle_of_a_round_loses_nothing():
    fleet, restored = Fleet(), ProbeDetector(DriftSettings())
    records = fleet.rounds.play(target="v2-strong") + fleet.rounds.play(target="v2-strong")
    for record in records[:10]:
        fleet.detector.update(record)
    restored.restore(fleet.detector.snapshot())
    for record in records[10:]:
        assert restored.update(record) == fleet.detector.update(record)
    assert restored.signals() == [fleet.only]


@pytest.mark.slow
def test_healthy_replicas_stay_quiet_under_five_times_the_usual_noise():
    fleet = Fleet()
    assert not any(fleet.probe(replica=f"pod-{n % 200}", noise=0.2) for n in range(300))
