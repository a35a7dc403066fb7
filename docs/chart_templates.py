"""Turn what `specwatch generate` writes into text with slots, which the Helm chart fills.

The generators run on settings whose values are slots, so the rules are written only once. A slot
is a name and the steps that make its value fit where it stands, as in `«selector after json»`.
serving/chart/templates/_fill.tpl lists the steps.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import PurePath

from msgspec.structs import force_setattr

from specwatch.alerts import budgets, operator, rule_files, slo_counts
from specwatch.alerts.rule import RecordingRule
from specwatch.alerts.rule_files import RuleFile
from specwatch.dashboards import files as dashboard_files
from specwatch.promql import Scope
from specwatch.settings.alerting import Receiver
from specwatch.settings.model import Settings
from specwatch.settings.slos import (
    ACCEPTANCE_LENGTH,
    AVAILABILITY,
    LATENCY_INDICATORS,
    TimeObjective,
)

INDICATORS = (AVAILABILITY, *LATENCY_INDICATORS, ACCEPTANCE_LENGTH)
_RECEIVERS = ("page", "ticket", "watchdog")
_LABELS = "LABELS"
"""The one key of `alerting.labels`, which stands for them all."""
_SELECTORS = "(?:selector|scrape_selector|label_matchers)"


def _text(name: str) -> str:
    """What becomes of the quote and the percent sign shows how the generator escaped the text."""
    return f'«{name}"%»'


@dataclass(frozen=True)
class _Number:
    """It allows only such arithmetic as the chart can repeat."""

    steps: str

    def __add__(self, other: int) -> "_Number":
        return _Number(f"{self.steps} +{other:d}")

    def __rmul__(self, other: int) -> "_Number":
        return _Number(f"{self.steps} *{other:d}")

    __mul__ = __rmul__

    def __format__(self, spec: str) -> str:
        return f"«{self.steps} %{'.6g' if spec == 'g' else spec or '.10g'}»"


def alerts() -> str:
    """The chart adds `alerting.labels` to these rules, as to all."""
    settings = _settings()
    wait = TimeObjective(threshold_s=1)
    force_setattr(wait, "threshold_s", _Number("queue_limit_s"))
    force_setattr(settings.slos, "queue_wait", (wait,))
    [group] = rule_files.alerting_rules(settings)["groups"]
    return _slotted([_unlabelled(rule) for rule in group["rules"]])


def groups() -> str:
    """Every group but for its alerts. The objectives' rules go where the rule `objectives` is."""
    recording = rule_files.recording_rules(_settings())["groups"]
    [alerting] = rule_files.alerting_rules(Settings())["groups"]
    for group in recording:
        group["rules"] = [_unlabelled(rule) for rule in group["rules"]]
    shared = len(list(budgets.shared_rules(Scope(Settings()))))
    recording[0]["rules"].insert(-shared, {"record": "objectives"})
    return _slotted({"recording": recording, "alerting": alerting | {"rules": []}})


def objectives() -> dict[str, str]:
    """The rules of one objective, by its kind, and those for a deployment that it names."""
    at = Scope(_settings())
    terms = slo_counts.Terms(*map(_text, slo_counts.Terms._fields))
    variants: dict[str, list[RecordingRule]] = {
        f"{indicator}{suffix}": list(slo_counts.objective_rules(at, indicator, is_narrowed, terms))
        for indicator in INDICATORS
        for suffix, is_narrowed in (("", False), ("-narrowed", True))
    }
    variants["deployment"] = [slo_counts.named_deployment(_text("name"), _text("named"))]
    return {
        name: _slotted([_unlabelled(rule_files._recording(at, rule)) for rule in rules])
        for name, rules in variants.items()
    }


def routes() -> str:
    """An AlertmanagerConfig's spec, and what each setting of a receiver adds to that receiver."""
    additions = {
        f"specwatch-{to}": {key: _integration(to, key) for key in Receiver.__struct_fields__}
        for to in _RECEIVERS
    }
    spec = operator.alertmanager_config(_settings(label=""))["spec"]
    text = _compact({"spec": spec, "additions": additions})
    matcher = _compact({"name": _LABELS, "matchType": "=", "value": ""})
    for stand_in, slot in ((matcher, "route_matchers"), (f'"{_LABELS}"', "label_names")):
        text = text.replace(f",{stand_in}", f"«{slot} after»").replace(stand_in, f"«{slot}»")
    return _with_steps(text)


def dashboards() -> dict[str, str]:
    """By uid. What differs once `deployment` is set stands there both ways."""
    named = dashboard_files.files(_settings())
    settings = _settings()
    force_setattr(settings, "deployment", None)
    return {
        PurePath(path).stem: _either(_slotted(json.loads(named[path])), _slotted(json.loads(text)))
        for path, text in dashboard_files.files(settings).items()
    }


def _settings(label: str = _text("label_matchers")) -> Settings:
    """The checks of the settings would refuse a slot, so each is put in afterwards."""
    settings = Settings()
    alerting, scrape = settings.alerting, settings.scrape
    for section, key, slot in (
        (settings, "namespace", _text("namespace")),
        (settings, "deployment", _text("deployment")),
        (alerting, "selector", _text("selector")),
        (alerting, "labels", {_LABELS: label}),
        (alerting, "monitor_url", "http://" + _text("monitor_url")),
        (alerting, "grafana_url", "http://" + _text("grafana_url")),
        (alerting, "restart_minutes", _Number("restart_minutes")),
        (alerting, "min_bad_requests", _Number("min_bad_requests")),
        (alerting.severities, "page", _text("page")),
        (alerting.severities, "ticket", _text("ticket")),
        (scrape, "selector", _text("scrape_selector")),
        (scrape, "deployment_label", _text("deployment_label")),
        (scrape, "replica_label", _text("replica_label")),
        (settings.slos, "period_days", _Number("period_days")),
        (settings.store, "minutes_days", _Number("minutes_days")),
        (settings.store, "hours_days", _Number("hours_days")),
        *((settings.slos, indicator, ()) for indicator in INDICATORS),
    ):
        force_setattr(section, key, slot)
    return settings


def _integration(to: str, key: str) -> RuleFile:
    settings = Settings()
    force_setattr(getattr(settings.alerting, to), key, _text(f"{to}_{key}"))
    receivers = operator.alertmanager_config(settings)["spec"]["receivers"]
    [receiver] = (each for each in receivers if each["name"] == f"specwatch-{to}")
    return {kind: configs[0] for kind, configs in receiver.items() if kind != "name"}


def _either(named: str, unnamed: str) -> str:
    """Two texts as one. They have the same keys, so they are compared value by value."""
    pairs = zip(named.split('":'), unnamed.split('":'), strict=True)
    return '":'.join(a if a == b else "".join(_differences(a, b)) for a, b in pairs)


def _differences(named: str, unnamed: str) -> Iterator[str]:
    a, b = (re.findall(r"«[^»]*»|\w+|.", text) for text in (named, unnamed))
    for change, i, i_end, j, j_end in SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        first, second = "".join(a[i:i_end]), "".join(b[j:j_end])
        yield first if change == "equal" else f"«if is_named»{first}«else»{second}«end»"


def _unlabelled(rule: RuleFile) -> RuleFile:
    del rule["labels"][_LABELS]
    return rule


def _compact(document: object) -> str:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def _slotted(document: object) -> str:
    text = _compact(document).replace("http://«", "«")
    # The label's matcher stands for all the matchers, which are one level of quotes further out.
    text = re.sub(rf'{_LABELS}=(\\*)"«(\w+)\\*"(%+)»\1"', r'«\2\1"\3»', text)
    text = re.sub(rf", «({_SELECTORS})", r"«\1 after", text)
    text = re.sub(rf"\{{«({_SELECTORS})(?! after)([^»]*»)\}}", r"«\1 braced\2", text)
    return _with_steps(text)


def _with_steps(text: str) -> str:
    def steps(slot: re.Match[str]) -> str:
        name, backslashes, percents = slot.groups()
        quotings = len(backslashes).bit_length()  # 1, 3, 7...
        return f"«{name}{' printf' * (len(percents) - 1)}{' json' * quotings}»"

    if _LABELS in text:
        raise ValueError("`alerting.labels` is used in a way for which the chart has no slot")
    return re.sub(r'«([\w ]+)(\\*)"(%+)»', steps, text)
