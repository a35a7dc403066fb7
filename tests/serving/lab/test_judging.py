"""What the experiments conclude from their figures, which are made up unless read from a log."""

import json

import pytest

from specwatch.errors import CannotTell
from specwatch.serving.bench.plan import Load, Plan
from specwatch.serving.bench.results import Acceptance, Cell, Results
from specwatch.serving.bench.statistics import MIN_ROUNDS
from specwatch.serving.lab import measuring, step_profile
from specwatch.serving.lab.experiments import memory, overhead, parallel, routing, tune
from specwatch.serving.lab.phases import Counts, Opened, Phase
from specwatch.serving.preflight.memory import Fit


def report(rounds_by_arm_and_clients):
    acceptance = Acceptance(
        steps=9, acceptance_rate=0.5, acceptance_length=2.5, alpha=0.7, per_position=[0.7, 0.5, 0.3]
    )
    usual = {"rate": None, "requests": 9, "failures": 0, "seconds": 1}
    cells = [
        Cell(
            arm=arm,
            concurrency=clients,
            rounds=len(rounds),
            output_tokens_per_s=sum(rounds) / len(rounds),
            output_tokens_per_s_by_round=rounds,
            acceptance=acceptance,
            tpot_mean_s=0.002,
            **usual,
        )
        for (arm, clients), rounds in rounds_by_arm_and_clients.items()
    ]
    plan = {"prompts": 9, "max_tokens": 9, "temperature": 0.7, "ignore_eos": True, "seed": 0}
    return Results(specwatch_version="0", started_at=0, cells=cells, **plan)


def test_two_arms_are_compared_round_by_round():
    fixed, deeper = report({("k3", 1): [100, 200, 300], ("k6", 1): [110, 221, 329]}).cells
    ratio = measuring.throughput_ratio(deeper, fixed)
    assert 1.08 < ratio.low < ratio.value == pytest.approx(1.1) and ratio.high < 1.12


def test_two_rounds_give_no_interval():
    with pytest.raises(CannotTell, match="too few rounds"):
        measuring.throughput_ratio(*report({("k3", 1): [100, 200], ("k6", 1): [110, 220]}).cells)


def test_a_step_lasts_until_the_next_begins_and_those_with_prefill_stand_apart():
    calls = [
        ("drafting", False, 1, 0, 1),  # of a step that had begun before the timing
        *[("target", False, 1, 1, 5), ("sampling", False, 1, 5, 6), ("drafting", False, 2, 6, 8)],
        *[("target", True, 9, 9, 19), ("sampling", False, 1, 19, 20)],
        ("target", False, 0, 21, 21),  # with nothing to run
        *[("target", False, 1, 22, 28), ("sampling", False, 1, 28, 29)],
        *[("drafting", False, 4, 29, 31), ("target", False, 1, 32, 36)],
    ]
    decode, prefill = step_profile.summarise("k3", 8, [step_profile.Call(*each) for each in calls])

    assert (decode.steps, decode.step_ms, prefill.steps, prefill.step_ms) == (2, 9, 1, 12)
    assert decode.gpu_ms == {"target": 5, "sampling": 1, "drafting": 2}
    assert decode.cpu_ms["drafting"] == 3


def test_the_experiments_ask_for_enough_requests_to_have_an_interval():
    for plan in (
        measuring.REQUESTS_FOR_P99,
        tune._REQUESTS,
        overhead._REQUESTS,
        parallel._REQUESTS,
    ):
        for clients, requests in plan.items():
            rounds = Plan(prompts=[], loads=[]).round_sizes(Load(clients, requests=requests))
            assert len(rounds) >= MIN_ROUNDS


def test_the_lead_changes_hands_only_beyond_the_noise():
    rounds = {1: [120, 121, 119], 8: [80, 115, 95], 32: [90, 91, 89]}
    cells = {("parallel-k3", clients): each for clients, each in rounds.items()}
    cells |= {("serial-k3", clients): [100] * 3 for clients in rounds}
    contest = parallel.judge(report(cells), k=3)
    assert (contest.first_leader, contest.lead_changes_at) == ("parallel", 32)
    assert contest.matches[0].serial.step_ms == pytest.approx(5)


@pytest.mark.parametrize(
    ("pages", "identities", "failed"),
    [
        ([None, "noise"], 1, []),
        (["noise", "noise"], 1, ["nothing pages without noise"]),
        ([None, None], 1, ["the most noise pages as acceptance_drop"]),
        ([None, "noise"], 2, ["target and draft kept their versions"]),
    ],
)
def test_routing_noise_must_page_unaided_and_only_when_there_is_some(pages, identities, failed):
    counts = Counts(1, 3, 1)
    phase = Phase(
        name="noise", target="moe", requests=1, vllm=counts, specwatch=counts, unscored_ratio=0
    )
    page = {"verdict": "acceptance_drop", "severity": "page", "after_requests": 1}
    levels = [
        routing.Level(
            level=level,
            phases=[phase],
            length_before=2,
            length_after=2,
            identities=identities,
            opened=[Opened(phase=paged_in, **page)] if paged_in else [],
        )
        for level, paged_in in enumerate(pages)
    ]
    assert [name for name, held in routing.judge(levels).checks.items() if not held] == failed


@pytest.mark.parametrize("weights", ["took 15.5 GiB memory and 3.1", "took 15.5 GiB and 3.1"])
def test_vllms_memory_is_read_from_the_log_of_either_model_runner(weights):
    log = f"INFO [model_runner.py:306] Model loading {weights} seconds\n"
    assert memory.logged_gib(log) is None
    log += "`--kv-cache-memory=-268435456` (-0.25 GiB) to fit into requested memory, or (2.0 GiB)"
    assert memory.logged_gib(log) == (15.5, -0.25)


def test_a_small_cache_can_be_far_off_while_all_else_is_close():
    sizes = {"budget_gib": 138, "weights_gib": 133, "overhead_gib": 3, "kv_cache_gib": 2}
    fit = Fit(gpu="H200", kv_cache_tokens=1, full_requests=1, fits=True, **sizes)
    case = memory.Compared(model="large", estimate=fit, weights_gib=133.1, kv_cache_gib=0.5)
    assert list(memory.judge([case]).checks.values()) == [True, True, False]


@pytest.mark.parametrize(
    ("case", "billions"),
    [
        (memory.CASES_BY_GPU["H100"][0], 8.2),
        (memory.CASES_BY_GPU["H100"][1], 30.5),
        (memory.CASES_BY_GPU["H200"][0], 70.6),
    ],
)
def test_each_memory_case_has_its_published_size(cli, tmp_path, case, billions):
    status, out, _ = cli("serve", memory.write_profile(case, tmp_path), "--dry-run", "--json")
    assert status == 0
    with_its_head = json.loads(out)["memory"][0]["weights_gib"] * 2**30 / 2e9
    assert billions - 0.1 < with_its_head < billions + 0.5
