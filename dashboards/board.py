"""Lay panels out as a dashboard, and bring grafanalib's JSON up to today's schema."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from grafanalib import core as g

from specwatch.catalogue.boards import uid
from specwatch.dashboards.panels import GrafanaJson

SCHEMA_VERSION = 42
_GRID_WIDTH = 24
_TAG = "specwatch"
# What grafanalib writes for schema 12, and Grafana has since dropped.
_RETIRED = {
    "dashboard": {"__inputs", "hideControls", "rows", "sharedCrosshair", "style", "timepicker"},
    "panel": {"color", "columns", "editable", "error", "fontSize", "mappings"},
    "variable": {"auto", "auto_count", "auto_min", "useTags", "options", "current"},
    "target": {"hide", "interval", "intervalFactor", "metric", "query", "step", "target"}
    | {"datasource"},
    "sql": {"expr", "instant", "legendFormat"},
}
# What it writes in every panel, and Grafana would fill in. That is a third of the text.
_DEFAULTS: GrafanaJson = {
    "axisLabel": "",
    "axisPlacement": "auto",
    "barAlignment": 0,
    "color": {"mode": "palette-classic"},
    "drawStyle": "line",
    "exemplar": False,
    "fillOpacity": 0,
    "format": "time_series",
    "gradientMode": "none",
    "hideFrom": {"tooltip": False, "viz": False, "legend": False},
    "hideTimeOverride": False,
    "instant": False,
    "lineInterpolation": "linear",
    "links": [],
    "mappings": [],
    "pointSize": 5,
    "scaleDistribution": {"type": "linear", "log": 2},
    "showPoints": "auto",
    "spanNulls": False,
    "stacking": {"mode": "none"},
    "thresholdsStyle": {"mode": "off"},
    "transformations": [],
    "transparent": False,
}


def board(
    name: str,
    title: str,
    description: str,
    sections: Mapping[str, Sequence[g.Panel]],
    *,
    variables: list[g.Template],
    annotations: list[GrafanaJson],
    since: str = "3h",
    repeated: bool = False,
    links: Mapping[str, str] | None = None,
) -> GrafanaJson:
    """Panels flow from left to right under their section's title; the first may have none.

    If `repeated`, Grafana draws each section once for each picked deployment.
    """
    if repeated:
        sections = {f"${{deployment}}: {title}": panels for title, panels in sections.items()}
    dashboard = g.Dashboard(
        uid=uid(name),
        title=f"Specwatch / {title}",
        description=description,
        tags=[_TAG],
        panels=_laid_out(sections),
        templating=g.Templating(variables),
        annotations=g.Annotations(annotations),
        links=_links(links or {}),
        time=g.Time(f"now-{since}", "now"),
        refresh="1m",
        graphTooltip=g.GRAPH_TOOLTIP_MODE_SHARED_CROSSHAIR,
        schemaVersion=SCHEMA_VERSION,
    )
    text = json.dumps(dashboard, default=lambda part: part.to_json_data())
    modern = _modernised(_without_nulls(json.loads(text)))
    for panel in modern["panels"] if repeated else ():
        _repeat(panel)
    return modern


def _repeat(panel: GrafanaJson) -> None:
    """The row names the deployment, and each line its namespace, since two may share the name."""
    if panel["type"] == "row":
        panel["repeat"] = "deployment"
    elif panel["type"] in ("timeseries", "stat"):
        for target in panel["targets"]:
            if "expr" in target:
                target["legendFormat"] = "{{namespace}} " + target["legendFormat"]


def _laid_out(sections: Mapping[str, Sequence[g.Panel]]) -> list[g.Panel]:
    placed: list[g.Panel] = []
    bottom = 0
    for title, panels in sections.items():
        x = _GRID_WIDTH
        row = g.RowPanel(title=title, gridPos=g.GridPos(h=1, w=_GRID_WIDTH, x=0, y=0))
        for panel in [row, *panels] if title else panels:
            place = panel.gridPos
            if x + place.w > _GRID_WIDTH:
                x, top = 0, bottom
            place.x, place.y = x, top
            x, bottom = x + place.w, max(bottom, top + place.h)
            placed.append(panel)
            panel.id = len(placed)
    return placed


def _links(urls: Mapping[str, str]) -> list[GrafanaJson]:
    """To the other dashboards, with what is picked, and then to each URL under its title."""

    def link(title: str, *, inside: bool) -> GrafanaJson:
        return {
            "type": "dashboards" if inside else "link",
            "title": title,
            "tags": [_TAG] if inside else [],
            "asDropdown": False,
            "includeVars": inside,
            "keepTime": inside,
            "targetBlank": not inside,
            "icon": "dashboard" if inside else "external link",
            "tooltip": "",
        }

    outside = [link(title, inside=False) | {"url": url} for title, url in urls.items()]
    return [link("Specwatch", inside=True), *outside]


def _without_nulls(value: Any) -> Any:
    """The first step of a threshold keeps its null, which stands for minus infinity."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item is not None or key == "value"}
        return {key: _without_nulls(item) for key, item in kept.items()}
    return value


def _modernised(dashboard: GrafanaJson) -> GrafanaJson:
    variables = [_less(variable, "variable") for variable in dashboard["templating"]["list"]]
    for variable in variables:
        if variable["includeAll"]:
            variable["current"] = {"text": "All", "value": "$__all"}
    return _less(dashboard, "dashboard") | {
        "templating": {"list": variables},
        "panels": [_modern_panel(panel) for panel in dashboard["panels"]],
    }


def _modern_panel(panel: GrafanaJson) -> GrafanaJson:
    if panel["type"] == "row":
        return {
            key: panel[key] for key in ("type", "id", "title", "gridPos", "collapsed", "panels")
        }
    fields = _without_defaults(panel["fieldConfig"]["defaults"])
    fields["custom"] = _without_defaults(fields.get("custom", {}))
    fields["custom"].pop("displayMode", None)
    panel["fieldConfig"]["defaults"] = fields
    targets = [_less(target, "target") for target in panel["targets"]]
    return _without_defaults(_less(panel, "panel")) | {
        "targets": [
            _less(target, "sql") | {"editorMode": "code"}
            if "rawSql" in target
            else _without_defaults(target)
            for target in targets
        ]
    }


def _without_defaults(part: GrafanaJson) -> GrafanaJson:
    return {key: value for key, value in part.items() if (key, value) not in _DEFAULTS.items()}


def _less(part: GrafanaJson, kind: str) -> GrafanaJson:
    return {key: value for key, value in part.items() if key not in _RETIRED[kind]}
