"""Put the rules together as Prometheus reads them."""

import difflib
import inspect
from typing import Any

from specwatch.alerts import blindness, budgets, drift, engines, polling, presence, scaling, slos
from specwatch.alerts.muting import holds
from specwatch.alerts.rule import Alert, RecordingRule, literal
from specwatch.catalogue.boards import shown_on
from specwatch.errors import BadInput
from specwatch.network import parse_url, without_credentials
from specwatch.promql import PLACE, Scope, one_of
from specwatch.settings.alerting import Severities
from specwatch.settings.model import Settings

RuleFile = dict[str, Any]
_OF_THIS_DEPLOYMENT = (
    "?var-namespace={{ $labels.namespace | urlquery }}"
    "&var-deployment={{ $labels.deployment | urlquery }}"
)


def all_alerts(settings: Settings) -> list[Alert]:
    """In the order of evaluation: of two that start together, the earlier may mute the later."""
    at = Scope(settings)
    return [
        blindness.WATCHDOG,
        *drift.alerts(at),
        *engines.alerts(at),
        *slos.alerts(at),
        *engines.fallback_tickets(at),
        *blindness.pages(at),
        *polling.alerts(at),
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


def recording_rules(settings: Settings) -> RuleFile:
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


def alerting_rules(settings: Settings) -> RuleFile:
    causes = all_alerts(settings)
    rules = [_alerting(alert, causes, settings) for alert in enabled_alerts(settings)]
    return {"groups": [{"name": "specwatch-alerts", "interval": budgets.INTERVAL, "rules": rules}]}


def _recording(at: Scope, recording: RecordingRule) -> RuleFile:
    rule: RuleFile = {"record": recording.series.name, "expr": _tidy(recording.expr)}
    if labels := recording.labels | at.settings.alerting.labels:
        rule["labels"] = labels
    return rule


def _alerting(alert: Alert, alerts: list[Alert], settings: Settings) -> RuleFile:
    alerting = settings.alerting
    labels = {"kind": alert.kind, "severity": _severity(alert, alerting.severities)}
    if alert.kind == "watchdog" and settings.namespace:
        labels["namespace"] = literal(settings.namespace)
    rule = {
        "alert": alert.name,
        "expr": _held_back(Scope(settings), alert, alerts),
        "for": alert.wait,
        "keep_firing_for": alert.keep,
        "labels": labels | {name: literal(text) for name, text in alerting.labels.items()},
        "annotations": {"summary": alert.summary, "description": alert.description}
        | _links(alert, settings),
    }
    return {key: value for key, value in rule.items() if value}


def _severity(alert: Alert, words: Severities) -> str:
    if alert.severity:
        return {"page": words.page, "ticket": words.ticket}.get(alert.severity, alert.severity)
    return (
        f'{{{{ if eq $labels.severity "page" }}}}{words.page}'
        f'{{{{ else if eq $labels.severity "ticket" }}}}{words.ticket}'
        "{{ else }}info{{ end }}"
    )


def _links(alert: Alert, settings: Settings) -> dict[str, str]:
    monitor = Scope(settings).monitor_url
    runbook = settings.alerting.runbook_url or f"{monitor}/runbooks/{{alert}}"
    links = {"runbook_url": literal(runbook.replace("{alert}", alert.name))}
    if alert.kind == "drift":
        links["finding_url"] = literal(monitor) + "/findings/{{ $labels.id | urlquery }}"
    if named := settings.alerting.grafana_url:
        grafana = without_credentials(parse_url(named, "alerting.grafana_url"))
        board = f"{literal(grafana)}/d/{shown_on(alert.name, alert.kind).uid}"
        links["dashboard_url"] = board + (_OF_THIS_DEPLOYMENT if alert.per_deployment else "")
    return links


def _held_back(at: Scope, alert: Alert, alerts: list[Alert]) -> str:
    """An alert that fires already is never held, or it would seem resolved."""
    expr, itself = _tidy(alert.expr), at.firing(one_of("alertname", [alert.name]))
    clauses = []
    if alert.starts_if:
        clauses.append(f"and on ({PLACE}) " + _bracketed(f"{alert.starts_if}\nor {itself}"))
    for shared, cause in holds(at, alert, alerts):
        held = f"{cause}\nunless on ({shared}) {itself}"
        clauses.append(f"unless on ({shared}) {_bracketed(held)}")
    return "\n".join([_bracketed(expr), *clauses]) if clauses else expr


def _bracketed(expr: str) -> str:
    return "(\n  " + expr.replace("\n", "\n  ") + "\n)"


def _tidy(expr: str) -> str:
    return inspect.cleandoc(expr).strip() if expr.startswith("\n") else expr
