"""What the person on call should do about a part of a status, and which runbook says more."""

from typing import NamedTuple

from specwatch.finding import Finding
from specwatch.monitor.audit.messages import Part
from specwatch.monitor.finding_words import summary_parts
from specwatch.verdicts import VERDICTS


class Advice(NamedTuple):
    text: str
    runbook: str | None = None


_COLLECTORS = Advice(
    "See whether those pods still run, then read a collector's log.", "SpecwatchCollectorsDown"
)
ADVICE: dict[tuple[str, ...], Advice] = {
    ("engines", "Engine down", "page"): Advice(
        "Read the log of one of those engines. If a rollout is under way, roll it back.",
        "SpecwatchEnginesDown",
    ),
    ("engines", "Engine down"): Advice(
        "Read that engine's log. The others carry its load.", "SpecwatchSomeEnginesDown"
    ),
    ("engines", "Relay down"): Advice(
        "Point clients at the engine's own port, then read the collector's log.",
        "SpecwatchRelayDown",
    ),
    ("engines", "Engine stalled"): Advice(
        "Read the end of the engine's log, and restart it if it stays stalled.",
        "SpecwatchEngineStalled",
    ),
    ("engines", "Requests deferred"): Advice(
        "See whether the prefill pods are up, and search the engine's log for its KV connector.",
        "SpecwatchRequestsDeferred",
    ),
    ("engines", "Queue saturated"): Advice(
        "Add replicas, or find what made each one slower.", "SpecwatchQueueSaturated"
    ),
    ("engines", "Not read"): Advice(
        "Read the collector's log for why it cannot scrape its engine.", "SpecwatchSomeEnginesDown"
    ),
    ("fallback", "On fallback"): Advice(
        "Mend or roll back the draft. `specwatch fallback status` says what a return waits for.",
        "SpecwatchFallbackActive",
    ),
    ("fallback", "Fallback unusable"): Advice(
        "`specwatch fallback status` names the cause.", "SpecwatchStandbyUnusable"
    ),
    ("store", "Down"): Advice(
        "Read the database's own error in the monitor's log.", "SpecwatchStoreDown"
    ),
    ("prometheus", "Not read"): Advice(
        "Read in the monitor's log why its queries fail.", "SpecwatchPrometheusUnreadable"
    ),
    ("prometheus", "Old samples"): Advice(
        "Look for those replicas on Prometheus's Targets page.", "SpecwatchSomeReplicasUnread"
    ),
    ("namespaces", "Namespaces mixed"): Advice(
        "Rename all but one of them.", "SpecwatchNamespacesMixed"
    ),
    ("collectors", "Silent"): _COLLECTORS,
    ("collectors", "Gone"): _COLLECTORS,
    ("tap", "Disconnected"): Advice(
        "Search the engine's log for the word specwatch.", "SpecwatchTapDisconnected"
    ),
    ("tap", "Hook failed"): Advice(
        "Serving is not affected. The engine's log says why the hook failed.",
        "SpecwatchTapHookFailed",
    ),
    ("coverage", "Low"): Advice(
        "See whether clients bypass the relay, or the collector is short of CPU.",
        "SpecwatchCoverageLow",
    ),
    ("delivery", "Spool failing"): Advice(
        "Free the collector's disk, or give it another.", "SpecwatchRecordsDropped"
    ),
    ("delivery", "Records lost"): Advice(
        "Read in a collector's log why it drops records.", "SpecwatchRecordsDropped"
    ),
    ("delivery",): Advice(
        "Read in a collector's log what reply it gets.", "SpecwatchMonitorUnreachable"
    ),
    ("detector", "Behind"): Advice(
        "Wait if the lag falls. If it rises, give the monitor or its database more CPU.",
        "SpecwatchDetectorBehind",
    ),
    ("acceptance", "No drafts", "blind"): Advice(
        "See whether the engines were started with their speculative configuration.",
        "SpecwatchSpeculationOff",
    ),
    ("acceptance", "Unscored"): Advice(
        "Find what is new in the traffic. If it stays, adopt it into the baseline.",
        "SpecwatchTrafficUnscored",
    ),
    ("acceptance", "Learning"): Advice(
        "Nothing, unless this lasts for a day.", "SpecwatchBaselineNotLearned"
    ),
    ("acceptance", "Not watched"): Advice(
        "Start a collector beside each engine, unless the deployment was retired.",
        "SpecwatchNothingWatched",
    ),
}
"""By part, label and state; the longest key that fits counts."""

_FIND_ERRORS = "Find the replicas that give the errors, and read their engines' logs."
_FIND_SLOWNESS = "Drain a replica that is far slower than the others. If all are slow, add more."
SLO_ADVICE: dict[tuple[str, str], Advice] = {
    ("no server error", "page"): Advice(_FIND_ERRORS, "SpecwatchAvailabilityFastBurn"),
    ("no server error", "ticket"): Advice(_FIND_ERRORS, "SpecwatchAvailabilitySlowBurn"),
    (" ≤ ", "page"): Advice(_FIND_SLOWNESS, "SpecwatchLatencyFastBurn"),
    (" ≤ ", "ticket"): Advice(_FIND_SLOWNESS, "SpecwatchLatencySlowBurn"),
    (" ≥ ", "ticket"): Advice(
        "See in the report whether speculation still pays on this traffic.",
        "SpecwatchAcceptanceLengthLow",
    ),
    ("cannot measure", "partial"): Advice(
        "Change the objective, or the source of records.", "SpecwatchSloWithoutData"
    ),
}
"""By words in the evidence, which quotes the objectives, and by state."""


def advice_on_part(part: Part) -> Advice | None:
    """None where there is nothing to do, or the evidence says it."""
    if part.part == "slos":
        fits = (key for key in SLO_ADVICE if key[0] in part.evidence and key[1] == part.state)
        return next((SLO_ADVICE[key] for key in fits), None)
    key = part.part, part.label, part.state
    found = (ADVICE[key[:size]] for size in (3, 2, 1) if key[:size] in ADVICE)
    return None if part.state == "ok" else next(found, None)


def advice_on_finding(finding: Finding) -> Advice:
    verdict = VERDICTS[finding.verdict]
    usual = verdict.page_advice or verdict.advice
    return Advice(summary_parts(finding).advice or usual, verdict.alert)
