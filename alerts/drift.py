"""One alert for each verdict of the detector."""

from collections.abc import Iterator

from specwatch.alerts.rule import DEPLOYMENT, THIS_DEPLOYMENT, THIS_FINDING, Alert, lookup
from specwatch.catalogue import monitor, rules
from specwatch.catalogue.metric import Metric
from specwatch.finding import Verdict
from specwatch.promql import Scope

ACKNOWLEDGED = "SpecwatchFindingAcknowledged"

_WORDS: dict[Verdict, tuple[str, str]] = {
    "version_skew": (
        "the draft no longer matches the target",
        "Roll the change back, or ship a draft that was trained for this target.",
    ),
    "acceptance_drop": (
        "acceptance fell, and no version changed",
        "Restart one affected replica and see whether it recovers.",
    ),
    "dead_draft": (
        "next to no draft token is accepted",
        "Roll back, or turn speculation off: it only costs time now.",
    ),
    "degenerate_output": (
        "outputs repeat themselves up to their limit",
        "Read one answer from an affected replica, and take it out of service if it loops.",
    ),
    "baseline_outdated": (
        "the baseline no longer describes what is served",
        "If the change was meant, run `specwatch baseline reset`.",
    ),
    "unexplained": (
        "acceptance moved, and the evidence cannot say why",
        "Probes, the tap or the relay can tell skew from a change of traffic.",
    ),
    "traffic_shift": (
        "acceptance moved with the mix of traffic",
        "The draft is as good as it was; there is nothing to do.",
    ),
}


def alert_name(verdict: Verdict) -> str:
    return "Specwatch" + verdict.title().replace("_", "")


LOST_ACCEPTANCE = ("SpecwatchVersionSkew", "SpecwatchAcceptanceDrop", "SpecwatchDeadDraft")
SLOWS_SERVING = (*LOST_ACCEPTANCE, "SpecwatchDegenerateOutput")
IN_DOUBT = ("SpecwatchBaselineOutdated", "SpecwatchUnexplained")


def alerts(at: Scope) -> Iterator[Alert]:
    for verdict, (headline, advice) in _WORDS.items():
        yield Alert(
            name=alert_name(verdict),
            kind="drift",
            severity=None,
            expr=at(rules.FINDING_OPEN, f'verdict="{verdict}"'),
            keep=None,  # the detector has its own hysteresis
            summary=f"{DEPLOYMENT}: {headline}",
            description=_evidence(at) + advice,
        )
    yield Alert(
        name=ACKNOWLEDGED,
        kind="drift",
        severity="info",
        expr=f"""
            group by (deployment, id) (last_over_time({at(monitor.FINDING_ACKNOWLEDGED)}[1d]) == 1)
            and on (deployment, id) {at(rules.FINDING_OPEN)}
            """,
        keep=None,
        summary=f"{DEPLOYMENT}: finding {{{{ $labels.id }}}} is acknowledged",
        description="Its alert is not sent again while it stays open.",
    )


def _evidence(at: Scope) -> str:
    def about(metric: Metric, *matchers: str) -> str:
        return at(metric, THIS_DEPLOYMENT, THIS_FINDING, *matchers)

    return "".join(
        lookup(expression, text)
        for expression, text in (
            (about(monitor.FINDING_DETAIL, 'changed!=""'), "Changed: {{ .Labels.changed }}. "),
            (
                f"100 * {about(monitor.FINDING_LENGTH_CHANGE)}",
                'Acceptance length: {{ .Value | printf "%+.0f" }}% on like traffic. ',
            ),
            (
                f"floor({about(monitor.FINDING_CHANGE_TIME)})",
                "Since {{ .Value | humanizeTimestamp }}. ",
            ),
            (about(monitor.FINDING_DETAIL, 'replicas!=""'), "On {{ .Labels.replicas }}. "),
        )
    )
