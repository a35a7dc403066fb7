"""The four kinds of panel that the dashboards use. Each must be given a unit and a description."""

import inspect
import re
import string
from collections.abc import Mapping
from typing import Any, NamedTuple

from grafanalib import core as g

GrafanaJson = dict[str, Any]
Thresholds = tuple[tuple[float | None, str], ...]
"""Thresholds: each a lower bound and its colour, the first with no bound."""

PROMETHEUS = {"type": "prometheus", "uid": "${datasource}"}
POSTGRES = {"type": "grafana-postgresql-datasource", "uid": "${database}"}
NEUTRAL: Thresholds = ((None, "text"),)


def prom(expr: str, legend: str = "", *, exemplars: bool = False) -> g.Target:
    return _Target(expr=expr, legendFormat=legend, datasource=PROMETHEUS, exemplars=exemplars)


def sql(text: str) -> g.Target:
    return g.SqlTarget(rawSql=inspect.cleandoc(text), datasource=POSTGRES)


class _Target(g.Target):  # type: ignore[misc]
    """grafanalib's has no switch for exemplars."""

    def __init__(self, *, exemplars: bool, **fields: object) -> None:
        super().__init__(**fields)
        self.exemplars = exemplars

    def to_json_data(self) -> GrafanaJson:
        return {**super().to_json_data(), "exemplar": self.exemplars, "range": not self.instant}


class _Heatmap(g.Panel):  # type: ignore[misc]
    """grafanalib's is the Angular one, which Grafana has dropped."""

    def to_json_data(self) -> GrafanaJson:
        return dict(self.panel_json({"type": "heatmap"}))


class Column(NamedTuple):
    source: str
    """A label or an SQL column; for the values of Prometheus queries, `Value #A` and so on."""
    title: str
    unit: str | None = None
    width: int | None = None
    decimals: int | None = None
    steps: Thresholds | None = None
    words: Mapping[Any, tuple[str, str]] | None = None
    """For a value, the word that stands for it and its colour."""
    link: str | None = None


NAMESPACE = Column("namespace", "Namespace", width=120)
"""Grafana leaves it out where no series has the label."""


def graph(
    title: str,
    description: str,
    unit: str,
    *targets: g.Target,
    width: int = 8,
    empty: str = "No requests",
    stacked: bool = False,
    colours: Mapping[str, str] | None = None,
    limits: tuple[float | None, float | None] = (0, None),
    marks: Thresholds = (),
    at_least: float | None = None,
    words: Mapping[Any, tuple[str, str]] | None = None,
    lowest_first: bool = False,
) -> g.Panel:
    """`empty` is what the panel says with no data: name there what it needs.

    The axis reaches `at_least` this far, so that a flat or tiny line is seen as one.
    With `lowest_first` the legend is a ranking, for more lines than colours can tell apart.
    """
    ranking = {"displayMode": "table", "placement": "right", "calcs": ["lastNotNull"]}
    legend = ranking | {"sortBy": "Last *", "sortDesc": False} if lowest_first else {}
    defaults = {
        "noValue": empty,
        "thresholds": _steps(marks) if marks else None,
        "custom": {"axisSoftMax": at_least},
    } | ({"mappings": _words(words)} if words else {})
    return g.TimeSeries(
        **_common(title, description, targets, width, 8),
        unit=unit,
        valueMin=limits[0],
        valueMax=limits[1],
        lineWidth=0 if stacked else 2,
        fillOpacity=65 if stacked else 0,
        stacking={"mode": "normal" if stacked else "none"},
        tooltipMode="multi",
        tooltipSort="desc",
        thresholdsStyleMode="dashed" if marks else "off",
        overrides=[_colour(name, colour) for name, colour in (colours or {}).items()],
        extraJson={
            "fieldConfig": {"defaults": defaults},
            "options": {"legend": {"showLegend": True} | legend},
        },
    )


def stat(
    title: str,
    description: str,
    unit: str,
    target: g.Target,
    *,
    width: int = 4,
    empty: str = "No requests",
    decimals: int | None = None,
    steps: Thresholds = NEUTRAL,
    words: Mapping[Any, tuple[str, str]] | None = None,
) -> g.Panel:
    target.instant = True  # a range query would go on showing the last value of a lost series
    target.format = "table" if target.datasource == POSTGRES else target.format
    no_value = {"type": "special", "options": {"match": "null+nan", "result": {"color": "orange"}}}
    defaults = {"thresholds": _steps(steps), "mappings": [*_words(words), no_value]}
    return g.Stat(
        **_common(title, description, (target,), width, 3),
        format=unit,
        decimals=decimals,
        noValue=empty,
        reduceCalc="lastNotNull",
        graphMode="none",
        color={"mode": "thresholds"},
        extraJson={"fieldConfig": {"defaults": defaults}},
    )


def table(
    title: str,
    description: str,
    columns: list[Column],
    *targets: g.Target,
    width: int = 24,
    height: int = 7,
    empty: str = "None",
    sort_by: str | None = None,
    descending: bool = False,
) -> g.Panel:
    """Prometheus queries are joined on the labels that they share."""
    for target in targets:
        target.instant, target.format = True, "table"
    sources = [column.source for column in columns]
    order = {
        "indexByName": {source: index for index, source in enumerate(sources)},
        "renameByName": {column.source: column.title for column in columns},
    }
    custom = {"cellOptions": {"type": "auto"}, "inspect": False}
    return g.Table(
        **_common(title, description, targets, width, height),
        unit="none",
        sortBy=[g.TableSortByField(displayName=sort_by, desc=descending)] if sort_by else [],
        overrides=[_column(column) for column in columns],
        transformations=[
            {"id": "merge", "options": {}},
            {"id": "filterFieldsByName", "options": {"include": {"names": sources}}},
            {"id": "organize", "options": order},
        ],
        extraJson={
            "fieldConfig": {
                "defaults": {"noValue": empty, "thresholds": _steps(NEUTRAL), "custom": custom}
            },
            "options": {"cellHeight": "sm"},
        },
    )


def heatmap(title: str, description: str, target: g.Target, *, empty: str) -> g.Panel:
    """Of a histogram of seconds, from a query that is summed by `le`."""
    target.format = "heatmap"
    options = {
        "calculate": False,
        "cellGap": 1,
        "color": {"mode": "scheme", "scheme": "Viridis", "steps": 64, "reverse": False},
        "exemplars": {"color": "rgba(255, 0, 255, 0.7)"},
        "filterValues": {"le": 1e-9},
        "legend": {"show": False},
        "rowsFrame": {"layout": "le"},
        "tooltip": {"mode": "single", "yHistogram": True},
        "yAxis": {"unit": "s", "axisPlacement": "left"},
    }
    fields = {"defaults": {"unit": "short", "noValue": empty}, "overrides": []}
    return _Heatmap(
        **_common(title, description, (target,), 8, 8),
        extraJson={"options": options, "fieldConfig": fields},
    )


def _common(
    title: str, description: str, targets: tuple[g.Target, ...], width: int, height: int
) -> GrafanaJson:
    for ref, target in zip(string.ascii_uppercase, targets, strict=False):
        target.refId = ref
    return {
        "title": title,
        "description": description,
        "dataSource": targets[0].datasource,
        "targets": list(targets),
        "gridPos": g.GridPos(h=height, w=width, x=0, y=0),
        "maxDataPoints": None,
    }


def _column(column: Column) -> GrafanaJson:
    coloured = column.steps or column.words
    link = {"title": "Open", "url": column.link, "targetBlank": True}
    return _override(
        column.title,
        {
            "unit": column.unit,
            "decimals": column.decimals,
            "noValue": "–",
            "custom.width": column.width,
            "custom.cellOptions": {"type": "color-text"} if coloured else None,
            "thresholds": _steps(column.steps) if column.steps else None,
            "mappings": _words(column.words) or None,
            "links": [link] if column.link else None,
        },
    )


def _colour(name: str, colour: str) -> GrafanaJson:
    """For the line of this name, which may come after its namespace."""
    pattern = r"(\S* +)?" + re.sub(r"[+.]", r"\\\g<0>", name)
    return _override(pattern, {"color": {"mode": "fixed", "fixedColor": colour}}, "byRegexp")


def _override(name: str, properties: GrafanaJson, matcher: str = "byName") -> GrafanaJson:
    return {
        "matcher": {"id": matcher, "options": name},
        "properties": [
            {"id": key, "value": value} for key, value in properties.items() if value is not None
        ],
    }


def _steps(steps: Thresholds) -> GrafanaJson:
    return {
        "mode": "absolute",
        "steps": [{"value": value, "color": colour} for value, colour in steps],
    }


def _words(words: Mapping[Any, tuple[str, str]] | None) -> list[GrafanaJson]:
    options = {
        str(value): {"text": text, "color": colour}
        for value, (text, colour) in (words or {}).items()
    }
    return [{"type": "value", "options": options}] if options else []
