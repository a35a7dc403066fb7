"""Put a report together."""

import sqlalchemy as sa

from specwatch.monitor.audit.messages import SpanQuestion
from specwatch.monitor.audit.scope import deployments_named
from specwatch.monitor.report.decision import decision
from specwatch.monitor.report.evidence import ReportEvidence
from specwatch.monitor.report.guidance import add_guidance
from specwatch.monitor.report.incidents import add_incidents
from specwatch.monitor.report.messages import DeploymentReport, SavingsReport
from specwatch.monitor.report.reading import has_table, window_of
from specwatch.monitor.report.savings import buckets_of, saving_of
from specwatch.monitor.report.sources import stray_settings
from specwatch.monitor.report.worth import add_worth
from specwatch.monitor.slo_rows import budgets
from specwatch.monitor.store.deployments import list_deployments
from specwatch.monitor.store.schema import runs
from specwatch.monitor.wording import counted
from specwatch.settings.model import Settings
from specwatch.settings.payoff import PayoffSettings


def report(db: sa.Connection, scope: SpanQuestion, settings: Settings) -> SavingsReport:
    stray = list(stray_settings(settings, [each.name for each in list_deployments(db)]))
    reports = []
    for deployment in deployments_named(db, scope.deployment):
        one, speculated = DeploymentReport(deployment=deployment.name), False
        if window := window_of(db, deployment, scope):
            payoff = settings.payoff.get(deployment.name, PayoffSettings())
            evidence = ReportEvidence(db, deployment, window, payoff)
            _fill(one, evidence, settings)
            speculated = evidence.has_drafts
        if not speculated and one.requests:
            one.lacks(
                "Everything about speculation",
                "No record has a draft. If the engine does speculate, `specwatch inspect` on its "
                "/metrics tells what it reports.",
            )
        elif not speculated:
            one.lacks("Everything", "No request lies in this span. Give a wider `--since`.")
        if deployment.name not in settings.payoff:  # one of those may have been meant for it
            one.missing += [each for each in stray if each.startswith("`payoff`")]
        one.decision = decision(one, speculated=speculated)
        reports.append(one)
    return SavingsReport(reports, stray)


def _fill(report: DeploymentReport, evidence: ReportEvidence, settings: Settings) -> None:
    report.since, report.until, _ = evidence.window
    report.requests = evidence.requests
    report.acceptance_length = evidence.service.acceptance_length()
    saving = saving_of(buckets_of(evidence.speculating()), evidence.curve)
    if evidence.has_drafts:
        add_worth(report, evidence, saving)
        add_guidance(report, evidence)
    add_incidents(report, evidence, saving.all)
    report.slos = budgets(settings.slos, report.deployment, evidence.service)
    for slo in report.slos:
        if slo.gap and report.requests:
            report.lacks(f"The SLO {slo.name}", slo.gap)
    if lost := _lost_records(evidence):
        report.notes.append(
            f"Collectors have lost {counted(lost, 'record')} in or after this span. What those "
            "requests saved or missed is in no figure."
        )


def _lost_records(evidence: ReportEvidence) -> int:
    """A loss is known when its collector says so, which may be long after."""
    if not has_table(evidence.db, runs):
        return 0
    query = sa.select(sa.func.sum(runs.c.lost)).filter_by(deployment_id=evidence.deployment.id)
    return int(evidence.db.scalar(query.where(runs.c.lost_at >= evidence.window.since)) or 0)
