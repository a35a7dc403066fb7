"""The recording rules of one objective: its good and bad requests of the last 5 minutes.

They come from the first source that can count them exactly: the collectors' histograms, which need
no monitor; the monitor's tallies, which fit any objective; or vLLM's own series. The rules only
substitute an objective's `Terms`, so that the Helm chart can make the same ones from its values.
"""

from collections.abc import Iterator
from typing import NamedTuple

from specwatch.alerts.presence import POD, collectors_seen, serving
from specwatch.alerts.rule import RecordingRule
from specwatch.catalogue import collector, monitor, rules, slos
from specwatch.catalogue.metric import Metric
from specwatch.promql import PLACE, Scope, at_edge, escaped, one_of, quoted
from specwatch.settings.slos import (
    ACCEPTANCE_LENGTH,
    AVAILABILITY,
    BAD_OUTCOME,
    GOOD_OUTCOME,
    LATENCY_INDICATORS,
    AcceptanceObjective,
    Objective,
    ShareObjective,
    Slo,
)

_PREFILL_SHARE = 0.99


class Terms(NamedTuple):
    name: str
    text: str
    definition: str
    limit: str
    """The error budget, or the floor."""
    pages: str
    deployments: str
    """A quoted regular expression."""
    batch: str
    """This and the next are regular expressions that need no escaping."""
    edge: str


def terms_of(slo: Slo[Objective]) -> Terms:
    objective = slo.objective
    assert isinstance(objective, ShareObjective | AcceptanceObjective)
    limit = 1 - objective.target if isinstance(objective, ShareObjective) else objective.floor
    return Terms(
        name=slo.name,
        text=slo.text,
        definition=slo.definition,
        limit=f"{limit:.10g}",
        pages="true" if isinstance(objective, ShareObjective) and objective.page else "false",
        deployments=quoted("|".join(map(escaped, objective.deployments)) or ".*"),
        batch="|".join(slo.batch).replace("+", "[+]") or ".*",
        edge=f"{slo.threshold_s:.10g}".replace(".", "[.]") if slo.threshold_s else "",
    )


def objective_rules(
    at: Scope, indicator: str, is_narrowed: bool, terms: Terms
) -> list[RecordingRule]:
    named = {"slo": terms.name}
    defined = named | {"definition": terms.definition}
    described = defined | {"objective": terms.text, "indicator": indicator, "pages": terms.pages}
    counts = _Counts(at, indicator, is_narrowed, terms)
    if indicator == ACCEPTANCE_LENGTH:
        length, seen = counts.acceptance()
        return [
            RecordingRule(rules.SLO_FLOOR, f"vector({terms.limit})", described),
            RecordingRule(rules.SLO_ACCEPTANCE_LENGTH, length, named),
            RecordingRule(rules.SLO_BLIND, counts.without_data(seen), named),
        ]
    if is_narrowed:
        requests, bad = counts.tallied_requests()
    else:
        requests, bad = counts.outcomes() if indicator == AVAILABILITY else counts.latency()
    seen = at(rules.SLO_BAD_REQUESTS, one_of("slo", [terms.name]))
    return [
        RecordingRule(rules.SLO_BUDGET, f"vector({terms.limit})", described),
        RecordingRule(rules.SLO_REQUESTS, requests, defined),
        RecordingRule(rules.SLO_BAD_REQUESTS, bad, defined),
        RecordingRule(rules.SLO_BLIND, counts.without_data(seen), named),
    ]


def named_deployment(slo_name: str, deployment: str) -> RecordingRule:
    labels = {"slo": slo_name, "deployment": deployment}
    return RecordingRule(slos.NAMED_DEPLOYMENT, "vector(1)", labels)


def sources(at: Scope) -> Iterator[RecordingRule]:
    """What the objectives' rules and alerts share."""
    # A router asks a prefill engine for one token, and nothing else in vLLM's series marks it.
    one_token = at(f"{slos.VLLM_MAX_TOKENS}_bucket", at_edge(1))
    asked = at(f"{slos.VLLM_MAX_TOKENS}_count")
    yield RecordingRule(
        slos.PREFILL_ENGINE,
        f"group by ({POD}) (\n"
        f"  sum by ({POD}) ({one_token}) > {_PREFILL_SHARE} * sum by ({POD}) ({asked})\n)",
    )
    for indicator in LATENCY_INDICATORS:
        yield RecordingRule(slos.REPLICA_LATENCY, _means(at, indicator), {"indicator": indicator})
    named = f"group by (deployment, slo) ({at(slos.NAMED_DEPLOYMENT)})"
    misspelt = f"{named} unless on (deployment) {at(rules.DEPLOYMENT)}"
    yield RecordingRule(rules.SLO_BLIND, at.at_home(misspelt))


def _means(at: Scope, indicator: str) -> str:
    histogram, by = LATENCY_INDICATORS[indicator], f"sum by ({PLACE}, replica)"

    def own(part: str) -> str:
        return f"{by} (increase({at(f'{histogram}_{part}')}[5m]))"

    def vllm(part: str) -> str:
        named = _vllm_rise(at, at(f"{rules.VLLM_HISTOGRAMS[histogram]}_{part}"))
        for label in ("instance", "pod"):
            named = f'label_replace({named}, "replica", "$1", "{label}", "(.+)")'
        return f"{by} ({named})"

    return (
        f"{own('sum')}\n/ ({own('count')} > 0)\n"
        f"or on ({PLACE}) {vllm('sum')}\n/ ({vllm('count')} > 0)\n"
        f"and on ({PLACE}) {at(rules.DEPLOYMENT)}"
    )


class _Counts:
    """An objective's expressions. A series without `batch` matches only if it names no batch."""

    def __init__(self, at: Scope, indicator: str, is_narrowed: bool, terms: Terms) -> None:
        self._is_narrowed = is_narrowed
        self._at, self._indicator, self._terms = at, indicator, terms
        self._only = f"deployment=~{terms.deployments}"
        self._batch = f'batch=~"{terms.batch}"'
        self._edge = f'"{terms.edge}([.]0)?"'  # a whole number is `5` or `5.0`

    def outcomes(self) -> tuple[str, str]:
        def ended(*outcomes: str) -> str:
            return _increase(self._own(collector.REQUESTS, one_of("outcome", outcomes)))

        judged, failed = ended(GOOD_OUTCOME, BAD_OUTCOME), ended(BAD_OUTCOME)
        vllm_judged = self._vllm(rules.VLLM_FINISHED, 'finished_reason!="abort"')
        vllm_failed = self._vllm(rules.VLLM_FINISHED, 'finished_reason="error"')
        return (
            f"{judged}\nor {self._if_watched(vllm_judged)}",
            f"{failed}\nor 0 * {judged}\nor {self._if_watched(vllm_failed)}",
        )

    def latency(self) -> tuple[str, str]:
        histogram, edge = LATENCY_INDICATORS[self._indicator], f"le=~{self._edge}"
        vllm = rules.VLLM_HISTOGRAMS[histogram]
        judged = _increase(self._own(f"{histogram}_count", self._batch))
        in_time = self._own(f"{histogram}_bucket", self._batch, edge)
        good = _increase(in_time, self._guessed_late())  # a page never rests on a guess
        vllm_judged = self._vllm(f"{vllm}_count", self._batch)
        vllm_good = self._vllm(f"{vllm}_bucket", self._batch, edge)
        tallied, tallied_bad = self.tallied_requests()
        # That no request ran at its batch sizes is not blindness.
        any_batch = self._own(f"{histogram}_bucket", 'batch!=""', edge)
        return (
            f"{judged}\nand {good}\nor {tallied}\n"
            "or " + self._if_watched(f"{vllm_judged}\nand {vllm_good}"),
            f"clamp_min(\n  {judged}\n  - {good},\n0)\nor {tallied_bad}\n"
            "or " + self._if_watched(f"clamp_min(\n  {vllm_judged}\n  - {vllm_good},\n0)") + "\n"
            f"or 0 * group by ({PLACE}) ({any_batch})",
        )

    def acceptance(self) -> tuple[str, str]:
        """The length, and the series that show that it can be measured."""
        if self._is_narrowed:
            return self._tallied(slos.TALLIED_ACCEPTANCE_LENGTH), self._tallied(slos.TALLY_COMPLETE)
        window = f"{slos.FLOOR_WINDOW_MINUTES}m"
        accepted = _increase(self._own(collector.ACCEPTED_TOKENS, self._batch), window=window)
        steps = _increase(self._own(collector.VERIFY_STEPS, self._batch), window=window)
        return (
            f"1 + {accepted}\n/ ({steps} >= {slos.MIN_VERIFY_STEPS})",
            self._own(collector.VERIFY_STEPS, f'batch=~"{self._terms.batch}|.+"'),
        )

    def tallied_requests(self) -> tuple[str, str]:
        return self._tallied(slos.TALLIED_REQUESTS), self._tallied(slos.TALLIED_BAD_REQUESTS)

    def without_data(self, seen: str) -> str:
        """A deployment should have series once it has served, or if nobody scrapes it."""
        at, complete = self._at, self._tallied(slos.TALLY_COMPLETE)
        served = self._own(collector.REQUESTS, one_of("outcome", [GOOD_OUTCOME]))
        due = (
            serving(at, f"({self._own(collector.OUTPUT_TOKENS)} > 0 or {served} > 0)"),
            f"{self._own(monitor.COLLECTOR_LAST_SEEN)} unless on ({PLACE}) {collectors_seen(at)}",
        )
        cut_off = serving(at, f"{self._own(collector.MONITOR_REACHABLE)} == 0")
        gaps = [
            "(" + "\n  or ".join(due) + f")\n  unless on ({PLACE}) {seen}",
            f"{complete} == 0",
            f"{complete} and on ({PLACE}) {cut_off}",
        ]
        if self._indicator in LATENCY_INDICATORS and not self._is_narrowed:
            gaps.append(f"{_increase(self._guessed_late())} > 0")
        return f"group by ({PLACE}) (\n  " + "\n  or ".join(gaps) + "\n)"

    def _own(self, metric: Metric | str, *matchers: str) -> str:
        return self._at(metric, self._only, *matchers)

    def _guessed_late(self) -> str:
        indicator = one_of("indicator", [self._indicator])
        return self._own(slos.GUESSED_LATE, self._batch, indicator, f"edge=~{self._edge}")

    def _tallied(self, gauge: Metric) -> str:
        """All monitors on one database export the same."""
        definition = one_of("definition", [self._terms.definition])
        return f"max by ({PLACE}) ({self._own(gauge, definition)})"

    def _vllm(self, metric: str, *matchers: str) -> str:
        return f"sum by ({PLACE}) ({_vllm_rise(self._at, self._at(metric, *matchers))})"

    def _if_watched(self, vllm: str) -> str:
        return f"{vllm}\nand on ({PLACE}) {self._own(rules.DEPLOYMENT)}"


def _increase(*series: str, window: str = "5m") -> str:
    return f"sum by ({PLACE}) ({' or '.join(f'increase({each}[{window}])' for each in series)})"


def _vllm_rise(at: Scope, series: str) -> str:
    return at.with_deployment(f"increase({series}[5m]) unless on ({POD}) {at(slos.PREFILL_ENGINE)}")
