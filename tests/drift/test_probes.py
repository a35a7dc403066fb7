import pytest

from benchmarks.probe_rounds import Rounds
from specwatch.drift.detectors.probes import ProbeDetector
from specwatch.finding import IdentityChange
from specwatch.settings.drift import DriftSettings

SILENT = {"target": "v1", "draft": "head-v1"}


class Fleet:
    def __init__(self, healthy_rounds=2):
        self.witness, self.rounds = ProbeDetector(DriftSettings()), Rounds()
        self.probe(times=healthy_rounds)

    def probe(self, times=1, prompts=slice(None), **round):
        """Play rounds; return whether the witness said that a signal changed."""
        records = [record for _ in range(times) for record in self.rounds.play(**round)[prompts]]
        return sum(map(self.witness.update, records)) > 0

    @property
    def only(self):
        [signal] = self.witness.signals()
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
    assert not fleet.witness.wants_round("pod-0")


def test_a_new_version_never_becomes_the_reference():
    fleet = Fleet(healthy_rounds=1)
    fleet.probe(times=10, target="v2-strong", draft="head-refitted")
    fleet.probe(times=2, target="v2-strong")
    assert fleet.only.identity_changes == (IdentityChange("target", "v1", "v2-strong"),)


def test_a_fall_that_one_round_cannot_prove_asks_for_a_second():
    fleet = Fleet(healthy_rounds=0)
    fleet.rounds.prompts = fleet.rounds.prompts[:20]
    fleet.probe()
    assert not fleet.probe(target="v2-strong")
    assert fleet.witness.wants_round("pod-0")
    assert fleet.probe(target="v2-strong")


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


def test_one_cause_on_many_replicas_is_one_signal_that_shrinks_as_they_recover():
    fleet = Fleet()
    for number in range(10):
        fleet.probe(times=2, replica=f"pod-{number}", target="v2-strong")
    assert len(fleet.only.replicas) == 10
    assert fleet.probe(replica="pod-0")
    assert fleet.witness.forget("pod-1")
    assert fleet.only.replicas == tuple(f"pod-{number}" for number in range(2, 10))
    assert fleet.probe(replica="pod-0", ts=4 * 3600)
    assert not fleet.witness.signals()


def test_a_round_that_is_spread_over_data_parallel_ranks_is_one_round():
    fleet = Fleet()
    for number, record in enumerate(fleet.rounds.play(draft="dead")):
        record.replica = f"pod-0/dp{number % 2}"
        fleet.witness.update(record)
    assert fleet.only.replicas == ("pod-0/dp0", "pod-0/dp1")


def test_half_a_round_says_nothing():
    assert not Fleet().probe(times=3, prompts=slice(16), target="v2-strong")


def test_a_restart_in_the_middle_of_a_round_loses_nothing():
    fleet, restored = Fleet(), ProbeDetector(DriftSettings())
    records = fleet.rounds.play(target="v2-strong") + fleet.rounds.play(target="v2-strong")
    for record in records[:10]:
        fleet.witness.update(record)
    restored.restore(fleet.witness.snapshot())
    for record in records[10:]:
        assert restored.update(record) == fleet.witness.update(record)
    assert restored.signals() == [fleet.only]


def test_healthy_replicas_stay_quiet_under_five_times_the_usual_noise():
    fleet = Fleet()
    assert not any(fleet.probe(replica=f"pod-{n % 200}", noise=0.2) for n in range(300))
