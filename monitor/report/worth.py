"""The first part of a report: speed-up, hours and dollars, with what they leave out."""

import sqlalchemy as sa

from specwatch.monitor.payoff.curve import MIN_REQUESTS
from specwatch.monitor.report.evidence import NEARLY_ALL, PER_REQUEST, ReportEvidence
from specwatch.monitor.report.messages import DeploymentReport, Moment, Working
from specwatch.monitor.report.savings import Saving, breakdown, buckets_of, saving_of
from specwatch.monitor.report.sources import BENCH
from specwatch.monitor.store.rollups import HOUR
from specwatch.monitor.store.schema import acceptance

_FIGURES = "speedup, gpu_hours_saved, dollars_saved and k_by_batch"
_OVERFULL = 1.5


def add_worth(report: DeploymentReport, evidence: ReportEvidence, saving: Saving) -> None:
    """`saving` is that of all speculating requests."""
    _add_timeline(report, evidence)
    if saving.all.requests < MIN_REQUESTS:
        few = f"Under {MIN_REQUESTS} speculating requests have their times and batch size."
        report.lacks(_FIGURES, f"{few} {PER_REQUEST}")
        return
    _add_figures(report, evidence, saving)
    report.breakdown = breakdown(
        evidence.speculating(), evidence.traffic, evidence.curve, evidence.payoff.gpus
    )
    losing = [part for part in report.breakdown if (part.speedup or 1) < 1]
    report.loses_on = sorted(losing, key=lambda part: part.gpu_hours_saved or 0)
    if evidence.curve_lack:
        report.lacks(_FIGURES, evidence.curve_lack)
    else:
        _say_what_the_curve_lacks(report, evidence, saving)
    if evidence.payoff.gpu_hour_dollars is None:
        report.lacks(
            "dollars_saved and dollars_per_million_tokens",
            f"Set `payoff.{report.deployment}.gpu_hour_dollars` to what a replica costs an hour.",
        )
    _note_other_requests(report, evidence, saving.all.requests)


def _add_figures(report: DeploymentReport, evidence: ReportEvidence, saving: Saving) -> None:
    price, gpus = evidence.payoff.gpu_hour_dollars, evidence.payoff.gpus
    basis = saving.covered if saving.speedup else saving.all
    hours, millions = basis.replica_s / HOUR, basis.output_tokens / 1e6
    report.working = working = Working(
        requests=basis.requests,
        output_tokens=basis.output_tokens,
        replica_hours=hours,
        gpus_per_replica=gpus,
        replica_hour_dollars=price,
        curve=evidence.curve_source,
        busy_ratio=_busy_ratio(evidence),
    )
    if (working.busy_ratio or 0) > _OVERFULL:
        report.notes.append(
            f"These requests took {working.busy_ratio:.1f} times the time that their replicas had. "
            "Unless replicas share a name, the batch sizes are too small and the hours too many."
        )
    if price is not None:
        report.dollars_per_million_tokens = hours * price / millions
    if not saving.speedup:
        return
    plain, low, high = (seconds / HOUR for seconds in (saving.plain_s, *saving.plain_interval_s))
    working.replica_hours_without_speculation = plain
    working.covered_ratio = basis.replica_s / saving.all.replica_s
    report.speedup, report.speedup_interval = saving.speedup, saving.speedup_interval
    report.gpu_hours_saved = (plain - hours) * gpus
    report.gpu_hours_saved_interval = (low - hours) * gpus, (high - hours) * gpus
    if price is not None:
        report.dollars_saved = (plain - hours) * price
        report.dollars_saved_interval = (low - hours) * price, (high - hours) * price
        an_hour = price / millions
        report.dollars_per_million_tokens_without = plain * an_hour
        report.dollars_per_million_tokens_without_interval = low * an_hour, high * an_hour


def _busy_ratio(evidence: ReportEvidence) -> float | None:
    """A replica is taken to be up for the whole of each hour in which it served a request."""
    window, timings = evidence.window, buckets_of(evidence.service.timings)
    if window.finest_s > HOUR or sum(t.requests for t in timings) < NEARLY_ALL * evidence.requests:
        return None
    [hours] = window.part(window.since, window.until, HOUR).rows(acceptance, HOUR)
    query = sa.select(acceptance.c.ts, sa.func.count(acceptance.c.name.distinct())).where(hours)
    query = query.filter_by(deployment_id=evidence.deployment.id, facet="replica")
    up_s = sum(
        replicas * (min(ts + HOUR, window.until) - max(ts, window.since))
        for ts, replicas in evidence.db.execute(query.group_by(acceptance.c.ts))
    )
    return sum(t.replica_s for t in buckets_of(evidence.speculating())) / up_s if up_s else None


def _say_what_the_curve_lacks(
    report: DeploymentReport, evidence: ReportEvidence, saving: Saving
) -> None:
    timings, curve = buckets_of(evidence.speculating()), evidence.curve
    beyond = [t for t in timings if not curve.step_s(t.mean_batch)]
    batches = {round(t.mean_batch) for t in beyond}
    left_out = 1 - saving.covered.replica_s / saving.all.replica_s
    what = f"The saving on {left_out:.1%} of the busy time" if saving.speedup else _FIGURES
    if any(t.requests >= MIN_REQUESTS for t in beyond) or (beyond and left_out > 1 - NEARLY_ALL):
        clients = sorted({*batches, *(round(batch) for batch, _ in curve.points)})
        bench = BENCH.format(",".join(map(str, clients)))
        report.lacks(what, f"The curve does not reach those batch sizes. Run {bench}.")
    if unlike := [t for t in timings if t.requests >= MIN_REQUESTS and curve.fit(t) != "alike"]:
        most = max(unlike, key=lambda timing: timing.requests)
        seen, measured = most.mean_context_tokens or 0, curve.context_tokens or 0
        report.lacks(
            what if "shorter" in map(curve.fit, unlike) else "k_by_batch at some batch sizes",
            f"At a batch size of about {most.mean_batch:.0f}, contexts had {seen:,.0f} tokens on "
            f"average, and those of the curve {measured:,.0f}. "
            f"Run {BENCH.format('1,8,32')} with prompts like the real ones.",
        )
    if saving.understated and saving.speedup:
        report.notes.append(
            "At one or more batch sizes the contexts were far longer than the curve's, which slows "
            "a plain step too. There the savings are understated, so their ranges reach further up."
        )


def _note_other_requests(
    report: DeploymentReport, evidence: ReportEvidence, speculating: int
) -> None:
    timed = sum(timing.requests for timing in buckets_of(evidence.service.timings))
    if speculating < NEARLY_ALL * timed:
        report.notes.append(
            f"{1 - speculating / timed:.0%} of the requests showed no speculation, as under a "
            "fallback. They are in none of the savings."
        )
    if timed < NEARLY_ALL * report.requests:
        report.notes.append(
            f"{1 - timed / report.requests:.0%} of the requests are in none of the savings: they "
            "failed, had one token or several choices, or lack times or a batch size."
        )


def _add_timeline(report: DeploymentReport, evidence: ReportEvidence) -> None:
    report.timeline_step_s = evidence.window.step_s
    for ts, counts in evidence.steps.items():
        saving = saving_of(buckets_of(evidence.speculating(counts.timings)), evidence.curve)
        length = counts.acceptance_length()
        report.timeline.append(Moment(ts=ts, acceptance_length=length, speedup=saving.speedup))
