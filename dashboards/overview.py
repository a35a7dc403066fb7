"""Are we inside our SLOs, is anything open, and can Specwatch see?"""

from grafanalib import core as g

from specwatch.catalogue import collector, monitor, rules
from specwatch.dashboards.board import board
from specwatch.dashboards.panels import NAMESPACE, Column, GrafanaJson, graph, prom, stat, table
from specwatch.dashboards.speculation import SEVERITIES, findings, observed_against_expected
from specwatch.dashboards.view import NEEDS_RULES, WHERE, View, by, per_second, picked
from specwatch.promql import one_of

_WHERE = f"{WHERE}: "
_STATES = {
    0: ("No data", "purple"),
    1: ("Burning fast", "red"),
    2: ("Burning", "orange"),
    3: ("Under the floor", "orange"),
    4: ("Budget spent", "yellow"),
    5: ("Met", "green"),
    6: ("No requests", "text"),
}


def dashboard(view: View) -> GrafanaJson:
    return board(
        "overview",
        "Overview",
        "SLOs, error budgets and open findings.",
        {
            "": [*_headline(view), _slos(view), findings(view, width=15), _alerts(view)],
            "Error budgets": [burn_rate(view, _WHERE), _budget_left(view)],
            "Traffic": [_requests(view), observed_against_expected(view, _WHERE)],
        },
        variables=view.variables(),
        annotations=view.annotations(),
    )


def _alert_series(view: View, *matchers: str) -> str:
    """Those of the picked deployments, and those that concern all, wherever their monitor runs."""
    places = ((picked("namespace"), picked("deployment")), ('deployment=""',))
    return " or ".join(
        view.at("ALERTS", 'alertname=~"Specwatch.+"', *place, *matchers) for place in places
    )


def _headline(view: View) -> list[g.Panel]:
    def count(*matchers: str) -> g.Target:
        rules_run = view.at("ALERTS", 'kind="watchdog"')
        return prom(f"count({_alert_series(view, *matchers)}) or 0 * group({rules_run})")

    return [
        stat(
            "Blind spots",
            "Reasons, pending or firing, for which Specwatch cannot see. With any, trust no green.",
            "none",
            count('kind="blind"'),
            empty=NEEDS_RULES,
            steps=((None, "green"), (1, "red")),
            words={0: ("None", "green")},
        ),
        stat(
            "Pages",
            "Alerts that page, and fire now.",
            "none",
            count(
                one_of("severity", [view.at.settings.alerting.severities.page]),
                'alertstate="firing"',
            ),
            empty=NEEDS_RULES,
            steps=((None, "text"), (1, "red")),
        ),
        stat(
            "Baseline",
            "How much of it is learned. Until it is whole, only a dead draft is noticed.",
            "percentunit",
            prom(f"min({view(monitor.BASELINE_PROGRESS)})"),
            empty="No monitor",
            decimals=0,
            steps=((None, "orange"),),
            words={1: ("Learned", "green")},
        ),
        stat(
            "Replicas",
            "Engines that are watched now.",
            "none",
            prom(f"count(group {by('replica')} ({view(collector.IDENTITY)}))"),
            empty="None",
        ),
        stat(
            "Output tokens a second",
            "Over all picked replicas.",
            "short",
            prom(f"sum({view.rate(collector.OUTPUT_TOKENS)})"),
        ),
        stat(
            "Acceptance length",
            "Tokens that a verify step yields, in the lowest deployment. At 1, nothing is gained.",
            "none",
            prom(f"min({view.acceptance_length()})"),
            empty="No speculation",
            decimals=2,
        ),
    ]


def _slos(view: View) -> g.Panel:
    length, floor = view(rules.SLO_ACCEPTANCE_LENGTH), view(rules.SLO_FLOOR)
    worst_first = (
        view(rules.SLO_BLIND),
        view(rules.SLO_BURNING, 'pace="fast"'),
        view(rules.SLO_BURNING, 'pace="slow"'),
        f"{length} < on (slo) group_left () max by (slo) ({floor})",
        f"{view(rules.SLO_BUDGET_LEFT)} < 0",
        f"{view(rules.SLO_BAD_RATIO['1h'])} or {length}",
        view(rules.SLO_BAD_REQUESTS),
    )
    state = "\nor ".join(
        f"{code} * group {by('slo')} ({series})"
        for code, series in zip(_STATES, worst_first, strict=True)
    )
    objectives = (
        f"topk by (slo) (1, group by (slo, objective) ({view(rules.SLO_BUDGET)} or {floor}))"
    )
    spent = ((None, "text"), (-1e9, "red"), (0, "orange"), (0.25, "green"))
    return table(
        "SLOs",
        "Each objective, the worst first. They are judged for a whole deployment.",
        [
            NAMESPACE,
            Column("deployment", "Deployment", width=220),
            Column("objective", "Objective"),
            Column("Value #A", "State", width=140, words=_STATES),
            Column("Value #B", "Missed, last hour", "percentunit", 150, 2),
            Column("Value #C", "Budget left", "percentunit", 130, 0, spent),
        ],
        prom(f"({state})\n* on (slo) group_left (objective) {objectives}"),
        prom(f"max {by('slo')} ({view(rules.SLO_BAD_RATIO['1h'])})"),
        prom(f"max {by('slo')} ({view(rules.SLO_BUDGET_LEFT)})"),
        height=8,
        empty="Needs the generated rules, and traffic",
        sort_by="State",
    )


def _alerts(view: View) -> g.Panel:
    alerts = _alert_series(view, 'severity!="info"', 'kind!="watchdog"')
    named = view.at.settings.alerting.severities
    severities = {named.page: SEVERITIES["page"], named.ticket: SEVERITIES["ticket"]}
    return table(
        "Alerts",
        "Pages and tickets that fire, or soon will.",
        [
            Column("alertname", "Alert"),
            NAMESPACE,
            Column("deployment", "Deployment", width=120),
            Column("severity", "Severity", width=80, words=severities),
            Column("alertstate", "State", width=80),
        ],
        prom(f"group {by('alertname, severity, alertstate')} ({alerts})"),
        width=9,
        height=5,
        sort_by="Severity",
    )


def burn_rate(view: View, where: str = "", width: int = 12) -> g.Panel:
    missed = f"max {by('slo')} ({view(rules.SLO_BAD_RATIO['1h'])})"
    budget = f"max by (slo) ({view(rules.SLO_BUDGET)})"
    return graph(
        "Burn rate",
        "Over an hour. At 1 the budget lasts exactly its period; over 30 days, 14.4 pages.",
        "suffix:×",
        prom(f"{missed} / on (slo) group_left () {budget}", where + "{{slo}}"),
        width=width,
        empty=NEEDS_RULES,
        at_least=2,
        marks=((None, "transparent"), (1, "orange")),
    )


def _budget_left(view: View) -> g.Panel:
    return graph(
        "Budget left",
        "Of the period's error budget, over as much of the period as Prometheus keeps.",
        "percentunit",
        prom(f"clamp_min({view(rules.SLO_BUDGET_LEFT)}, 0)", _WHERE + "{{slo}}"),
        width=12,
        empty=NEEDS_RULES,
        limits=(0, 1),
    )


def _requests(view: View) -> g.Panel:
    finished = per_second(view(collector.REQUESTS))
    return graph(
        "Requests by outcome",
        "Finished requests, of all that is picked. Only the relay sees HTTP errors.",
        "reqps",
        prom(f"sum by (outcome) ({finished})", "{{outcome}}"),
        width=12,
        stacked=True,
        colours={"ok": "green", "aborted": "blue", "client_error": "yellow", "server_error": "red"},
    )
