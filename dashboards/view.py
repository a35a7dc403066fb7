"""What the viewer has picked in a Prometheus dashboard, and the queries that follow from it."""

from dataclasses import dataclass

from grafanalib import core as g

from specwatch.catalogue import collector, monitor, rules
from specwatch.catalogue.labels import BATCH_BUCKETS
from specwatch.catalogue.metric import Histogram, Metric
from specwatch.dashboards.panels import PROMETHEUS, Json
from specwatch.promql import Scope

NEEDS_TAP = "Needs the tap"
NEEDS_SIDECAR = "Needs the tap or the relay"
NEEDS_RULES = "Needs the generated rules"
_NO_BACKTICK = "/^[^`]*$/"
_COOL_TO_HOT = "#5794F2 #4FC3D9 #3FA37A #A5D65C #FADE2A #FFB357 #FF780A #F2495C #CA6BE0"
BATCH_COLOURS = {
    " " * (3 - len(bucket.partition("-")[0].rstrip("+"))) + bucket: colour
    for bucket, colour in zip(BATCH_BUCKETS, _COOL_TO_HOT.split(), strict=True)
}
"""By the names that `in_batch_order` gives."""


def picked(label: str, variable: str | None = None) -> str:
    """In a raw string, quotes and backslashes are text under any of Grafana's feature toggles.

    Only a backtick could end it, so a name that has one is left out of the variable's choices.
    """
    return f"{label}=~`${{{variable or label}:regex}}`"


@dataclass(frozen=True)
class View:
    at: Scope

    def __call__(self, metric: Metric, *matchers: str, suffix: str = "") -> str:
        """The metric's series for the picked deployment and replicas, where it has those labels."""
        chosen = [picked(label) for label in ("deployment", "replica") if label in metric.labels]
        return self.at(f"{metric}{suffix}" if suffix else metric, *chosen, *matchers)

    def rate(self, metric: Metric, *matchers: str, by: str = "", suffix: str = "") -> str:
        series = f"rate({self(metric, *matchers, suffix=suffix)}[$__rate_interval])"
        return f"sum by ({by}) ({series})" if by else f"sum({series})"

    def ratio(self, part: Metric, whole: Metric, by: str = "") -> str:
        return f"{self.rate(part, by=by)} / ({self.rate(whole, by=by)} > 0)"

    def acceptance_length(self, by: str = "") -> str:
        return f"1 + {self.ratio(collector.ACCEPTED_TOKENS, collector.VERIFY_STEPS, by)}"

    def buckets(self, histogram: Histogram, by: str = "le") -> str:
        """Specwatch's histogram or, where there is none, vLLM's own for the whole deployment."""
        own = self.rate(histogram, by=by, suffix="_bucket")
        if histogram not in rules.VLLM_HISTOGRAMS:
            return own
        return (
            f"{own} or on () {self.vllm_rate(f'{rules.VLLM_HISTOGRAMS[histogram]}_bucket', 'le')}"
        )

    def vllm_rate(self, name: str, by: str) -> str:
        settings = self.at.settings
        chosen = (
            "" if settings.deployment else picked(settings.scrape.deployment_label, "deployment")
        )
        return f"sum by ({by}) (rate({self.at(name, chosen)}[$__rate_interval]))"

    @property
    def finding_link(self) -> str:
        """For a table's column of finding ids."""
        return self.at.monitor_url + "/findings/${__value.raw:percentencode}"

    def variables(self, *, several_deployments: bool) -> list[g.Template]:
        watched = self.at("", f'__name__=~"{monitor.BASELINE_PROGRESS}|{collector.ENGINE_UP}"')
        replicas = self.at(collector.IDENTITY, picked("deployment"))
        return [
            g.Template(
                name="datasource", label="Data source", type="datasource", query="prometheus"
            ),
            _label_variable("deployment", watched, several=several_deployments),
            _label_variable("replica", replicas, several=True),
        ]

    def annotations(self) -> list[Json]:
        """Names go in tags, which Grafana shows as plain text."""
        versions = "group by (deployment, target, draft, method, engine_version)"
        identity = self.at(collector.IDENTITY, picked("deployment"))
        rollout = (
            f"{versions} ({identity}) unless {versions} ({identity} offset $__interval)\n"
            f"and on (deployment) last_over_time({identity}[1h] offset $__interval)"
        )
        changes = f"1000 * max by (deployment, id) ({self(monitor.FINDING_CHANGE_TIME)})"
        return [
            _annotation("Rollouts", "blue", rollout, "deployment,target,draft,engine_version"),
            _annotation("Change points", "red", changes, "deployment,id")
            | {"useValueForTime": True},
        ]


def named(expression: str, label: str, unknown: str) -> str:
    """Give series that lack a label a word for the legend."""
    return f'label_replace({expression}, "{label}", "{unknown}", "{label}", "")'


def in_batch_order(expression: str) -> str:
    """Series sort as text, so pad a bucket with spaces: `17-32` then comes after `9-16`."""
    for short in ("[0-9]{1,2}", " [0-9]"):
        expression = f'label_replace({expression}, "batch", " $1", "batch", "({short}(-.*)?)")'
    return expression


def _label_variable(label: str, series: str, *, several: bool) -> g.Template:
    return g.Template(
        name=label,
        label=label.title(),
        dataSource=PROMETHEUS,
        query=f"label_values({series}, {label})",
        regex=_NO_BACKTICK,
        refresh=g.REFRESH_ON_TIME_RANGE_CHANGE,
        multi=several,
        includeAll=several,
        allValue=".*" if several else None,
    )


def _annotation(name: str, colour: str, expr: str, tags: str) -> Json:
    return {
        "name": name,
        "datasource": PROMETHEUS,
        "enable": True,
        "iconColor": colour,
        "target": {"refId": "Anno", "expr": expr},
        "titleFormat": name.removesuffix("s"),
        "tagKeys": tags,
    }
