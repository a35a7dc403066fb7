"""Alertmanager's side: who is told, how alerts are grouped, and what a message looks like."""

from specwatch.alerts.muting import inhibitions
from specwatch.alerts.rule_files import RuleFile, all_alerts
from specwatch.promql import one_of
from specwatch.settings.alerting import AlertingSettings, Receiver
from specwatch.settings.model import Settings

_SLACK_SAFE = '| reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;"'
_SLACK_TEXT = (
    "{{ range .Alerts }}"
    "{{ if gt (len $.Alerts) 1 }}[{{ .Status }}] {{ .Annotations.summary SAFE }}\n{{ end }}"
    '{{ if eq .Status "firing" }}{{ .Annotations.description SAFE }}\n{{ end }}'
    '{{ .StartsAt.UTC.Format "Fired 2 Jan 15:04 UTC" }}'
    "{{ with .Annotations.finding_url }} · <{{ . }}|Finding>{{ end }}"
    "{{ with .Annotations.dashboard_url }} · <{{ . }}|Dashboard>{{ end }}"
    "{{ with .Annotations.runbook_url }} · <{{ . }}|Runbook>{{ end }}\n"
    "{{ end }}"
).replace("SAFE", _SLACK_SAFE)
_HEADLINE = (
    "{{ with .CommonLabels.namespace }}[{{ . SAFE }}] {{ end }}"
    "{{ (index .Alerts 0).Annotations.summary SAFE }}"
    "{{ if gt (len .Alerts) 1 }} ({{ len .Alerts }} alerts){{ end }}"
)


def whole_file(settings: Settings) -> RuleFile:
    return _document(settings, _route(settings.alerting))


def fragment(settings: Settings) -> RuleFile:
    """A child route, receivers and inhibitions, to add to a file that has other teams' too."""
    route = {"matchers": _ours(settings.alerting)} | _route(settings.alerting)
    return _document(settings, {"receiver": "specwatch-nobody", "routes": [route]})


def _document(settings: Settings, route: RuleFile) -> RuleFile:
    alerting = settings.alerting
    return {
        "route": route,
        "inhibit_rules": inhibitions(all_alerts(settings), alerting),
        "receivers": [
            _receiver("specwatch-page", alerting.page, urgency="critical"),
            _receiver("specwatch-ticket", alerting.ticket),
            _receiver("specwatch-watchdog", alerting.watchdog, send_resolved=False),
            {"name": "specwatch-nobody"},
        ],
    }


def _ours(alerting: AlertingSettings) -> list[str]:
    labels = (one_of(name, [value]) for name, value in alerting.labels.items())
    return ['alertname=~"Specwatch.+"', *labels]


def _route(alerting: AlertingSettings) -> RuleFile:
    # One broken network blinds every deployment at once, and that is one message to a namespace.
    group = ["alertname", "namespace", *alerting.labels]
    blind = {"matchers": ['kind="blind"'], "group_by": group}
    return {
        "receiver": "specwatch-ticket",
        "group_by": [*group, "deployment", "id"],
        "group_wait": "30s",
        "group_interval": "5m",
        "repeat_interval": "24h",
        "routes": [
            {
                "matchers": ['kind="watchdog"'],
                "receiver": "specwatch-watchdog",
                "group_interval": "1m",
                "repeat_interval": "1m",
            },
            {"matchers": ['severity="info"'], "receiver": "specwatch-nobody"},
            {
                "matchers": [one_of("severity", [alerting.severities.page])],
                "receiver": "specwatch-page",
                "repeat_interval": "4h",
                "routes": [blind],
            },
            blind,
        ],
    }


def _receiver(
    name: str, to: Receiver, *, urgency: str = "warning", send_resolved: bool = True
) -> RuleFile:
    integrations = {
        "webhook_configs": _webhook(to),
        "slack_configs": _slack(to),
        "pagerduty_configs": _pagerduty(to, urgency),
    }
    return {"name": name} | {
        key: [config | {"send_resolved": send_resolved}]
        for key, config in integrations.items()
        if config
    }


def _webhook(to: Receiver) -> RuleFile:
    token = to.webhook_token_file
    config = {
        "url": to.webhook_url,
        "url_file": to.webhook_url_file,
        "http_config": token and {"authorization": {"credentials_file": token}},
    }
    return {key: value for key, value in config.items() if value}


def _slack(to: Receiver) -> RuleFile | None:
    if not to.slack_url_file:
        return None
    title = "[{{ .Status | toUpper }}] " + _HEADLINE.replace("SAFE", _SLACK_SAFE)
    return {
        "api_url_file": to.slack_url_file,
        "title": title,
        "fallback": title,
        "title_link": "{{ or .CommonAnnotations.finding_url .CommonAnnotations.runbook_url }}",
        "text": _SLACK_TEXT,
        "mrkdwn_in": ["pretext"],  # which is empty: a name's `*` and `_` stay as they are
    }


def _pagerduty(to: Receiver, urgency: str) -> RuleFile | None:
    if not to.pagerduty_key_file:
        return None
    return {
        "routing_key_file": to.pagerduty_key_file,
        "description": _HEADLINE.replace("SAFE ", ""),
        "severity": urgency,
        "class": "{{ .CommonLabels.alertname }}",
        "component": "{{ .CommonLabels.deployment }}",
        "client": "Specwatch",
        "client_url": "{{ or .CommonAnnotations.finding_url .CommonAnnotations.runbook_url }}",
        "links": [{"href": "{{ .CommonAnnotations.runbook_url }}", "text": "Runbook"}],
        "details": {
            "firing": "{{ range .Alerts.Firing }}{{ .Annotations.summary }}. "
            "{{ .Annotations.description }} {{ .Annotations.dashboard_url }}\n{{ end }}",
            "resolved": "{{ range .Alerts.Resolved }}{{ .Annotations.summary }}\n{{ end }}",
        },
    }
