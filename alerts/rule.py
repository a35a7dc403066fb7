"""The two kinds of rule, and the pieces of Go template from which an alert's text is made."""

import re
from dataclasses import dataclass, field
from typing import Literal

from specwatch.catalogue.rules import Recorded
from specwatch.promql import quoted
from specwatch.verdicts import Severity

DEPLOYMENT = "{{ $labels.deployment }}"
THIS_DEPLOYMENT = "namespace=\0namespace, deployment=\0deployment"
THIS_FINDING = "id=\0id"
"""Matchers for `lookup` and `listing` that stand for the alert's own labels."""
_OWN_LABEL = re.compile("\0([a-z]+)")


@dataclass(frozen=True)
class RecordingRule:
    series: Recorded
    expr: str
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Alert:
    """`expr` gives one series for a deployment, or for a finding, however many replicas it has."""

    name: str
    kind: Literal["drift", "slo", "engine", "blind", "watchdog"]
    severity: Severity | Literal["none"] | None
    """None where the series has its own."""
    expr: str
    summary: str
    description: str
    """What changed and where, then the first thing to do: the runbook may be out of reach."""
    wait: str | None = None
    keep: str | None = "5m"
    """It outlasts its condition by this long, so that a flapping cause notifies once."""
    per_deployment: bool = True
    """Else it gives one series for a namespace."""
    starts_if: str | None = None
    """What must also hold for it to start, but not for it to go on."""
    part_of: tuple[str, ...] = ()
    """Pages that say all that this says, and more. It is muted for as long as one of them fires."""
    explained_by: tuple[str, ...] = ()
    """Pages that may be its cause. One that is new and hits every replica puts off a ticket."""
    hits: str | None = None
    """Of a page that explains others: on how many of a deployment's replicas it pages."""
    spares: str | None = None
    """Of a page that is for no one deployment: the deployments that it says nothing about."""


def stays_under(series: str, limit: float, window: str) -> str:
    """Series under the limit now and on average. A young one, as in a rollout, is left out."""
    return (
        f"avg_over_time({series}[{window}]) < {limit} "
        f"and {series} < {limit} and {series} offset {window}"
    )


def lookup(expression: str, text: str) -> str:
    """`text` for the query's first series, whose `.Value` and `.Labels` it may use."""
    return (
        f"{{{{ with {_query(expression)} }}}}{{{{ with first . }}}}{text}{{{{ end }}}}{{{{ end }}}}"
    )


def listing(expression: str, label: str, text: str) -> str:
    """`text` for each of the query's series, in the order of a label."""
    return (
        f'{{{{ range $i, $_ := {_query(expression)} | sortByLabel "{label}" }}}}'
        f"{{{{ if $i }}}}; {{{{ end }}}}{text}{{{{ end }}}}"
    )


def ranking(expression: str, most: int, title: str, text: str) -> str:
    """`title` for the highest of the query's series, then `text` for each of the highest few."""
    return (
        f"{{{{ range $i, $_ := {_query(f'sort_desc(topk({most}, {expression}))')} }}}}"
        f"{{{{ if $i }}}}, {{{{ else }}}}{title}{{{{ end }}}}{text}{{{{ end }}}}"
    )


def examples(expression: str, label: str) -> str:
    """The first values of a label and a count of the rest: `pod-0, pod-1, pod-2 and 197 more`."""
    values = f"group by ({label}) ({expression})"
    return (
        f'{{{{ range $i, $_ := {_query(values)} | sortByLabel "{label}" }}}}'
        f"{{{{ if lt $i 3 }}}}{{{{ if $i }}}}, {{{{ end }}}}{{{{ .Labels.{label} }}}}{{{{ end }}}}"
        "{{ end }}" + lookup(f"count({values}) - 3 > 0", " and {{ .Value }} more")
    )


def literal(text: str) -> str:
    """A user's text, safe to stand in a template."""
    return f"{{{{ {quoted(text)} }}}}" if "{{" in text or text.endswith("{") else text


def _query(expression: str) -> str:
    # Go's %q writes a PromQL string, so a name full of quotes stays a name.
    labels = "".join(f" $labels.{name}" for name in _OWN_LABEL.findall(expression))
    pattern = _OWN_LABEL.sub("%q", expression.replace("%", "%%"))
    return f"printf {quoted(pattern)}{labels} | query"
