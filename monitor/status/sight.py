"""The parts of a status that follow the way from an engine to the detector."""

from collections.abc import Iterator

from specwatch.monitor.audit.messages import Part
from specwatch.monitor.status.evidence import StatusEvidence
from specwatch.monitor.store.collectors import FORGET_AFTER_S, SILENT_S
from specwatch.monitor.wording import counted, duration, sentence, some_of

MIN_COVERAGE_RATIO = 0.8
MAX_SPOOL_WAIT_S = 5.0
_MAX_LAG_S = 60
_NAMED_HOOKS = 8
_LOSS_IS_RECENT_S = 60


def monitor(evidence: StatusEvidence) -> Iterator[Part]:
    age_s, polled = evidence.read_age_s, evidence.polled
    trouble = evidence.trouble
    if not trouble and evidence.now - evidence.read_at > SILENT_S:
        trouble = f"the store has not been read for {duration(age_s)}"
    if trouble:
        yield Part("store", "blind", "Down", sentence(trouble), age_s)
    else:
        yield Part("store", "ok", "Up", "The monitor reads its store without trouble.", age_s)
    if polled.blindness:
        yield Part("prometheus", "blind", "Not read", sentence(polled.blindness))
    elif polled.stale:
        total = len({*polled.stale, *polled.conditions})
        text = f"Prometheus has only old samples of {some_of(polled.stale, total)}."
        yield Part("prometheus", "blind", "Old samples", text)


def collectors(evidence: StatusEvidence) -> Iterator[Part]:
    """Records can also come from Prometheus or from a user, and then there is no such part."""
    if len(namespaces := evidence.state.namespaces) > 1:
        text = (
            f"Pods in the namespaces {', '.join(namespaces)} share this name, and so one "
            "baseline; give each namespace its own `deployment`."
        )
        yield Part("namespaces", "ticket", "Namespaces mixed", text)
    known, left_at = evidence.collectors, evidence.state.left_at
    if known and evidence.fleet_size >= (limit := evidence.settings.store.max_replicas):
        text = f"Replicas past the first {limit:,} go unnoticed; raise `store.max_replicas`."
        yield Part("collectors", "partial", "Too many", text)
    if unheard := known.keys() - evidence.reporting.keys():
        seen_at = min(known[pod].seen_at for pod in unheard)
        since = f"for {duration(evidence.age_s(seen_at))}"
        if evidence.now - seen_at <= SILENT_S:
            since = "since the monitor started"
        text = f"The collector has not reported {since} on {some_of(unheard, len(known))}."
        yield Part("collectors", "blind", "Silent", text, evidence.age_s(seen_at))
    elif known:
        text = f"{counted(len(known), 'collector')} reporting."
        yield Part("collectors", "ok", "Reporting", text, evidence.report_age_s)
    elif left_at and evidence.now - left_at < FORGET_AFTER_S and not _has_other_source(evidence):
        text = "The last collector has stopped, and no other reports."
        yield Part("collectors", "blind", "Gone", text, evidence.age_s(left_at))


def _has_other_source(evidence: StatusEvidence) -> bool:
    state = evidence.state
    return bool(evidence.polled.conditions) or (state.received_at or 0) > (state.left_at or 0)


def sources(evidence: StatusEvidence) -> Iterator[Part]:
    """An engine that is down has no tap either, and its own part says more."""
    up = {pod: c for pod, c in evidence.conditions.items() if c.engine_up is not False}
    total, age_s = len(evidence.collectors), evidence.report_age_s
    tapped = {pod: each.tap_connected for pod, each in up.items() if each.tap_connected is not None}
    if gone := [pod for pod, is_connected in tapped.items() if not is_connected]:
        text = f"A tap is not connected on {some_of(gone, total)}."
        yield Part("tap", "blind", "Disconnected", text, age_s)
    elif unfit := {pod: each.failed_hooks for pod, each in up.items() if each.failed_hooks}:
        hooks = ", ".join(sorted({hook for each in unfit.values() for hook in each})[:_NAMED_HOOKS])
        text = (
            f"Part of the tap ({hooks}) does not fit the engine's release on "
            f"{some_of(unfit, total)}; upgrade Specwatch."
        )
        yield Part("tap", "partial", "Hook failed", text, age_s)
    elif tapped:
        text = f"Every rank's tap is connected on {counted(len(tapped), 'engine')}."
        yield Part("tap", "ok", "Connected", text, age_s)
    ratios = {pod: c.coverage_ratio for pod, c in up.items() if c.coverage_ratio is not None}
    least = min(ratios.values(), default=None)
    if low := [pod for pod, ratio in ratios.items() if ratio < MIN_COVERAGE_RATIO]:
        text = f"As little as {least:.0%} of verify steps are seen on {some_of(low, total)}."
        yield Part("coverage", "blind", "Low", text, age_s)
    elif ratios:
        text = f"The collectors see {least:.0%} of verify steps where they see the fewest."
        yield Part("coverage", "ok", "Covered", text, age_s)


def delivery(evidence: StatusEvidence) -> Iterator[Part]:
    known, total, age_s = evidence.conditions, len(evidence.collectors), evidence.report_age_s
    if failing := [pod for pod, each in known.items() if each.spool_failing]:
        text = f"The spool's disk is full or unusable on {some_of(failing, total)}."
        yield Part("delivery", "blind", "Spool failing", text, age_s)
    waits_s = {pod: each.spool_wait_s or 0 for pod, each in known.items()}
    if late := [pod for pod, wait_s in waits_s.items() if wait_s > MAX_SPOOL_WAIT_S]:
        longest = duration(max(waits_s.values()))
        text = f"Records have waited up to {longest} to be sent on {some_of(late, total)}."
        yield Part("delivery", "blind", "Late", text, age_s)
    if unanswered := [pod for pod, each in known.items() if each.resending and pod not in late]:
        text = f"The last post was not answered on {some_of(unanswered, total)}."
        yield Part("delivery", "blind", "Resending", text, age_s)
    losses = evidence.state.losses
    if losses and evidence.now - losses.latest_at < _LOSS_IS_RECENT_S:
        text = f"Records have just been lost, which makes {losses.records:,} in all."
        yield Part("delivery", "blind", "Records lost", text, evidence.age_s(losses.latest_at))
    elif known and not (failing or late or unanswered):
        text = f"No record has waited more than {MAX_SPOOL_WAIT_S:g} s in a spool."
        yield Part("delivery", "ok", "On time", text, age_s)


def detector(evidence: StatusEvidence) -> Iterator[Part]:
    state, age_s = evidence.state, evidence.read_age_s
    if (lag_s := state.lag_s(evidence.now)) > _MAX_LAG_S:
        waiting = counted(state.backlog, "record")
        text = f"The detector is {duration(lag_s)} behind, with {waiting} waiting."
        yield Part("detector", "blind", "Behind", text, age_s)
    else:
        text = f"No record has waited more than {_MAX_LAG_S} s to be judged."
        yield Part("detector", "ok", "Current", text, age_s)
