"""The files that `specwatch generate` writes for Grafana."""

import json

from specwatch.dashboards import audit, health, latency, overview, payoff, speculation
from specwatch.dashboards.panels import GrafanaJson
from specwatch.dashboards.view import View
from specwatch.promql import Scope
from specwatch.settings.model import Settings


def files(settings: Settings) -> dict[str, str]:
    """Each file's text, by its path in the output folder."""
    view = View(Scope(settings))
    parts = (overview, speculation, latency, payoff, audit, health)
    boards = (part.dashboard(view) for part in parts)
    return {f"dashboards/{board['uid']}.json": _text(board) for board in boards}


def _text(board: GrafanaJson) -> str:
    """A line for each panel: small enough for a ConfigMap, and a change shows in its panel."""
    compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    head = compact({key: value for key, value in board.items() if key != "panels"})
    panels = ",\n".join(map(compact, board["panels"]))
    return f'{head[:-1]},"panels":[\n{panels}\n]}}\n'
