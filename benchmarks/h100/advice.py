"""`python -m benchmarks.h100.advice`: the advice from runs with k = 3, and what 6 then gave."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.h100.prompts import HELD_OUT
from specwatch.cli.output import print_table
from specwatch.monitor.payoff.advice import Choice, choose_k, pass_rates
from specwatch.monitor.payoff.curve import curve_of_benchmark
from specwatch.monitor.store.timing import Timing

Run = tuple[str, str, str]
"""A name, the benchmark with the plain arm, and the one with both values of k."""
FITTED = (
    ("dense", "tune/report-1-8", "tune/report-1-8"),
    ("dense", "tune-control/curve", "tune-control/control"),
    ("dense, greedy", "tune/greedy-1-8", "tune/greedy-1-8"),
    ("mixture", "tune-moe/report-1-8-32", "tune-moe/control"),
)
"""Toy models, to which the constants of the advice were fitted."""
BLIND = [
    (f"{target}, {workload}", f"../h200/{run}/{number}", f"../h200/{run}/{number}")
    for target, run in (("SmolLM2", "tune"), ("Granite", "tune-moe"))
    for number, workload in enumerate(HELD_OUT, 1)
]


class Check(NamedTuple):
    target: str
    clients: int
    choice: Choice
    measured_ratio: float
    """The throughput of k = 6 over that of k = 3."""


def checks(runs: Iterable[Run]) -> Iterator[Check]:
    kept = Path(__file__).parent
    for target, plain, both in runs:
        curve = curve_of_benchmark(kept / plain / "results.json")
        cells = json.loads((kept / both / "results.json").read_text())["cells"]
        for clients in sorted({cell["concurrency"] for cell in cells}):
            three, six = (c for c in cells if c["concurrency"] == clients and c["acceptance"])
            steps, shares = three["acceptance"]["steps"], three["acceptance"]["per_position"]
            rates = pass_rates([(steps, steps * share) for share in shares])
            choice = choose_k(_timing(three), curve.step_s(clients) or 0, rates, "eagle3")
            ratio = six["output_tokens_per_s"] / three["output_tokens_per_s"]
            yield Check(target, clients, choice, ratio)


def _timing(cell: dict[str, Any]) -> Timing:
    steps = cell["acceptance"]["steps"]
    tokens = round(steps * cell["acceptance"]["acceptance_length"])
    return Timing(
        decode_tokens=tokens,
        decode_s=tokens * cell["tpot_mean_s"],
        prefill_s=cell["requests"] * cell["ttft_p50_s"],
        batch_by_tokens=tokens * cell["concurrency"],
        steps=steps,
        drafted=3 * steps,
        accepted=tokens - steps,
    )


if __name__ == "__main__":
    print_table(
        ("target", "clients", "advised k", "its speed", "least", "most", "measured at k = 6"),
        (
            (target, clients, choice.k, *(f"{ratio:.2f}" for ratio in (*choice[2:5], measured)))
            for target, clients, choice, measured in checks([*FITTED, *BLIND])
        ),
    )
