"""What each page and ticket of a span cost, if its strongest evidence held throughout."""

from collections.abc import Sequence

from specwatch.acceptance import length_at
from specwatch.finding import Estimate, Finding
from specwatch.monitor.report.evidence import ReportEvidence
from specwatch.monitor.report.messages import DeploymentReport, IncidentCost
from specwatch.monitor.report.reading import (
    service_by_step,
    sum_acceptance,
    sum_of_replicas,
    total_of,
)
from specwatch.monitor.report.savings import buckets_of
from specwatch.monitor.store.findings import IS_OPEN, read_findings
from specwatch.monitor.store.periods import PeriodRange
from specwatch.monitor.store.rollups import HOUR
from specwatch.monitor.store.schema import findings
from specwatch.monitor.store.timing import Timing
from specwatch.record import MAX_K

MAX_INCIDENTS = 100


def add_incidents(report: DeploymentReport, evidence: ReportEvidence, whole: Timing) -> None:
    """`whole` sums the span's speculating requests."""
    window, gpus, price = evidence.window, evidence.payoff.gpus, evidence.payoff.gpu_hour_dollars
    found = read_findings(
        evidence.db,
        findings.c.deployment_id == evidence.deployment.id,
        findings.c.severity != "info",
        findings.c.change_at < window.until,
        IS_OPEN | (findings.c.resolved_at > window.since),
        limit=MAX_INCIDENTS + 1,
    )
    if len(found) > MAX_INCIDENTS:
        report.lacks(
            "Earlier incidents", f"Only the last {MAX_INCIDENTS} are here. Give `--until`."
        )
    for finding in found[-MAX_INCIDENTS:]:
        ended = finding.resolved_at or evidence.deployment.newest_ts or 0
        since = max(finding.change_at, window.since)
        incident = IncidentCost(
            id=finding.id,
            verdict=finding.verdict,
            severity=finding.severity,
            state=finding.state,
            since=since,
            until=max(since, min(ended, window.until)),
            replicas=len(finding.replicas),
        )
        if finding.verdict == "speculation_off":
            lost_s = _without_drafts(incident, evidence, report)
        else:
            lost_s = _with_worse_drafts(incident, evidence, finding, whole)
        if lost_s:
            incident.gpu_hours_lost = lost_s.value / HOUR * gpus
            incident.gpu_hours_lost_interval = lost_s.low / HOUR * gpus, lost_s.high / HOUR * gpus
            incident.dollars_lost = None if price is None else lost_s.value / HOUR * price
        report.incidents.append(incident)


def _with_worse_drafts(
    incident: IncidentCost, evidence: ReportEvidence, finding: Finding, whole: Timing
) -> Estimate | None:
    """The steps that it hit, times the share of them that a healthy draft would have spared."""
    change = finding.length_change_ratio
    if change is None or change.value >= 0 or finding.tokens_lost_per_s is None:
        incident.why_unknown = "It measured no loss of tokens among served requests."
        return None
    fewest, most = _steps_hit(incident, evidence, finding, -change.value)
    if not most:
        incident.why_unknown = "No verify steps of that time are in the span."
        return None
    incident.steps_lost = round(most * -change.value)
    if not whole.steps:
        incident.why_unknown = "Its requests have no times."
        return None
    step_s = whole.decode_replica_s / whole.engine_steps
    lost = most * -change.value, fewest * max(0, -change.high), most * -change.low
    return Estimate(*(steps * step_s for steps in lost))


def _steps_hit(
    incident: IncidentCost, evidence: ReportEvidence, finding: Finding, loss: float
) -> Sequence[float]:
    """Two counts, the smaller first, since each tends to miss some.

    The finding's own rate leaves out requests that the baseline does not know. Its replicas' share
    of the steps is known only by the hour, and so is too small for pods that are new.
    """

    def sums(window: PeriodRange, facet: str, column: str) -> dict[str, float]:
        return sum_acceptance(evidence.db, evidence.deployment, window, facet, column)

    window = evidence.window.part(incident.since, incident.until)
    steps = sum(sums(window, "workload", "steps").values())
    by_replica = sums(window.part(window.since, window.until, HOUR), "replica", "steps")
    if not steps or not any(by_replica.values()):
        return 0, 0
    ours = sum_of_replicas(by_replica, finding.replicas)
    lasted_s = incident.until - incident.since
    k = evidence.drafted / (evidence.service.verify_steps() or steps)
    length = length_at(finding.expected_alpha or 0, min(MAX_K, round(k)))
    by_rate = (finding.tokens_lost_per_s or 0) * lasted_s / length / loss
    share = ours / sum(by_replica.values()) * (finding.traffic_share or 1)
    by_share = share * steps * lasted_s / (window.until - window.since)
    return sorted((min(by_rate, steps, ours or steps), by_share))


def _without_drafts(
    incident: IncidentCost, evidence: ReportEvidence, report: DeploymentReport
) -> Estimate | None:
    """The busy time of the steps that had no draft, less what the span's speed-up makes of it."""
    if report.speedup is None or report.speedup_interval is None:
        incident.why_unknown = "It needs the speed-up."
        return None
    window = evidence.window.part(incident.since, incident.until)
    timings = total_of(service_by_step(evidence.db, evidence.deployment, window)).timings
    plain_s = sum(t.replica_s * (1 - t.steps / t.engine_steps) for t in buckets_of(timings))
    return Estimate(*(plain_s * (1 - 1 / by) for by in (report.speedup, *report.speedup_interval)))
