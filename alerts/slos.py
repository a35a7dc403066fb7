"""Alerts on the SLOs.

A slow engine misses several latency SLOs, each at its own moment. They share one alert, whose text
lists them, so that the second to burn does not notify again.
"""

from collections.abc import Iterator

from specwatch.alerts import drift
from specwatch.alerts.rule import DEPLOYMENT, THIS_DEPLOYMENT, Alert, listing
from specwatch.catalogue import rules
from specwatch.promql import Scope, one_of
from specwatch.settings.slos import Slo

_MISSED = "{{ .Value | humanizePercentage }} missed “{{ .Labels.objective }}”"


def alerts(at: Scope) -> Iterator[Alert]:
    slos = at.settings.slos
    yield from _burns(
        at,
        "Availability",
        [slo for slo in slos.budgeted() if not slo.histogram],
        symptom="requests fail",
        advice="Read the engine's log, and roll back if a rollout is under way.",
        causes=("SpecwatchEngineStalled",),
    )
    yield from _burns(
        at,
        "Latency",
        [slo for slo in slos.budgeted() if slo.histogram],
        symptom="requests are slow",
        advice="If the queue is long, add replicas; if steps are slow, look at the last rollout.",
        causes=(*drift.SLOWS_SERVING, "SpecwatchEngineStalled"),
    )
    if slos.floors():
        yield _acceptance_floor(at)


def _burns(
    at: Scope, what: str, slos: list[Slo], *, symptom: str, advice: str, causes: tuple[str, ...]
) -> Iterator[Alert]:
    def described(window: str, *matchers: str) -> str:
        missed = at(rules.SLO_BAD_RATIO[window], THIS_DEPLOYMENT)
        worded = (
            f"{missed} + on (slo) group_left (objective) 0 * {at(rules.SLO_BUDGET)} "
            f"and on (deployment, slo) {at(rules.SLO_BURNING, *matchers)}"
        )
        return f"In the last {window}, {listing(worded, 'slo', _MISSED)}. {advice}"

    def is_missed(window: str, slos: str) -> str:
        budget = at(rules.SLO_BUDGET)
        return f"{at(rules.SLO_BAD_RATIO[window], slos)} > on (slo) group_left () {budget}"

    fast, page = 'pace="fast"', f"Specwatch{what}FastBurn"
    if paging := one_of("slo", (slo.name for slo in slos if slo.objective.page)):
        yield Alert(
            name=page,
            kind="slo",
            severity="page",
            expr=f"group by (deployment) ({at(rules.SLO_BURNING, paging, fast)})",
            wait="2m",
            starts_if=is_missed("5m", paging),
            summary=f"{DEPLOYMENT}: {symptom}, and the error budget will last only days or hours",
            description=described("5m", paging, fast),
        )
    if every := one_of("slo", (slo.name for slo in slos)):
        yield Alert(
            name=f"Specwatch{what}SlowBurn",
            kind="slo",
            severity="ticket",
            expr=f"group by (deployment) ({at(rules.SLO_BURNING, every)})",
            wait="30m",
            keep="30m",
            starts_if=is_missed("30m", every),  # an outage that is over fills its windows for hours
            part_of=(page,),
            explained_by=causes,
            summary=f"{DEPLOYMENT}: {symptom} too often for the error budget to last",
            description=described("2h", every),
        )


def _acceptance_floor(at: Scope) -> Alert:
    def under_floor(*matchers: str) -> str:
        length = at(rules.SLO_ACCEPTANCE_LENGTH, *matchers)
        return f"{length} < on (slo) group_left (objective) {at(rules.SLO_FLOOR)}"

    missed = '{{ .Value | printf "%.2f" }} misses “{{ .Labels.objective }}”'
    return Alert(
        name="SpecwatchAcceptanceLengthLow",
        kind="slo",
        severity="ticket",
        expr=f"group by (deployment) ({under_floor()})",
        wait="30m",
        keep="30m",
        explained_by=drift.LOST_ACCEPTANCE,
        summary=f"{DEPLOYMENT}: too few draft tokens are accepted for speculation to pay",
        description=f"Over 30 minutes, {listing(under_floor(THIS_DEPLOYMENT), 'slo', missed)}. "
        "See which workload is low on the Speculation dashboard.",
    )
