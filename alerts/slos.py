"""Alerts on the SLOs and on the payoff. They name no objective, and so are the same for any.

A slow engine misses several latency SLOs, each at its own moment. They share one alert, whose text
lists them, so that the second to burn does not notify again.
"""

from collections.abc import Callable, Iterator

from specwatch.alerts import drift
from specwatch.alerts.budgets import budget
from specwatch.alerts.rule import DEPLOYMENT, THIS_DEPLOYMENT, Alert, listing, ranking
from specwatch.catalogue import payoff, rules
from specwatch.catalogue.slos import REPLICA_LATENCY
from specwatch.promql import PLACE, Scope, mean_speedup
from specwatch.settings.slos import AVAILABILITY

_MISSED = "{{ .Value | humanizePercentage }} missed “{{ .Labels.objective }}”"
_REPLICAS_NAMED = 3
_LOSING = 0.95
_MIN_REQUESTS = 100


def alerts(at: Scope) -> Iterator[Alert]:
    yield from _burns(
        at,
        "Availability",
        f'indicator="{AVAILABILITY}"',
        symptom="requests fail",
        advice="Read the engine's log, and roll back if a rollout is under way.",
        causes=("SpecwatchEngineStalled",),
    )
    yield from _burns(
        at,
        "Latency",
        f'indicator!="{AVAILABILITY}"',
        symptom="requests are slow",
        advice="If the queue is long or the KV cache is full, add replicas; "
        "if steps are slow, look at the last rollout.",
        causes=(*drift.SLOWS_SERVING, "SpecwatchEngineStalled"),
        where=_slowest_replicas,
    )
    yield _acceptance_floor(at)
    yield _losing(at)


def _burns(
    at: Scope,
    what: str,
    indicators: str,
    *,
    symptom: str,
    advice: str,
    causes: tuple[str, ...],
    where: Callable[[Scope, str], str] = lambda at, burning: "",
) -> Iterator[Alert]:
    def burning(slos: str, *matchers: str) -> str:
        return f"{at(rules.SLO_BURNING, *matchers)} and on (slo) {slos}"

    def described(window: str, slos: str, *matchers: str) -> str:
        here = burning(slos, THIS_DEPLOYMENT, *matchers)
        missed = f"{at(rules.SLO_BAD_RATIO[window], THIS_DEPLOYMENT)} and on (slo) ({here})"
        worded = _with_label(missed, "objective", at(rules.SLO_BUDGET))
        return (
            f"In the last {window}, {listing(worded, 'slo', _MISSED)}{where(at, missed)}. {advice}"
        )

    def is_missed(window: str, slos: str) -> str:
        return f"{at(rules.SLO_BAD_RATIO[window])} > on (slo) group_left () {slos}"

    every, paging = budget(at, indicators), budget(at, indicators, 'pages="true"')
    fast, page = 'pace="fast"', f"Specwatch{what}FastBurn"
    yield Alert(
        name=page,
        kind="slo",
        severity="page",
        expr=f"group by ({PLACE}) ({burning(paging, fast)})",
        wait="2m",
        starts_if=is_missed("5m", paging),
        summary=f"{DEPLOYMENT}: {symptom}, and the error budget will last only days or hours",
        description=described("5m", paging, fast),
    )
    yield Alert(
        name=f"Specwatch{what}SlowBurn",
        kind="slo",
        severity="ticket",
        expr=f"group by ({PLACE}) ({burning(every)})",
        wait="30m",
        keep="30m",
        starts_if=is_missed("30m", every),  # an outage that is over fills its windows for hours
        part_of=(page,),
        explained_by=causes,
        summary=f"{DEPLOYMENT}: {symptom} too often for the error budget to last",
        description=described("2h", every),
    )


def _slowest_replicas(at: Scope, missed: str) -> str:
    """By the indicator of the SLO that most requests miss."""
    worst = f"topk(1, {_with_label(missed, 'indicator', at(rules.SLO_BUDGET))})"
    means = f"{at(REPLICA_LATENCY, THIS_DEPLOYMENT)} and on (indicator) {worst}"
    title = '. Slowest by mean {{ .Labels.indicator | reReplaceAll "_" " " }}: '
    each = "{{ .Labels.replica }} ({{ .Value | humanizeDuration }})"
    return ranking(means, _REPLICAS_NAMED, title, each)


def _with_label(series: str, label: str, objectives: str) -> str:
    return f"({series}) + on (slo) group_left ({label}) 0 * topk by (slo) (1, {objectives})"


def _acceptance_floor(at: Scope) -> Alert:
    def under_floor(*matchers: str) -> str:
        floors = f"bottomk by (slo) (1, {at(rules.SLO_FLOOR)})"
        length = at(rules.SLO_ACCEPTANCE_LENGTH, *matchers)
        return f"{length} < on (slo) group_left (objective) {floors}"

    missed = '{{ .Value | printf "%.2f" }} misses “{{ .Labels.objective }}”'
    return Alert(
        name="SpecwatchAcceptanceLengthLow",
        kind="slo",
        severity="ticket",
        expr=f"group by ({PLACE}) ({under_floor()})",
        wait="30m",
        keep="30m",
        explained_by=drift.LOST_ACCEPTANCE,
        summary=f"{DEPLOYMENT}: too few draft tokens are accepted for speculation to pay",
        description=f"Over 30 minutes, {listing(under_floor(THIS_DEPLOYMENT), 'slo', missed)}. "
        "See which workload is low on the Speculation dashboard.",
    )


def _losing(at: Scope) -> Alert:
    requests = f"max by ({PLACE}, method, batch) ({at(payoff.PAYOFF_REQUESTS)})"
    buckets = f"min by (batch) ({at(payoff.SPEEDUP, THIS_DEPLOYMENT)}) < 1"
    return Alert(
        name="SpecwatchSpeculationLosing",
        kind="slo",
        severity="ticket",
        expr=f"{mean_speedup(at(payoff.SPEEDUP), at(payoff.PAYOFF_REQUESTS))} < {_LOSING}\n"
        f"and sum by ({PLACE}) ({requests}) >= {_MIN_REQUESTS}",
        wait="1h",
        keep="1d",  # it may lose at every day's peak, and that is one ticket
        explained_by=drift.LOST_ACCEPTANCE,
        summary=f"{DEPLOYMENT}: speculation is losing",
        description='For an hour, requests ran at about {{ $value | printf "%.2f" }}× the speed '
        "without it: "
        + listing(buckets, "batch", '{{ .Value | printf "%.2f" }}× at batch {{ .Labels.batch }}')
        + ". The Payoff dashboard advises a k for each batch size.",
    )
