"""One alert for each verdict of the detector."""

from collections.abc import Iterator

from specwatch.alerts.rule import DEPLOYMENT, THIS_DEPLOYMENT, THIS_FINDING, Alert, lookup
from specwatch.catalogue import monitor, rules
from specwatch.catalogue.metric import Metric
from specwatch.promql import PLACE, Scope, one_of
from specwatch.verdicts import VERDICTS

ACKNOWLEDGED = "SpecwatchFindingAcknowledged"


def _alerts_with(*effects: str) -> tuple[str, ...]:
    return tuple(row.alert for row in VERDICTS.values() if row.effect in effects)


LOST_ACCEPTANCE = _alerts_with("lost_acceptance")
SLOWS_SERVING = _alerts_with("lost_acceptance", "bad_output", "no_drafts")


def alerts(at: Scope) -> Iterator[Alert]:
    for row in reversed(VERDICTS.values()):
        yield Alert(
            name=row.alert,
            kind="drift",
            severity=None,
            expr=at(rules.FINDING_OPEN, f'verdict="{row.name}"'),
            keep=None,  # the detector has its own hysteresis
            hits=f"max by ({PLACE}, id) ({at(monitor.FINDING_REPLICAS)})",
            summary=f"{DEPLOYMENT}: {row.headline[0].lower()}{row.headline[1:]}",
            description=_evidence(at) + row.advice,
        )
    yield Alert(
        name=ACKNOWLEDGED,
        kind="drift",
        severity="info",
        expr=f"{acknowledged(at)}\nand on ({PLACE}, id) {at(rules.FINDING_OPEN)}",
        keep=None,
        summary=f"{DEPLOYMENT}: finding {{{{ $labels.id }}}} is acknowledged",
        description="Its alert is not sent again while it stays open.",
    )


def acknowledged(at: Scope) -> str:
    """While no monitor says, it stays as it was. The series of one that was replaced may be old."""
    said = f"min by ({PLACE}, id) ({at(monitor.FINDING_ACKNOWLEDGED)})"
    before = f"group by ({PLACE}, id) ({at.firing(one_of('alertname', [ACKNOWLEDGED]))})"
    return f"({said} or {before}) == 1"


def _evidence(at: Scope) -> str:
    def about(metric: Metric, *matchers: str) -> str:
        return at(metric, THIS_DEPLOYMENT, THIS_FINDING, *matchers)

    return "".join(
        lookup(expression, text)
        for expression, text in (
            (about(monitor.FINDING_DETAIL, 'changed!=""'), "Changed: {{ .Labels.changed }}. "),
            (
                f"100 * {about(monitor.FINDING_LENGTH_CHANGE)}",
                'Acceptance length: {{ .Value | printf "%+.0f" }}%. ',
            ),
            (
                about(monitor.FINDING_TRAFFIC_SHARE),
                "On {{ .Value | humanizePercentage }} of requests. ",
            ),
            (
                f"floor({about(monitor.FINDING_CHANGE_TIME)})",
                "Since {{ .Value | humanizeTimestamp }}. ",
            ),
            (about(monitor.FINDING_DETAIL, 'replicas!=""'), "On {{ .Labels.replicas }}. "),
        )
    )
