"""One word for how a deployment is doing. It is never green unless the detector can see."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from specwatch.finding import Finding
from specwatch.monitor.present import DeploymentState
from specwatch.monitor.web.formats import duration, words

Tone = Literal["page", "blind", "ticket", "learning", "idle", "ok"]
BY_URGENCY: tuple[Tone, ...] = ("page", "blind", "ticket", "learning", "ok", "idle")

_MAX_LAG_S = 60
_SILENT_S = 60
_IDLE_S = 600
_MAX_UNSCORED_RATIO = 0.5


class Health(NamedTuple):
    tone: Tone
    label: str
    sentence: str
    blind_spots: list[str]
    finding: Finding | None = None


def health_of(state: DeploymentState, now: float, trouble: str | None = None) -> Health:
    """`trouble` is a blind spot of the whole monitor."""
    blind_spots = [*filter(None, [trouble]), *_blind_spots(state, now)]
    latest = {finding.severity: finding for finding in state.findings}
    if page := latest.get("page"):
        return Health("page", words(page.verdict), page.summary, blind_spots, page)
    if blind_spots:
        return Health("blind", "Blind", "Drift could go unnoticed.", blind_spots)
    if ticket := latest.get("ticket"):
        return Health("ticket", words(ticket.verdict), ticket.summary, [], ticket)
    return Health(*_without_faults(state, now), [])


def _without_faults(state: DeploymentState, now: float) -> tuple[Tone, str, str]:
    status = state.status
    if state.received_at and now - state.received_at > _IDLE_S:
        return "idle", "Idle", f"No record has come for {duration(now - state.received_at)}."
    if status.baseline == "learning":
        return "learning", "Learning", "Until it has a baseline, only a dead draft is noticed."
    if status.expected_alpha is None:
        return "learning", "Not yet scored", "It has a baseline, and waits for traffic to compare."
    return "ok", "Healthy", "Acceptance is what the baseline expects of this traffic."


def _blind_spots(state: DeploymentState, now: float) -> Iterator[str]:
    if (lag_s := state.lag_s(now)) > _MAX_LAG_S:
        yield f"The detector is {duration(lag_s)} behind, with {state.backlog:,} records waiting."
    if silent := sorted(r.name for r in state.replicas if now - r.seen_at > _SILENT_S):
        names = ", ".join(silent[:3]) + (f" and {len(silent) - 3} more" if silent[3:] else "")
        yield f"{len(silent)} of {len(state.replicas)} replicas have gone silent: {names}."
    unscored = state.status.unscored_ratio or 0
    if state.status.baseline != "learning" and unscored > _MAX_UNSCORED_RATIO:
        yield f"{unscored:.0%} of recent requests are unlike the baseline's, and are not scored."
