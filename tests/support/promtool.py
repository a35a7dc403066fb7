"""`promtool test rules` on the generated rules, for many scenarios at once.

A run pays for each step, and a step for ten small fleets costs about twice as much as for one. So
scenarios share a run, each in namespaces of its own, which also shows that no namespace affects
another. A scenario that is long, or has settings of its own, should take long steps.
"""

import json
import os
import re
import subprocess
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

from specwatch.alerts.rule_files import alerting_rules, recording_rules
from specwatch.settings.model import Settings
from tests.support.rule_scenarios import braced

_LENGTHS_MINUTES = (10, 20, 50)


@dataclass
class Scenario:
    fleets: list
    firing: dict
    """Each minute's alerts but the watchdog, less `Specwatch`: `NAME` or `NAMESPACE/NAME`."""
    says: str | None
    """How the first of them describes itself, up to the part that never varies."""
    labels: dict
    """Those of its labels that the rule and the first fleet do not give."""
    values: dict
    """Expressions of one series, and their values at the last minute."""
    settings: Settings
    step: str
    alone: bool

    @property
    def company(self):
        """Those with the same can share a run, which lasts as long as its longest scenario."""
        is_plain = self.settings == Settings() and not (self.alone or self.values)
        length = bisect_left(_LENGTHS_MINUTES, max(self.firing)) if self.step == "1m" else None
        return (self.step, length) if is_plain else None


def failures(promtool, folder, scenarios):
    """What promtool holds against each of these, which have the same `company`."""
    settings, step = scenarios[0].settings, scenarios[0].step
    prefixes = [f"case{n}_" if each.company else "" for n, each in enumerate(scenarios)]
    groups = recording_rules(settings)["groups"] + alerting_rules(settings)["groups"]
    alerts = groups[-1]["rules"]
    case = {"interval": "1m", "input_series": [], "promql_expr_test": [], "alert_rule_test": []}
    for scenario, prefix in zip(scenarios, prefixes, strict=True):
        for fleet in scenario.fleets:
            case["input_series"] += fleet.input_series(max(scenario.firing), prefix)
        case["promql_expr_test"] += _expressions(scenario, prefix)
        if scenario.says is not None:
            case["alert_rule_test"].append(_wording(scenario, prefix, alerts))
    for rule in alerts:
        if not rule["alert"].startswith("Copy"):
            del rule["annotations"]  # filled in at every step, but compared only on the copies
    test = {
        "rule_files": ["rules.yml"],
        "evaluation_interval": step,
        "group_eval_order": [group["name"] for group in groups],
        "tests": [case],
    }
    (folder / "rules.yml").write_text(json.dumps({"groups": groups}))
    (folder / "test.yml").write_text(json.dumps(test))
    done = subprocess.run(
        [promtool, "test", "rules", "test.yml"],
        cwd=folder,
        capture_output=True,
        text=True,
        env=os.environ | {"GOGC": "400", "GOMAXPROCS": "1"},
    )
    output = done.stdout + done.stderr or f"promtool ended with {done.returncode}"
    return _blame(output, prefixes) if done.returncode else [""] * len(scenarios)


def _blame(output, prefixes):
    """Output that is about no one scenario, such as a rule's error, fails them all."""
    _, *parts = re.split(r"(?m)^(?=\s*(?:expr|alertname|rule): )", output)
    own = ["".join(part for part in parts if prefix in part) for prefix in prefixes]
    is_told_apart = parts and all(any(prefix in part for prefix in prefixes) for part in parts)
    return own if is_told_apart else [output] * len(prefixes)


def _place(scenario, prefix, name):
    namespace, slash, alert = name.rpartition("/")
    return prefix + (namespace if slash else scenario.fleets[0].namespace), f"Specwatch{alert}"


def _expressions(scenario, prefix):
    """An alert without a namespace counts against every scenario."""
    ours = f'ALERTS{{alertstate="firing", alertname=~"Specwatch.+", namespace=~"|{prefix}.*"}}'
    for minute, names in scenario.firing.items():
        counts = Counter(_place(scenario, prefix, name) for name in names)
        counts[scenario.settings.namespace or "", "SpecwatchWatchdog"] = 1
        yield {
            "expr": f"count by (namespace, alertname) ({ours})",
            "eval_time": f"{minute}m",
            "exp_samples": [
                {"labels": braced(_given({"namespace": where, "alertname": alert})), "value": count}
                for (where, alert), count in counts.items()
            ],
        }
    for expr, value in scenario.values.items():
        yield {
            "expr": f"sum({expr})",
            "eval_time": f"{max(scenario.firing)}m",
            "exp_samples": [{"labels": "{}", "value": value}],
        }


def _wording(scenario, prefix, alerts):
    """promtool compares all alerts of a name, so this adds a copy of the rule for one namespace."""
    minute, (name, *_) = next(each for each in scenario.firing.items() if each[1])
    namespace, alert = _place(scenario, prefix, name)
    rule = next(rule for rule in alerts if rule["alert"] == alert)
    here = f'label_replace(vector(1), "namespace", "{namespace}", "", "")'
    alerts.append(
        rule | {"alert": f"Copy{prefix}", "expr": f"({rule['expr']}) and on (namespace) {here}"}
    )
    deployment = scenario.fleets[0].deployment
    labels = {"namespace": namespace, "deployment": deployment} | rule["labels"] | scenario.labels

    def filled(template):
        return re.sub(r"{{ \$labels\.(\w+)( \| urlquery)? }}", lambda m: labels[m[1]], template)

    fixed_end = rule["annotations"]["description"].rpartition("}}")[2]
    annotations = rule["annotations"] | {"description": scenario.says + fixed_end}
    expected = {
        "exp_labels": _given(labels),
        "exp_annotations": {key: filled(text) for key, text in annotations.items()},
    }
    return {"alertname": f"Copy{prefix}", "eval_time": f"{minute}m", "exp_alerts": [expected]}


def _given(labels):
    return {name: value for name, value in labels.items() if value}
