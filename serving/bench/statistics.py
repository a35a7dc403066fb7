"""A cell's figures from its rounds, and its comparison with the baseline's cell."""

from collections import Counter
from collections.abc import Sequence
from os.path import commonprefix

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from specwatch.features import text_repetition
from specwatch.finding import Estimate
from specwatch.loops import loops
from specwatch.serving.bench import acceptance
from specwatch.serving.bench.plan import Load
from specwatch.serving.bench.results import Agreement, Cell, WorkloadPart
from specwatch.serving.bench.rounds import Round
from specwatch.serving.bench.server import Answer

P99_SAMPLES = 100
RESAMPLES = 1000
MIN_PAIRS = 5
MIN_ROUNDS = 3
MAX_WORKLOADS = 12
_Array = NDArray[np.float64]


def summarise(arm: str, load: Load, rounds: Sequence[Round]) -> Cell:
    answers = [answer for one in rounds for answer in one.answers]
    good = [answer for answer in answers if not answer.error]
    seconds = sum(one.seconds for one in rounds)
    gpu = [sample for one in rounds for sample in one.machine.gpu]
    cell = Cell(
        arm=arm,
        concurrency=load.concurrency,
        rate=load.rate,
        requests=len(answers),
        failures=len(answers) - len(good),
        errors=dict(Counter(a.error for a in answers if a.error).most_common(5)),
        rounds=len(rounds),
        seconds=seconds,
        p99_has_few_samples=len(good) < P99_SAMPLES,
        acceptance=acceptance.from_responses(good) or acceptance.from_counters(rounds),
        gpu_utilisation_ratio=float(np.mean(gpu)) if gpu else None,
        generator_cpu_ratio=sum(one.cpu_s for one in rounds) / seconds,
        generator_lag_s=float(np.mean([lag for one in rounds for lag in one.machine.lags_s] or 0)),
    )
    if not good:
        return cell
    cell.e2e_p50_s, cell.e2e_p99_s = _p50_p99([answer.duration_s for answer in good])
    cell.ttft_p50_s, cell.ttft_p99_s = _p50_p99([a.first_token_s for a in good if a.first_token_s])
    looping = [said for said in map(_loops, good) if said is not None]
    cell.looping_ratio = float(np.mean(looping)) if looping else None
    if all(answer.stats.output_tokens is not None for answer in good):
        _add_token_figures(cell, good, rounds)
    return cell


def _add_token_figures(cell: Cell, good: list[Answer], rounds: Sequence[Round]) -> None:
    """Tokens come from `usage` alone: a chunk may hold any number of them."""
    cell.prompt_tokens = sum(answer.stats.prompt_tokens or 0 for answer in good)
    cell.output_tokens = sum(map(_tokens, good))
    cell.output_tokens_per_s = cell.output_tokens / cell.seconds
    cell.output_tokens_per_s_by_round = [sum(map(_tokens, r.answers)) / r.seconds for r in rounds]
    decodes = [
        (answer.duration_s - answer.first_token_s, _tokens(answer) / answer.outputs - 1)
        for answer in good
        if answer.first_token_s is not None and _tokens(answer) > answer.outputs
    ]
    if decodes:
        cell.tpot_p50_s, cell.tpot_p99_s = _p50_p99([seconds / n for seconds, n in decodes])
        cell.tpot_mean_s = sum(seconds for seconds, _ in decodes) / sum(n for _, n in decodes)


def compare(
    baseline: Sequence[Round], arm: Sequence[Round], load: Load, seed: int
) -> tuple[Estimate | None, Estimate | None]:
    """The speed-up and the ratio of p99 durations, each with a 95% bootstrap interval.

    Rounds are resampled, and then requests within them, both in pairs. So an interval holds the
    drift of the machine between rounds as well as the spread of requests. In a closed loop the
    speed-up is of throughput. In an open loop the rate fixes that, so it is of time per token.
    """
    pairs = [(_table(one, load), _table(two, load)) for one, two in zip(baseline, arm, strict=True)]
    whole = [np.concatenate(side) for side in zip(*pairs, strict=True)]
    if any(np.isfinite(side[:, 2]).sum() < MIN_PAIRS for side in whole):
        return None, None
    rng = np.random.default_rng(seed)
    draws = []
    for _ in range(RESAMPLES):
        chosen = (pairs[index] for index in rng.integers(len(pairs), size=len(pairs)))
        picks = [(one[i := rng.integers(len(one), size=len(one))], two[i]) for one, two in chosen]
        draws.append(_ratios(*(np.concatenate(side) for side in zip(*picks, strict=True))))
    by_round = np.array([_ratios(*pair) for pair in pairs])
    speedup, p99_ratio = map(_estimate, _ratios(*whole), np.array(draws).T, by_round.T)
    return speedup, p99_ratio


def workloads_in(rounds: Sequence[Round]) -> list[str]:
    """The first MAX_WORKLOADS that were sent."""
    names = dict.fromkeys(answer.workload for one in rounds for answer in one.answers)
    return sorted(list(names)[:MAX_WORKLOADS])


def split_by_workload(
    baseline: Sequence[Round] | None, arm: Sequence[Round], seed: int
) -> dict[str, WorkloadPart]:
    workloads, parts = workloads_in(arm), {}
    for workload in workloads if len(workloads) > 1 else []:
        rounds = _only(workload, arm)
        durations = [a.duration_s for one in rounds for a in one.answers if not a.error]
        p50, p99 = _p50_p99(durations)
        parts[workload] = WorkloadPart(requests=len(durations), e2e_p50_s=p50, e2e_p99_s=p99)
        if baseline:
            parts[workload].speedup, _ = compare(_only(workload, baseline), rounds, Load(), seed)
    return parts


def _only(workload: str, rounds: Sequence[Round]) -> list[Round]:
    parts = [Round([a for a in r.answers if a.workload == workload], r.seconds) for r in rounds]
    return [part for part in parts if part.answers]


def _table(one: Round, load: Load) -> _Array:
    """For each request: its tokens, its share of the round's time, and its duration if it is ok."""
    durations = np.array([answer.duration_s for answer in one.answers])
    shares = durations * one.seconds / durations.sum() if load.concurrency else durations
    good = np.where([answer.error is None for answer in one.answers], durations, np.nan)
    return np.column_stack([list(map(_tokens, one.answers)), shares, good])


def _ratios(baseline: _Array, arm: _Array) -> tuple[float, float]:
    (slow, old_p99), (fast, new_p99) = _speed_and_p99(baseline), _speed_and_p99(arm)
    return fast / slow if slow and fast else np.nan, new_p99 / old_p99


def _speed_and_p99(table: _Array) -> tuple[float, float]:
    durations = table[np.isfinite(table[:, 2]), 2]
    p99 = float(np.percentile(durations, 99)) if len(durations) else np.nan
    return float(table[:, 0].sum() / table[:, 1].sum()), p99


def _estimate(value: float, draws: _Array, by_round: _Array) -> Estimate | None:
    """A bootstrap of a few rounds is too narrow, so Student's interval over them is the least."""
    if np.isnan(value):
        return None
    factor = student_factor(by_round)
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return Estimate(value, min(value / factor, float(low)), max(value * factor, float(high)))


def student_factor(ratios: _Array) -> float:
    """By which to divide and multiply a ratio, for a 95% interval. It is 1 with too few rounds."""
    logs = np.log(ratios[np.isfinite(ratios)])
    if (rounds := len(logs)) < MIN_ROUNDS:
        return 1.0
    return float(np.exp(stdtrit(rounds - 1, 0.975) * logs.std(ddof=1) / np.sqrt(rounds)))


def agreement(reference: Sequence[Answer], answers: Sequence[Answer]) -> Agreement | None:
    pairs = [
        (one.text, two.text)
        for one, two in zip(reference, answers, strict=True)
        if one.text and not (one.error or two.error)
    ]
    if not pairs:
        return None
    shared = [len(commonprefix(pair)) / max(map(len, pair)) for pair in pairs]  # noqa: RUF071
    return Agreement(len(pairs), shared.count(1) / len(pairs), float(np.mean(shared)))


def _loops(answer: Answer) -> bool | None:
    tokens = answer.stats.output_tokens and answer.stats.output_tokens // answer.outputs
    return loops(text_repetition(answer.text), answer.finish_reason, tokens)


def _tokens(answer: Answer) -> int:
    return 0 if answer.error else answer.stats.output_tokens or 0


def _p50_p99(values: list[float]) -> tuple[float | None, float | None]:
    if not values:
        return None, None
    p50, p99 = np.percentile(values, [50, 99])
    return float(p50), float(p99)
