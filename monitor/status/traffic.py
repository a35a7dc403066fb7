"""The parts of a status that rest on finished requests: their acceptance, and the SLOs."""

from collections.abc import Iterator, Sequence

from specwatch.monitor.audit.messages import Part, State
from specwatch.monitor.slo_rows import RECENT_S, SloRow
from specwatch.monitor.status.evidence import StatusEvidence
from specwatch.monitor.store.service import UNDRAFTED_RUN
from specwatch.monitor.wording import counted, duration, first_few, some_of

MAX_UNSCORED_RATIO = 0.5
_LATELY = f"the last {RECENT_S // 60} minutes"
_Judgement = tuple[State, str, str, float | None]
"""State, label, evidence, and the time of that evidence."""


def acceptance(evidence: StatusEvidence) -> Iterator[Part]:
    state, label, text, ts = _without_drafts(evidence) or _against_baseline(evidence)
    yield Part("acceptance", state, label, text, evidence.age_s(ts))


def _without_drafts(evidence: StatusEvidence) -> _Judgement | None:
    state, recent = evidence.state, evidence.recent
    if evidence.only_prefills:
        text = "These pods only prefill. Requests are judged on the pods that decode them."
        return "idle", "Prefill only", text, None
    if state.received_at is None or (state.backlog and not recent.newest_at):
        return "learning", "Learning", "No recent request has been judged yet.", None
    if not evidence.has_traffic:
        if not (evidence.collectors or evidence.polled.conditions):
            text = f"No collector reports, and no record is from {_LATELY}."
            return "idle", "Not watched", text, state.newest_ts
        return "idle", "Idle", f"No request has finished in {_LATELY}.", recent.newest_at
    if recent.drafts_have_ceased:
        reports = (each.fallback for each in evidence.reporting.values())
        if any(report and report.side == "fallback" for report in reports):
            return "partial", "No drafts", "The fallback drafts nothing.", recent.newest_at
        text = (
            f"The last {UNDRAFTED_RUN} requests or more show no verify step. Either the engines "
            "have stopped speculating, or they no longer report it."
        )
        return "blind", "No drafts", text, recent.newest_at
    if not evidence.has_drafts:
        text = f"No request of {_LATELY} had a verify step."
        return "partial", "No drafts", text, recent.newest_at
    return None


def _against_baseline(evidence: StatusEvidence) -> _Judgement:
    status, drafted_at = evidence.state.status, evidence.recent.drafted_at
    if status.baseline == "learning":
        text = "Until it has a baseline, a fall in acceptance is noticed only if it is gross."
        return "learning", "Learning", text, drafted_at
    if (unscored := evidence.unscored_ratio or 0) > MAX_UNSCORED_RATIO:
        text = f"{unscored:.0%} of recent requests are unlike the baseline's, and are not scored."
        return "blind", "Unscored", text, drafted_at
    observed, expected = evidence.observed_alpha, evidence.expected_alpha
    if observed is None or expected is None:
        text = "It has a baseline, and waits for traffic to compare."
        if status.alpha_at and not evidence.has_alphas:
            text = f"No request has been scored for {duration(evidence.age_s(status.alpha_at))}."
        return "learning", "Not yet scored", text, status.alpha_at
    text = f"Recent alpha is {observed:.3f}, where the baseline expects {expected:.3f}."
    return "ok", "Scored", text, status.alpha_at


def slos(evidence: StatusEvidence) -> Iterator[Part]:
    rows, age_s = evidence.slos, evidence.age_s(evidence.recent.newest_at)
    if not rows or evidence.only_prefills:
        return
    if not evidence.has_traffic:
        yield Part("slos", "partial", "Unknown", f"No request of {_LATELY} measures them.")
        return
    faults = list(_slo_faults(evidence))
    for state, label, text in faults:
        yield Part("slos", state, label, text, age_s)
    if not faults:
        text = f"{counted(sum(row.state == 'met' for row in rows), 'objective')} met."
        if any(each.source == "tap" for each in evidence.conditions.values()):
            text += " The tap sees errors inside the engine, but no HTTP errors."
        if evidence.prefill_pods:
            text += " Times start at the decode pod, so they leave out a prefill that came first."
        yield Part("slos", "ok", "Met", text, age_s)


def _slo_faults(evidence: StatusEvidence) -> Iterator[tuple[State, str, str]]:
    rows = evidence.slos
    if paging := [row for row in rows if row.pages]:
        yield "page", "SLO burning", f"The error budget burns fast for {_listed(paging)}."
    if missed := [row for row in rows if row.state == "missed" and not row.pages]:
        yield "ticket", "SLO missed", f"It misses {_listed(missed)}."
    if burning := [row for row in rows if row.state == "burning" and not row.pages]:
        yield "ticket", "SLO burning", f"The error budget burns too fast for {_listed(burning)}."
    if gap := _what_is_not_measured(evidence):
        yield "partial", "Unknown", gap


def _what_is_not_measured(evidence: StatusEvidence) -> str | None:
    sources = {pod: each.source for pod, each in evidence.conditions.items()}
    scraped = [*evidence.polled.conditions, *(p for p, s in sources.items() if s == "scrape")]
    counted_only = [pod for pod in scraped if pod not in evidence.prefill_pods]
    if counted_only or not evidence.recent.outcomes:
        total = len(sources) + len(evidence.polled.conditions)
        where = f" on {some_of(counted_only, total)}" if 0 < len(counted_only) < total else ""
        return (
            f"Counters alone give no record of a request's latency or outcome{where}, so only "
            "Prometheus's rules can judge the SLOs. The tap or the relay gives such records."
        )
    if blind := [row for row in evidence.slos if row.is_blind and row.state != "missed"]:
        text = f"The records of {_LATELY} cannot measure {_listed(blind)}."
        text += "".join(f" {gap}" for gap in dict.fromkeys(row.gap for row in blind) if gap)
        if "relay" in sources.values():
            text += " The relay times tokens only in streams; the tap times every request."
        return text
    return None


def _listed(rows: Sequence[SloRow]) -> str:
    return first_few([f"“{row.text}”" for row in rows])
