"""Failures that operators of speculative decoding have reported, each with its verdict."""

import pytest

from benchmarks.drift.streams import START_TS
from specwatch.record import Record
from tests.support.drift import Watched, learned

pytestmark = pytest.mark.slow


def steps_at(random, rates, count=60):
    """Verify steps in which position p is accepted with the chance `rates[p]`."""
    draws = ([random.random() < rate for rate in rates] + [False] for _ in range(count))
    return [draw.index(False) for draw in draws]


def made_up(watched, count, rates, *, spacing_s=0.1, **fields):
    """`rates` may be a function of how far along the requests are, from 0 to 1."""
    stream = watched.stream
    for number in range(count):
        now = rates(number / count) if callable(rates) else rates
        luck = stream.random.gauss(1, 0.05)
        usual = {"target": "v1", "draft": "d1", "prompt_tokens": 2000, "output_tokens": 200}
        yield Record(
            ts=START_TS + stream.sent * spacing_s,
            model="chat",
            workload=stream.random.choice(("chat", "code", "search")),
            k=len(now),
            accepted=steps_at(stream.random, [rate * luck for rate in now]),
            **usual | fields,
        )
        stream.sent += 1


def test_a_decay_over_twelve_hours_is_not_learned_by_a_provisional_baseline():
    # Acceptance length goes from 4.47 to 3.49 at k = 5.
    watched = Watched(live=True)
    decay = made_up(watched, 12_000, lambda along: [0.881 - 0.102 * along] * 5, spacing_s=3.6)
    finding = watched.feed(decay).finding
    assert watched.detector.status().baseline == "provisional"
    assert (finding.verdict, finding.state) == ("acceptance_drop", "open")
    assert finding.opened_at - START_TS < 5 * 3600
    assert finding.length_change_ratio.value < -0.15


def test_guessed_layers_are_a_dead_draft_before_there_is_any_baseline():
    watched = Watched()
    finding = watched.feed(made_up(watched, 80, [0.03] * 3)).finding
    assert (finding.verdict, finding.severity) == ("dead_draft", "page")
    assert watched.detector.status().baseline == "learning"


def test_a_quantised_target_that_kills_its_draft_is_one_finding_that_names_the_target():
    finding = learned().serve(300, target="v1-w4a16", accepted=[0] * 80).finding
    assert finding.verdict == "dead_draft"
    assert [(c.field, c.after) for c in finding.identity_changes] == [("target", "v1-w4a16")]


@pytest.mark.parametrize("long_in_baseline", [0, 40])
def test_contexts_beyond_the_drafts_own_are_a_misfit_that_names_them(long_in_baseline):
    # Acceptance length is 2.30 at 2k tokens of context and 1.08 at 20k.
    watched = Watched()
    watched.feed(made_up(watched, long_in_baseline, [0.075] * 3, prompt_tokens=20_000))
    watched.feed(made_up(watched, 2000, [0.64] * 3))
    watched.feed(made_up(watched, 1500, [0.075] * 3, prompt_tokens=20_000))
    assert watched.pages == []
    assert "a context of 20,000 tokens" in watched.misfits[0].summary


def test_a_target_that_repeats_one_token_is_degenerate_output():
    looping = {"accepted": [3] * 1024, "output_tokens": 4096, "repetition": 0.996}
    finding = learned().serve(600, finish_reason="length", **looping).finding
    assert (finding.verdict, finding.severity) == ("degenerate_output", "page")
    assert finding.opened_at - finding.change_at < 5


def test_one_repetitive_prompt_with_full_acceptance_is_nothing():
    watched = learned()
    for _ in range(100):
        watched.serve(5).serve(5, accepted=[3] * 64, repetition=0.99, client="chanter")
    assert watched.pages == []


def test_long_greedy_outputs_that_loop_as_they_always_did_are_not_degenerate():
    def long_and_greedy(row):
        return row.temperature == 0 and row.output_tokens > 128

    assert learned().serve(2000, weight=long_and_greedy).verdicts == ["traffic_shift"]


@pytest.mark.parametrize(("k_before", "k_after"), [(3, 8), (8, 3), (3, 1)])
def test_a_change_of_k_is_nothing_although_deep_positions_are_worse(k_before, k_after):
    # The acceptance rate is 53% at k = 3 and 26% at k = 8.
    rates = [0.74, 0.70, 0.67, 0.62, 0.58, 0.55, 0.52, 0.5]
    watched = Watched()
    watched.feed(made_up(watched, 2000, rates[:k_before]))
    watched.feed(made_up(watched, 2000, rates[:k_after]))
    assert watched.findings == []
    assert watched.detector.status().unscored_ratio == 0


def test_a_skew_that_comes_with_a_change_of_k_still_pages():
    watched = Watched()
    watched.feed(made_up(watched, 2000, [0.7] * 3))
    finding = watched.feed(made_up(watched, 100, [0.55] * 6, target="v2")).finding
    assert finding.verdict == "version_skew"
    assert {change.field for change in finding.identity_changes} == {"target", "k"}


def test_k_by_batch_size_is_nothing():
    watched = learned()
    for row in watched.stream.rows(3000):
        drafted = [3 if step < 5 else 1 for step in range(len(row.accepted))]
        accepted = list(map(min, row.accepted, drafted))
        watched.feed([watched.stream.record(row, drafted=drafted, accepted=accepted)])
    assert watched.findings == []
    assert watched.detector.status().unscored_ratio < 0.05
