"""How a deployment is doing. The pages, the API, the command and the gauge all ask here.

A status is the worst of its parts. To add a part, write a function from `StatusEvidence` to
`Part`s, and list it in `_JUDGES`.
"""

from collections.abc import Iterator
from typing import get_args

from specwatch.monitor.audit.messages import Part, State, Status
from specwatch.monitor.status import engines, sight, traffic
from specwatch.monitor.status.evidence import StatusEvidence
from specwatch.monitor.wording import moment, words

BY_URGENCY: tuple[State, ...] = get_args(State)
_ALL_IS_WELL = "The engines serve, the SLOs are met, and no fall in acceptance has been found."


def _findings(evidence: StatusEvidence) -> Iterator[Part]:
    faults = [finding for finding in evidence.state.findings if finding.severity != "info"]
    for finding in reversed(faults):
        known = ""
        if finding.acknowledged_at:
            known = (
                f" {finding.acknowledged_by} acknowledged it at {moment(finding.acknowledged_at)}."
            )
        yield Part(
            part="findings",
            # As with the alerts: it is still a fault, but nobody need be woken for it.
            state="page" if finding.severity == "page" and not known else "ticket",
            label=words(finding.verdict),
            evidence=finding.summary + known,
            age_s=evidence.age_s(finding.opened_at),
            finding=finding.id,
        )
    if not faults:
        yield Part("findings", "ok", "None", "No page or ticket is open.", evidence.read_age_s)


_JUDGES = (
    sight.monitor,
    _findings,
    engines.engines,
    engines.fallback,
    sight.collectors,
    sight.sources,
    sight.delivery,
    sight.detector,
    traffic.acceptance,
    traffic.slos,
)
"""Causes come before their symptoms, because the first of equally bad parts names the status."""


def status_of(evidence: StatusEvidence) -> Status:
    parts = [part for judge in _JUDGES for part in judge(evidence)]
    parts.sort(key=lambda part: BY_URGENCY.index(part.state))
    worst = parts[0]
    label, summary = worst.label, worst.evidence
    if worst.state == "ok":
        label, summary = "Healthy", _ALL_IS_WELL
    elif worst.state == "blind":
        label = "Blind"
    elif worst.state == "partial":
        unseen = " ".join(part.evidence for part in parts if part.state == "partial")
        label, summary = "Partly watched", f"Nothing that can be seen is wrong. {unseen}"
    losses = evidence.state.losses
    lost = losses.records if losses else 0
    return Status(evidence.state.name, worst.state, label, summary, parts, lost)
