"""What the viewer has picked in a Prometheus dashboard, and the queries that follow from it.

Grafana keeps whatever a link puts in a variable, be it All or several values, even where the
variable takes one. So each takes any, and no query mixes the measures of two deployments.
"""

from collections.abc import Callable
from dataclasses import dataclass

from grafanalib import core as g

from specwatch.catalogue import collector, monitor, rules, slos
from specwatch.catalogue.labels import BATCH_BUCKETS
from specwatch.catalogue.metric import BUILD_INFO, Metric
from specwatch.dashboards.panels import PROMETHEUS, GrafanaJson
from specwatch.promql import PLACE, Scope

NEEDS_TAP = "Needs the tap"
NEEDS_SIDECAR = "Needs the tap or the relay"
NEEDS_RULES = "Needs the generated rules"
WHERE = "{{namespace}} {{deployment}}"
"""For a legend on a dashboard whose rows do not name the deployment."""
_COOL_TO_HOT = "#5794F2 #4FC3D9 #3FA37A #A5D65C #FADE2A #FFB357 #FF780A #F2495C #CA6BE0"
BATCH_COLOURS = dict(zip(BATCH_BUCKETS, _COOL_TO_HOT.split(), strict=True))

_IN_VLLM: dict[Metric, str] = {
    **dict(rules.VLLM_HISTOGRAMS.items()),
    collector.REQUESTS_RUNNING: rules.VLLM_RUNNING,
    collector.KV_CACHE_USED: "vllm:kv_cache_usage_perc",
    collector.PREEMPTIONS: "vllm:num_preemptions_total",
    collector.PREFIX_CACHE_QUERIED: "vllm:prefix_cache_queries_total",
    collector.PREFIX_CACHE_HIT: "vllm:prefix_cache_hits_total",
}
_TARGET = "job, instance"
_WAITING_BY_REASON = "vllm:num_requests_waiting_by_reason"

Select = Callable[..., str]
"""Gives the selector of a metric, which may have a `suffix`."""
Query = Callable[[Select], str]


def picked(label: str, variable: str | None = None) -> str:
    """In a raw string, quotes and backslashes are text under any of Grafana's feature toggles.

    Only a backtick could end it, so a name that has one is left out of the variable's choices.
    """
    return f"{label}=~`${{{variable or label}:regex}}`"


def by(*labels: str) -> str:
    """The grouping that keeps deployments apart, and these labels too."""
    return f"by ({', '.join(filter(None, (PLACE, *labels)))})"


def per_second(series: str) -> str:
    return f"rate({series}[$__rate_interval])"


@dataclass(frozen=True)
class View:
    at: Scope

    def __call__(self, metric: Metric, *matchers: str, suffix: str = "") -> str:
        """The metric's series for the picked deployments and replicas, if it is of those."""
        labels = ["namespace", "deployment"] if "deployment" in metric.labels else []
        labels += ["replica"] if "replica" in metric.labels else []
        return self.at(f"{metric}{suffix}" if suffix else metric, *map(picked, labels), *matchers)

    def rate(self, metric: Metric, *matchers: str, per: str = "", suffix: str = "") -> str:
        return f"sum {by(per)} ({per_second(self(metric, *matchers, suffix=suffix))})"

    def ratio(self, part: Metric, whole: Metric, per: str = "") -> str:
        return f"{self.rate(part, per=per)} / ({self.rate(whole, per=per)} > 0)"

    def acceptance_length(self, per: str = "") -> str:
        return f"1 + {self.ratio(collector.ACCEPTED_TOKENS, collector.VERIFY_STEPS, per)}"

    def with_role(self, expression: str) -> str:
        """Label the series of prefill and decode pods. An address may have had both roles."""
        own = self.at(collector.ROLE, 'role!="both"')
        vllm = f'label_replace({self(slos.PREFILL_ENGINE)}, "role", "prefill", "", "")'
        others = f"group by ({_TARGET}) ({self(BUILD_INFO)} or {self.at(rules.VLLM_RUNNING)})"
        return (
            f"({expression}) * on ({_TARGET}) group_left (role) "
            f"(topk by ({_TARGET}) (1, {own} or {vllm}) or on ({_TARGET}) {others})"
        )

    def without_prefill(self, expression: str) -> str:
        own = self.at(collector.ROLE, 'role="prefill"')
        return f"({expression}) unless on ({_TARGET}) ({own} or {self(slos.PREFILL_ENGINE)})"

    def or_vllm(self, query: Query, *, named: bool = False) -> str:
        """A query of vLLM's series for a deployment that has no collector, else of Specwatch's.

        vLLM's come before the monitor's copies, which have no latencies and no role. They have a
        `replica` only if `named`, and cannot be picked by it. The series that says what is watched
        has no such label and so matches only All: no replica gets the figures of the others.
        """
        settings = self.at.settings
        theirs = self.at.with_deployment(query(self._in_vllm))
        for source in ("instance", settings.scrape.replica_label or "pod") if named else ():
            theirs = f'label_replace({theirs}, "replica", "$1", "{source}", "(.+)")'
        watched = f"last_over_time({self(monitor.BASELINE_PROGRESS, picked('replica'))}[1h])"
        return (
            f"{theirs} and on ({PLACE}) {watched} unless on ({PLACE}) "
            f"{self.at(collector.ENGINE_UP)} or on ({PLACE}) {query(self)}"
        )

    def _in_vllm(self, metric: Metric, suffix: str = "") -> str:
        settings = self.at.settings
        model = picked(settings.scrape.deployment_label, "deployment")
        chosen = (picked("namespace"), "" if settings.deployment else model)
        if metric is collector.REQUESTS_DEFERRED:
            return self.at(_WAITING_BY_REASON, *chosen, 'reason="deferred"')
        if metric is collector.REQUESTS_WAITING:  # the total has the deferred in it
            for_room = self.at(_WAITING_BY_REASON, *chosen, 'reason="capacity"')
            return (
                f"{for_room} or ignoring (reason) {self.at('vllm:num_requests_waiting', *chosen)}"
            )
        return self.at(_IN_VLLM[metric] + suffix, *chosen)

    @property
    def finding_link(self) -> str:
        """For a table's column of finding ids."""
        return self.at.monitor_url + "/findings/${__value.raw:percentencode}"

    def variables(self) -> list[g.Template]:
        def watched(*matchers: str) -> list[str]:
            return [
                self.at(sign, *matchers)
                for sign in (monitor.BASELINE_PROGRESS, collector.ENGINE_UP)
            ]

        replicas = self.at(collector.IDENTITY, picked("namespace"), picked("deployment"))
        return [
            g.Template(
                name="datasource", label="Data source", type="datasource", query="prometheus"
            ),
            _label_variable("namespace", watched()),
            _label_variable("deployment", watched(picked("namespace"))),
            _label_variable("replica", [replicas]),
        ]

    def annotations(self) -> list[GrafanaJson]:
        """Names go in tags, which Grafana shows as plain text."""
        versions = f"group {by('target, draft, method, engine_version')}"
        identity = self.at(collector.IDENTITY, picked("namespace"), picked("deployment"))
        rollout = (
            f"{versions} ({identity}) unless {versions} ({identity} offset $__interval)\n"
            f"and on ({PLACE}) last_over_time({identity}[1h] offset $__interval)"
        )
        changes = f"1000 * max {by('id')} ({self(monitor.FINDING_CHANGE_TIME)})"
        return [
            _annotation("Rollouts", "blue", rollout, "target,draft,engine_version"),
            _annotation("Change points", "red", changes, "id") | {"useValueForTime": True},
        ]


def named(expression: str, label: str, unknown: str) -> str:
    """Give series that lack a label a word for the legend."""
    return f'label_replace({expression}, "{label}", "{unknown}", "{label}", "")'


def in_batch_order(expression: str) -> str:
    """Series sort as text, so pad a bucket with spaces: `17-32` then comes after `9-16`."""
    for short in ("[0-9]{1,2}", " [0-9]"):
        expression = f'label_replace({expression}, "batch", " $1", "batch", "({short}(-.*)?)")'
    return expression


def _label_variable(label: str, selectors: list[str]) -> g.Template:
    """`label_values` would need a pattern of metric names, which Google's Prometheus refuses.

    All is a pattern, not the list of choices, so that it also takes series without the label.
    """
    seen = " or ".join(f"last_over_time({selector}[$__range])" for selector in selectors)
    return g.Template(
        name=label,
        label=label.title(),
        dataSource=PROMETHEUS,
        query=f"query_result(group by ({label}) ({seen}))",
        regex=rf'/^\{{{label}="([^`]*)"\}} /',
        refresh=g.REFRESH_ON_TIME_RANGE_CHANGE,
        multi=True,
        includeAll=True,
        allValue=".*",
    )


def _annotation(name: str, colour: str, expr: str, tags: str) -> GrafanaJson:
    return {
        "name": name,
        "datasource": PROMETHEUS,
        "enable": True,
        "iconColor": colour,
        "target": {"refId": "Anno", "expr": expr},
        "titleFormat": name.removesuffix("s"),
        "tagKeys": f"namespace,deployment,{tags}",
    }
