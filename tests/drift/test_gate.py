import random

import pytest
from msgspec.structs import replace

from benchmarks.gate import CANARIES, on_traffic, traffic
from benchmarks.probe_rounds import Rounds
from specwatch.drift.gate.decision import decide
from specwatch.drift.gate.evidence import GateEvidence, Pair
from specwatch.drift.gate.figures import Limits
from specwatch.record import Probe, Record

ROUNDS = Rounds()


def probe(number, steps=40, step_s=0.01, batch=1, text="a", **fields):
    """96 tokens in so many steps."""
    accepted = [(96 + step) // steps - 1 for step in range(steps)]
    usual = {"output_tokens": 96, "finish_reason": "length", "repetition": 0.1, "outcome": "ok"}
    return Record(
        ts=0,
        model="m",
        k=3,
        accepted=accepted,
        batch=batch,
        first_token_s=0.2,
        duration_s=0.2 + steps * step_s,
        probe=Probe(prompt=str(number), round="", round_size=0, fingerprint=text, output_hash=text),
        **usual | fields,
    )


def pairs(canary=probe, stable=probe):
    return [Pair(str(number), stable(number), canary(number)) for number in range(64)]


def requests(count, alpha=0.6, seed=0, step_s=0.01, **fields):
    rng = random.Random(f"{seed} {count}")

    def one(number):
        own = rng.gauss(alpha, 0.08)
        accepted = [next((n for n in range(3) if rng.random() > own), 3) for _ in range(30)]
        usual = {"workload": "chat", "outcome": "ok", "batch": 8, "repetition": 0.1}
        timed = {"first_token_s": 0.2, "duration_s": 0.2 + 30 * step_s * rng.uniform(0.9, 1.1)}
        return Record(
            ts=number / 2,
            model="m",
            k=3,
            accepted=accepted,
            output_tokens=31 + sum(accepted),
            **usual | timed | fields,
        )

    return [one(number) for number in range(count)]


def gate(probes=(), stable=(), canary=()):
    return decide(GateEvidence(probes, stable, canary), Limits())


def verdicts(decision):
    return decision.verdict, {a for a, check in decision.checks.items() if check.verdict == "fail"}


@pytest.mark.parametrize(
    ("canary", "verdict", "moved"),
    [
        ({}, "pass", None),
        ({"target": "v2-strong"}, "fail", "target"),
        ({"draft": "head-refitted"}, "fail", "draft"),
        ({"draft": "dead"}, "fail", "draft"),
        ({"target": "broken"}, "fail", "target"),
        ({"target": "v2-strong", "draft": "head-refitted"}, "pass", "target"),
    ],
)
def test_the_verdict_says_what_moved(canary, verdict, moved):
    decision = ROUNDS.gate(Limits(), **canary)
    assert (decision.verdict, decision.moved) == (verdict, moved)


def test_without_evidence_it_cannot_tell():
    decision = gate()
    assert decision.verdict == "unknown"
    assert all(c.verdict == "not_judged" and c.reason for c in decision.checks.values())


@pytest.mark.parametrize(("more_steps", "verdict"), [(1, "pass"), (2, "unknown"), (3, "fail")])
def test_a_sure_loss_passes_only_if_it_is_surely_within_the_limit(more_steps, verdict):
    decision = gate(pairs(lambda n: probe(n, 40 + more_steps)))
    assert (decision.verdict, decision.wants_probes) == (verdict, verdict == "unknown")


def test_short_probes_do_not_clear_another_target_and_long_ones_show_its_loops():
    short = pairs(lambda n: probe(n, text="b"))
    assert (gate(short).verdict, gate(short).wants_probes) == ("unknown", True)

    def long(share):
        return pairs(
            lambda n: probe(n, text="b", output_tokens=320, repetition=0.9 * (n < 64 * share)),
            lambda n: probe(n, output_tokens=320, repetition=0.9 * (n > 61)),
        )

    assert verdicts(gate(short + long(0.54))) == ("fail", {"outputs"})
    assert gate(short + long(0.03)).verdict == "pass"


def test_shorter_outputs_are_reported_and_do_not_fail():
    def terse(number):
        return replace(probe(number, text="b", output_tokens=150), duration_s=None)

    decision = gate(pairs(terse, lambda n: probe(n, output_tokens=300)))
    assert (decision.verdict, round(decision.output_length_change_ratio.value, 2)) == ("pass", -0.5)
    assert "Output length is -50" in decision.checks["outputs"].reason


@pytest.mark.parametrize(
    ("slowdown", "stable_batch", "canary_batch", "verdict", "line"),
    [
        (1, 1, 1, "pass", "pass"),
        (1.25, 1, 1, "fail", "fail"),
        (2, 1, 40, "pass", "not_judged"),
        (1, 1, 40, "pass", "pass"),
        (0.5, 40, 1, "pass", "not_judged"),
        (2.5, 40, 1, "fail", "fail"),
        (2.5, 20, 50, "unknown", "not_judged"),
        (2.5, None, None, "unknown", "not_judged"),
    ],
)
def test_time_is_judged_as_far_as_load_allows_while_the_machine_stalls(
    slowdown, stable_batch, canary_batch, verdict, line
):
    rng = random.Random(0)

    def timed(step_s, batch):
        def noisy(number):
            stall = rng.uniform(2, 20) if rng.random() < 0.1 else rng.uniform(0.95, 1.05)
            return probe(number, step_s=step_s * stall, batch=batch)

        return noisy

    decision = gate(pairs(timed(0.01 * slowdown, canary_batch), timed(0.01, stable_batch)))
    assert (decision.verdict, decision.checks["time_per_token"].verdict) == (verdict, line)


@pytest.mark.parametrize(("queued_s", "failed"), [(0, {"time_to_first_token"}), (0.1, set())])
def test_a_late_first_token_fails_unless_it_waited_in_a_queue(queued_s, failed):
    def late(number):
        return replace(probe(number), first_token_s=0.3, duration_s=0.7, queue_wait_s=queued_s)

    assert verdicts(gate(pairs(late)))[1] == failed


def test_a_few_milliseconds_before_the_first_token_do_not_count():
    def first_after(seconds):
        return lambda n: replace(probe(n), first_token_s=seconds, duration_s=0.4 + seconds)

    check = gate(pairs(first_after(0.008), first_after(0.004))).checks["time_to_first_token"]
    assert check.verdict == "pass" and check.reason.endswith("A slowdown of 10 ms is ruled out.")


def test_one_error_asks_for_more_probes_and_a_prompt_that_both_refuse_is_none():
    def failing(outcome):
        return lambda n: Record(ts=0, model="", outcome=outcome) if n == 0 else probe(n)

    once = gate(pairs(failing("server_error")))
    assert (once.verdict, once.wants_probes) == ("unknown", True)
    assert gate(pairs(failing("server_error")) + pairs()).verdict == "pass"
    assert gate(pairs(failing("client_error"), failing("client_error"))).verdict == "pass"


@pytest.mark.parametrize(
    ("canary", "failed"),
    [
        (requests(300, seed=1), set()),
        (requests(300, 0.5, step_s=0.008), {"acceptance"}),
        (requests(30, 0.2, step_s=0.004), {"acceptance"}),
        (requests(300, step_s=0.025), {"time_per_token"}),
        (requests(300, step_s=0.025, batch=64), set()),
        (requests(270) + requests(30, outcome="server_error"), {"errors"}),
        ([replace(r, repetition=0.9 * (r.ts % 3 == 0)) for r in requests(300)], {"outputs"}),
    ],
)
def test_live_traffic_fails_a_canary_that_the_probes_would_pass(canary, failed):
    decision = gate(pairs(), requests(400), canary)
    assert verdicts(decision) == ("fail" if failed else "pass", failed)


@pytest.mark.parametrize(
    "canary",
    [
        requests(300, step_s=0.025, batch=1),
        requests(300, step_s=0.025, batch=20),
        requests(270) + requests(30, outcome="client_error"),
        requests(300) + [replace(record, accepted=None) for record in requests(100)],
    ],
    ids=["slower under less load", "batches grown by its slowness", "refusing", "not drafting"],
)
def test_harm_that_may_have_another_cause_holds_a_canary_up_and_does_not_fail_it(canary):
    assert gate(pairs(), requests(400), canary).verdict == "unknown"


def test_a_canary_with_another_mix_of_labelled_traffic_passes():
    stable = requests(900, 0.8, workload="code") + requests(400, 0.4)
    canary = requests(300, 0.8, workload="code") + requests(1000, 0.4)
    assert gate((), stable, canary).verdict == "pass"


def test_traffic_of_unknown_kinds_neither_fails_nor_passes_and_no_loss_is_ruled_out_beside_it():
    stable = requests(400, workload=None)
    decision = gate(pairs(), stable, requests(200, 0.5, workload=None))
    assert decision.verdict == "unknown" and "ruled out" not in decision.checks["acceptance"].reason
    assert gate((), stable, stable).verdict == "unknown"


def test_good_acceptance_does_not_pass_a_canary_whose_outputs_could_not_be_compared():
    decision = gate((), requests(400, repetition=None), requests(400, 0.8, repetition=0.9))
    assert (decision.verdict, decision.checks["acceptance"].verdict) == ("unknown", "pass")


@pytest.mark.slow
def test_a_storm_of_one_hard_prompt_is_one_sample():
    stable, canary = traffic(CANARIES["equal"], "tokens", seed=0, requests=600)
    hard = next(r for r in canary if len(r.accepted) > 50 and sum(r.accepted) < len(r.accepted) / 3)
    assert gate(pairs(), stable, canary + [hard] * 600).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "view", "verdict"),
    [
        ("equal", "tokens", "pass"),
        ("stale", "tokens", "fail"),
        ("looping", "text", "fail"),
        ("int4", "tokens", "fail"),
    ],
)
def test_recorded_traffic_is_judged_without_labels(name, view, verdict):
    assert on_traffic(CANARIES[name], view, seed=0, requests=1000).verdict == verdict


@pytest.mark.parametrize("name", ["equal, with hard prompts", "equal, with other languages"])
def test_harder_traffic_does_not_hold_up_a_canary_that_the_probes_pass(name):
    assert gate(pairs(), *traffic(CANARIES[name], "text", seed=0, requests=800)).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "aspect"),
    [
        ({"alpha": 0.45, "step_s": 0.008}, "acceptance"),
        ({"step_s": 0.015}, "time_per_token"),
        ({"repetition": 0.9}, "outputs"),
    ],
)
def test_one_bad_replica_among_many_is_named(fault, aspect):
    canary = [
        record
        for n in range(25)
        for record in requests(100, seed=n, replica=f"pod-{n}", **(fault if n == 7 else {}))
    ]
    decision = gate((), requests(600), canary)
    assert (*verdicts(decision), decision.bad_replicas) == ("fail", {aspect}, ["pod-7"])
    assert "Replica pod-7" in decision.reason
