"""The second part of a report: the k to run and what to retrain on, for the last version."""

import shlex
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from specwatch.methods import drafts_by_lookup, without_config
from specwatch.monitor.audit.history import versions_in
from specwatch.monitor.audit.scope import Span
from specwatch.monitor.payoff.advice import pass_rates
from specwatch.monitor.payoff.curve import MIN_REQUESTS
from specwatch.monitor.report import k_table, retraining
from specwatch.monitor.report.evidence import NEARLY_ALL, PER_REQUEST, ReportEvidence
from specwatch.monitor.report.messages import DeploymentReport, Retraining
from specwatch.monitor.store.database import Row
from specwatch.monitor.store.periods import read_positions
from specwatch.monitor.store.rollups import HOUR, MINUTE
from specwatch.monitor.store.timing import UNNAMED, Timing
from specwatch.monitor.store.traffic import StepSums

MAX_RETRAININGS = 20


def add_guidance(report: DeploymentReport, evidence: ReportEvidence) -> None:
    window, by_version = evidence.window, defaultdict(list)
    for (number, _), sums in evidence.traffic.steps.items():
        by_version[number].append(StepSums(*sums))
    totals = {number: retraining.total(parts) for number, parts in by_version.items()}
    served = versions_in(evidence.db, evidence.deployment, Span(window.since, window.until))
    counted = [row for row in served if totals.get(row.number, StepSums()).requests >= MIN_REQUESTS]
    if not counted:
        _without_kinds(report, evidence, served)
        return
    version = _latest(counted, window.until)
    _name(report, version, len(served))
    of_version = version.number, "k", evidence.latest_k.get(version.number)
    timings = evidence.traffic.timings.items()
    by_batch = {at.batch: Timing.of(sums) for at, sums in timings if at[:3] == of_version}
    _add_k(report, evidence, version, by_batch, retraining.low_alpha(totals[version.number]))
    if not drafts_by_lookup(version.method):
        _add_retraining(report, evidence, version.number, totals[version.number])
    known, steps = sum(each.steps for each in totals.values()), evidence.service.verify_steps()
    if known < NEARLY_ALL * steps:
        report.notes.append(
            "The advice, and the tables by workload, adapter and context, rest on "
            f"{known / steps:.0%} of the verify steps. The rest came from counters or an earlier "
            "release, or were of too many kinds."
        )


def _without_kinds(
    report: DeploymentReport, evidence: ReportEvidence, served: Sequence[Row]
) -> None:
    report.lacks(
        "retrain_on, and the savings by workload, adapter and context",
        f"They need the verify steps of {MIN_REQUESTS} single requests, as a monitor of this "
        f"release sums them. {PER_REQUEST}",
    )
    if len(served) == 1:
        _name(report, served[0], 1)
        by_batch = evidence.service.timings.get(_method_of(served[0]), {})
        _add_k(report, evidence, served[0], by_batch, None)
    elif report.speedup:
        report.lacks("k_by_batch", "Choose the time of one version with `--since`.")


def _latest(versions: Sequence[Row], until: float) -> Row:
    """Of those that served side by side to the end, the oldest: a canary is not yet the rule."""
    end = min(until, max(row.last_seen_at for row in versions))
    lasting = [row for row in versions if row.last_seen_at >= end - MINUTE]
    began = max(row.first_seen_at for row in lasting)
    return next((row for row in lasting if row.last_seen_at > began + MINUTE), lasting[-1])


def _name(report: DeploymentReport, version: Row, served: int) -> None:
    names = ", ".join(filter(None, (version.target, version.draft, version.method)))
    report.version = f"#{version.number} ({names})" if names else f"#{version.number}"
    report.method = version.method
    if served > 1:
        report.notes.append(
            f"{served} versions served in this span. The savings are of them all, and the advice "
            f"is for {report.version}."
        )


def _method_of(version: Row) -> str:
    return without_config(version.method or UNNAMED)


def _add_k(
    report: DeploymentReport,
    evidence: ReportEvidence,
    version: Row,
    by_batch: Mapping[str, Timing],
    low_alpha: float | None,
) -> None:
    window, method = evidence.window, _method_of(version)
    own = window.part(version.first_seen_at, window.until)
    rates = pass_rates(read_positions(evidence.db, evidence.deployment.id, own))
    report.k_advice = k_table.advise(by_batch, evidence.curve, rates, method, low_alpha)
    if not report.k_advice:
        if report.speedup:
            report.lacks(
                "k_by_batch",
                f"The last version has under {MIN_REQUESTS} requests with verify steps at each "
                "batch size that the curve holds for. Give a wider `--since`, or another curve.",
            )
        return
    present = {
        batch: 0
        for batch, timing in evidence.service.timings.get(method, {}).items()
        if timing.requests >= MIN_REQUESTS and not timing.steps
    }
    if not drafts_by_lookup(method):  # whose drafts are shorter than its k
        present |= {b: round(t.drafted / t.steps) for b, t in by_batch.items() if t.steps}
    report.k_by_batch = k_table.k_by_batch(report.k_advice, present)
    report.k_for_vllm = k_table.for_vllm(report.k_by_batch)
    report.k_gain_ratio, report.k_gain_interval = k_table.overall_gain(report.k_advice, by_batch)


def _add_retraining(
    report: DeploymentReport, evidence: ReportEvidence, version: int, whole: StepSums
) -> None:
    def hours_won(each: retraining.Prospect) -> float | None:
        if whole.timed_steps <= whole.steps / 2:
            return None
        timed = each.sums if each.sums.timed_steps else whole
        return each.steps_won * timed.replica_s / timed.timed_steps / HOUR

    cells = retraining.cells_of(evidence.traffic, version)
    ranked = sorted(
        retraining.prospects(report.deployment, version, cells),
        key=lambda each: (-(hours_won(each) or each.steps_won), -each.sums.steps),
    )
    report.served_well = [str(p.traffic) for p in ranked if not p.steps_won][:MAX_RETRAININGS]
    span = [
        f"--{name}={time.strftime('%Y-%m-%dT%H:%MZ', time.gmtime(ts))}"
        for name, ts in (("since", evidence.window.since), ("until", evidence.window.until))
    ]
    price = evidence.payoff.gpu_hour_dollars
    for each in [p for p in ranked if p.steps_won][:MAX_RETRAININGS]:
        sums, hours = each.sums, hours_won(each)
        tokens, steps_left = sums.steps + sums.accepted, sums.steps - each.steps_won
        report.retrain_on.append(
            Retraining(
                id=each.id,
                traffic=str(each.traffic),
                workload=each.traffic.workload or None,
                adapter=each.traffic.adapter or None,
                requests=int(sums.requests),
                step_share=sums.steps / whole.steps,
                alpha=each.alpha,
                fitting_alpha=each.fitting_alpha,
                acceptance_length=tokens / sums.steps,
                fitting_acceptance_length=tokens / steps_left,
                gain_ratio=each.steps_won / steps_left,
                steps_won=round(each.steps_won),
                steps_won_ratio=each.steps_won / whole.steps,
                gpu_hours_won=hours and hours * evidence.payoff.gpus,
                dollars_won=hours * price if hours and price is not None else None,
                ids_command=shlex.join(["specwatch", "report", "ids", each.id, *span]),
            )
        )
