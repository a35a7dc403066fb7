"""The routes, inhibitions and receivers as an AlertmanagerConfig of the Prometheus Operator.

The Operator confines it to the alerts of its own namespace, and takes secrets only from Secrets.
"""

import json
import re
from typing import Any

from specwatch.alerts import routing
from specwatch.alerts.rule_files import RuleFile
from specwatch.settings.model import Settings

SECRET = "specwatch-receivers"
_MATCHER = re.compile(r'(\w+)(=~|!~|!=|=)(".*")', re.DOTALL)
_MATCHERS = {
    "matchers": "matchers",
    "source_matchers": "sourceMatch",
    "target_matchers": "targetMatch",
}
_SECRETS = {
    "url_file": ("urlSecret", "webhook-url"),
    "credentials_file": ("credentials", "webhook-token"),
    "api_url_file": ("apiURL", "slack-url"),
    "routing_key_file": ("routingKey", "pagerduty-key"),
}
"""For each file that Alertmanager would read: the Operator's field, and the end of the key."""


def alertmanager_config(settings: Settings) -> RuleFile:
    plain = routing.fragment(settings)
    namespace = {"namespace": settings.namespace} if settings.namespace else {}
    return {
        "apiVersion": "monitoring.coreos.com/v1alpha1",
        "kind": "AlertmanagerConfig",
        "metadata": {"name": "specwatch"} | namespace,
        "spec": {
            "route": _converted(plain["route"]["routes"][0]),
            "inhibitRules": _converted(plain["inhibit_rules"]),
            "receivers": [
                _converted(receiver, receiver["name"].removeprefix("specwatch-"))
                for receiver in plain["receivers"]
            ],
        },
    }


def _converted(value: Any, receiver: str = "") -> Any:
    if isinstance(value, list):
        return [_converted(item, receiver) for item in value]
    if isinstance(value, dict):
        return dict(_field(name, item, receiver) for name, item in value.items())
    return value


def _field(name: str, value: Any, receiver: str) -> tuple[str, Any]:
    if name in _MATCHERS:
        return _MATCHERS[name], [_matcher(text) for text in value]
    if name in _SECRETS:
        field, key = _SECRETS[name]
        return field, {"name": SECRET, "key": f"{receiver}-{key}"}
    if name == "details":
        return name, [{"key": key, "value": text} for key, text in value.items()]
    if name == "links":
        return "pagerDutyLinkConfigs", [{"href": to["href"], "alt": to["text"]} for to in value]
    first, *rest = name.split("_")
    camel = first + "".join("URL" if word == "url" else word.title() for word in rest)
    return camel, _converted(value, receiver)


def _matcher(text: str) -> RuleFile:
    name, match_type, value = _MATCHER.findall(text)[0]
    return {"name": name, "matchType": match_type, "value": json.loads(value)}
