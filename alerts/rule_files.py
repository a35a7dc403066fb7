"""Put the rules together as Prometheus reads them."""

import difflib
import inspect
from typing import Any

from specwatch.alerts import (
    blindness,
    budgets,
    drift,
    engines,
    fallback,
    payoff,
    presence,
    scaling,
    slos,
)
from specwatch.alerts.rule import Alert, Recording, literal
from specwatch.errors import BadInput
from specwatch.promql import Scope, one_of
from specwatch.settings.model import Settings

Document = dict[str, Any]
_PAGE_HOLD = "1h"


def all_alerts(settings: Settings) -> list[Alert]:
    """In the order of evaluation: of two that start together, the earlier explains the later."""
    at = Scope(settings)
    return [
        blindness.WATCHDOG,
        *drift.alerts(at),
        *engines.alerts(at),
        *slos.alerts(at),
        payoff.losing(at),
        *fallback.tickets(at),
        *blindness.pages(at),
        *blindness.tickets(at),
        scaling.signal_missing(at),
    ]


def enabled_alerts(settings: Settings) -> list[Alert]:
    known = [alert.name for alert in all_alerts(Settings())]
    for name in settings.alerting.disabled:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise BadInput(f"`alerting.disabled`: no alert {name!r}; did you mean `{nearest}`?")
    return [alert for alert in all_alerts(settings) if alert.name not in settings.alerting.disabled]


def recording_rules(settings: Settings) -> Document:
    at = Scope(settings)
    frequent = [*presence.recordings(at), *budgets.recordings(at)]
    whole_period = [budgets.budget_left(at)]
    return {
        "groups": [
            {"name": name, "interval": interval, "rules": [_recording(at, rule) for rule in rules]}
            for name, interval, rules in (
                ("specwatch-recording", budgets.INTERVAL, frequent),
                ("specwatch-budgets", "2m", whole_period),
                ("specwatch-scaling", scaling.INTERVAL, list(scaling.recordings(at))),
            )
        ]
    }


def alerting_rules(settings: Settings) -> Document:
    alerts = enabled_alerts(settings)
    rules = [_alerting(alert, alerts, settings) for alert in alerts]
    return {"groups": [{"name": "specwatch-alerts", "interval": budgets.INTERVAL, "rules": rules}]}


def _recording(at: Scope, recording: Recording) -> Document:
    rule: Document = {"record": recording.series.name, "expr": _tidy(recording.expr)}
    if labels := recording.labels | at.settings.alerting.labels:
        rule["labels"] = labels
    return rule


def _alerting(alert: Alert, alerts: list[Alert], settings: Settings) -> Document:
    monitor = Scope(settings).monitor_url
    runbook = settings.alerting.runbook_url or f"{monitor}/runbooks/{{alert}}"
    labels = {"kind": alert.kind} | ({"severity": alert.severity} if alert.severity else {})
    annotations = {
        "summary": alert.summary,
        "description": alert.description,
        "runbook_url": literal(runbook.replace("{alert}", alert.name)),
    }
    if alert.kind == "drift":
        annotations["finding_url"] = literal(monitor) + "/findings/{{ $labels.id | urlquery }}"
    rule = {
        "alert": alert.name,
        "expr": _held_back(Scope(settings), alert, alerts),
        "for": alert.wait,
        "keep_firing_for": alert.keep,
        "labels": labels | {name: literal(text) for name, text in settings.alerting.labels.items()},
        "annotations": annotations,
    }
    return {key: value for key, value in rule.items() if value}


def _held_back(at: Scope, alert: Alert, alerts: list[Alert]) -> str:
    """The alert's expression, less the cases that another alert has already told of.

    Alertmanager's inhibition cannot do this: it ends with the cause, and then sends every symptom
    that still lingers. An alert that fires already is never held, or it would seem resolved.
    """
    expr = _tidy(alert.expr)
    if not (alert.starts_if or alert.explained_by):
        return expr
    itself = at.firing(one_of("alertname", [alert.name]))
    clauses = [_bracketed(expr)]
    if alert.starts_if:
        clauses.append("and on (deployment) " + _bracketed(f"{alert.starts_if}\nor {itself}"))
    causes: dict[str, list[str]] = {}
    for cause in alerts:
        if cause.name in alert.explained_by:
            shared = "deployment" if alert.per_deployment and cause.per_deployment else ""
            causes.setdefault(shared, []).append(cause.name)
    for shared, names in causes.items():
        told = f"{_told(at, alert, names)}\nunless on ({shared}) {itself}"
        clauses.append(f"unless on ({shared}) {_bracketed(told)}")
    return "\n".join(clauses)


def _told(at: Scope, alert: Alert, causes: list[str]) -> str:
    names = one_of("alertname", causes)
    if alert.severity == "page":
        # Only while someone is still at work on it: an old page must not hide a new outage.
        paging = at.firing(names, 'severity="page"')
        return f"present_over_time({paging}[5m])\nunless {paging} offset {_PAGE_HOLD}"
    told = at.firing(names, 'severity!="info"')
    return f"present_over_time({told}[{alert.aftermath}])" if alert.aftermath else told


def _bracketed(expr: str) -> str:
    return "(\n  " + expr.replace("\n", "\n  ") + "\n)"


def _tidy(expr: str) -> str:
    return inspect.cleandoc(expr).strip() if expr.startswith("\n") else expr
