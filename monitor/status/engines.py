"""The parts of a status that are about the engines. Their limits are those of the alerts."""

from collections.abc import Iterable, Iterator, Mapping

from specwatch.ingest import Condition
from specwatch.monitor.audit.messages import Part, State
from specwatch.monitor.status.evidence import StatusEvidence
from specwatch.monitor.wording import counted, duration, some_of

STALLED_S = 60
_HELD_S = 360
_NO_STEP_S, _NO_TOKEN_S = 5, 10
"""No page yet, but no health either. Without the tap, a long prefill looks like a pause."""
_DEFAULT_QUEUE_LIMIT_S = 2.0
_NEVER_EMPTY_S = 120
"""Where no wait is known, a queue that has not emptied for so long stands in for it."""

_Engines = Mapping[str, Condition]
_Fault = tuple[State, str, str]


def engines(evidence: StatusEvidence) -> Iterator[Part]:
    known = {**evidence.polled.conditions, **evidence.conditions}
    total = len({*known, *evidence.collectors, *evidence.polled.stale})
    age_s = None
    if known:
        age_s = round(max(each.age_s for each in known.values()) + (evidence.report_age_s or 0), 1)
    limits_s = (objective.threshold_s for objective in evidence.settings.slos.queue_wait)
    faults = [
        *_absences(known, total),
        *_stalls(known, total),
        *_waits_for_peers(known, total),
        *_full_queues(known, total, min(limits_s, default=_DEFAULT_QUEUE_LIMIT_S)),
        *_doubts(evidence, known, total),
    ]
    for state, label, text in faults:
        yield Part("engines", state, label, text, age_s)
    if not faults:
        waiting = sum(each.waiting or 0 for each in known.values())
        text = (
            f"{counted(total, 'engine')} up, none stalled, {counted(waiting, 'request')} waiting."
        )
        if deferred := sum(each.deferred or 0 for each in known.values()):
            text += f" {counted(deferred, 'request')} held for a KV peer or a grammar."
        yield Part("engines", "ok", "Serving", text, age_s)


def _absences(known: _Engines, total: int) -> Iterator[_Fault]:
    for label, what, names in (
        ("Engine down", "The engine does not answer", _where(known, "engine_up", False)),
        ("Relay down", "The relay takes no requests", _where(known, "relay_up", False)),
    ):
        if names:
            state: State = "page" if _are_half(names, known, total) else "ticket"
            yield state, label, f"{what} on {some_of(names, total)}."


def _stalls(known: _Engines, total: int) -> Iterator[_Fault]:
    def is_stalled(each: Condition) -> bool:
        return (each.stalled_s or 0) > (_NO_STEP_S if each.tap_connected else _NO_TOKEN_S)

    if stalled := {pod: each for pod, each in known.items() if is_stalled(each)}:
        longest_s = max(each.stalled_s or 0 for each in stalled.values())
        waiting = sum(each.waiting or 0 for each in stalled.values())
        yield (
            "page" if longest_s > STALLED_S else "ticket",
            "Engine stalled",
            f"The engine has made no progress for {duration(longest_s)}, with "
            f"{counted(waiting, 'request')} waiting, on {some_of(stalled, total)}.",
        )


def _waits_for_peers(known: _Engines, total: int) -> Iterator[_Fault]:
    if held := [pod for pod, each in known.items() if (each.held_s or 0) > _HELD_S]:
        text = (
            f"Requests wait for a KV peer or a grammar, and none is served, on "
            f"{some_of(held, total)}. Look at the prefill pods and the KV connector first."
        )
        yield "page", "Requests deferred", text


def _full_queues(known: _Engines, total: int, limit_s: float) -> Iterator[_Fault]:
    def is_full(each: Condition) -> bool:
        if each.longest_wait_s is None:
            return (each.queued_s or 0) > _NEVER_EMPTY_S
        return each.longest_wait_s > limit_s

    full = {pod: each for pod, each in known.items() if is_full(each)}
    longest_s = max((each.longest_wait_s or 0 for each in full.values()), default=0)
    if full and (_are_half(full, known, total) or longest_s > STALLED_S):
        waiting = counted(sum(each.waiting or 0 for each in full.values()), "request")
        so_far = f", for up to {duration(longest_s)}" if longest_s else ""
        text = (
            f"The queue does not drain on {some_of(full, total)}, with {waiting} waiting{so_far}."
        )
        yield "ticket", "Queue saturated", text


def _doubts(evidence: StatusEvidence, known: _Engines, total: int) -> Iterator[_Fault]:
    if not total:
        yield "partial", "Unknown", "No collector reports on the engines, so one may hang unseen."
    if unheard := evidence.collectors.keys() - evidence.reporting.keys() - known.keys():
        yield "partial", "Unknown", f"Nothing recent is known of {some_of(unheard, total)}."
    if mute := evidence.reporting.keys() - known.keys():
        text = f"The collector says nothing of its engine on {some_of(mute, total)}; upgrade it."
        yield "partial", "Unknown", text
    if unread := _where(known, "engine_up", None):
        text = f"The collector has no recent reading of its engine on {some_of(unread, total)}."
        yield "blind", "Not read", text
    if opaque := [pod for pod, each in known.items() if each.engine_up and each.stalled_s is None]:
        text = f"Nothing shows whether the engine makes progress on {some_of(opaque, total)}."
        yield "partial", "Unknown", text


def _are_half(pods: Iterable[str], known: _Engines, total: int) -> bool:
    """Of the prefill pods, or of the others: a request needs one of each."""
    prefills = {pod for pod, each in known.items() if each.role == "prefill"}
    hit = set(pods)
    groups = ((hit & prefills, len(prefills)), (hit - prefills, total - len(prefills)))
    return any(some and 2 * len(some) >= size for some, size in groups)


def _where(known: _Engines, field: str, value: bool | None) -> list[str]:
    return [pod for pod, each in known.items() if getattr(each, field) is value]


def fallback(evidence: StatusEvidence) -> Iterator[Part]:
    """Only a deployment that can fall back has this part."""
    reports = {pod: each.fallback for pod, each in evidence.reporting.items() if each.fallback}
    total, age_s = len(evidence.collectors), evidence.report_age_s
    if fallen := [pod for pod, report in reports.items() if report.side == "fallback"]:
        text = f"The fallback serves in place of the draft on {some_of(fallen, total)}."
        yield Part("fallback", "ticket", "On fallback", text, age_s)
    if broken := [pod for pod, report in reports.items() if report.problem]:
        text = f"The fallback cannot be used on {some_of(broken, total)}."
        yield Part("fallback", "ticket", "Fallback unusable", text, age_s)
    if reports and not fallen and not broken:
        yield Part("fallback", "ok", "Not in use", "No engine has fallen back.", age_s)
