"""The files that `specwatch generate` writes for Grafana."""

import json

from specwatch.dashboards import audit, health, latency, overview, payoff, speculation
from specwatch.dashboards.view import View
from specwatch.promql import Scope
from specwatch.settings.model import Settings


def files(settings: Settings) -> dict[str, str]:
    """Each file's text, by its path in the output folder."""
    view = View(Scope(settings))
    parts = (overview, speculation, latency, payoff, audit, health)
    boards = (part.dashboard(view) for part in parts)
    return {
        f"dashboards/{board['uid']}.json": json.dumps(board, indent=1, ensure_ascii=False) + "\n"
        for board in boards
    }
