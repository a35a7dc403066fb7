"""Are we inside our SLOs, is anything open, and can Specwatch see?"""

from grafanalib import core as g

from specwatch.catalogue import collector, monitor, rules
from specwatch.dashboards.board import board
from specwatch.dashboards.panels import Column, Json, graph, prom, stat, table
from specwatch.dashboards.speculation import observed_against_expected
from specwatch.dashboards.view import NEEDS_RULES, View, picked

SEVERITIES = {"page": ("page", "red"), "ticket": ("ticket", "orange"), "info": ("info", "blue")}
_STATES = {
    0: ("No data", "purple"),
    1: ("Burning fast", "red"),
    2: ("Burning", "orange"),
    3: ("Under the floor", "orange"),
    4: ("Budget spent", "yellow"),
    5: ("Met", "green"),
}


def dashboard(view: View) -> Json:
    return board(
        "overview",
        "Overview",
        "SLOs, error budgets and open findings.",
        {
            "": [*_headline(view), _slos(view), _findings(view), _alerts(view)],
            "Error budgets": _budgets(view),
            "Traffic": [_requests(view), observed_against_expected(view)],
        },
        variables=view.variables(several_deployments=True),
        annotations=view.annotations(),
    )


def _alert_series(view: View, *matchers: str) -> str:
    """Those of the picked deployments, and those that concern all."""
    here = picked("deployment").removesuffix("`") + "|`"
    return view.at("ALERTS", 'alertname=~"Specwatch.+"', here, *matchers)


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
            "Alerts of severity `page` that fire now.",
            "none",
            count('severity="page"', 'alertstate="firing"'),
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
            prom(f"count(group by (deployment, replica) ({view(collector.IDENTITY)}))"),
            empty="None",
        ),
        stat(
            "Output tokens a second",
            "Over all picked replicas.",
            "short",
            prom(view.rate(collector.OUTPUT_TOKENS)),
        ),
        stat(
            "Acceptance length",
            "Tokens that a verify step yields. At 1, speculation gains nothing.",
            "none",
            prom(view.acceptance_length()),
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
        f"{length} < on (slo) group_left () {floor}",
        f"{view(rules.SLO_BUDGET_LEFT)} < 0",
        f"{view(rules.SLO_BAD_REQUESTS)} or {length}",
    )
    state = "\nor ".join(
        f"{code} * group by (deployment, slo) ({series})"
        for code, series in zip(_STATES, worst_first, strict=True)
    )
    objectives = f"group by (slo, objective) ({view(rules.SLO_BUDGET)} or {floor})"
    spent = ((None, "text"), (-1e9, "red"), (0, "orange"), (0.25, "green"))
    return table(
        "SLOs",
        "Each objective, the worst first. They are judged for a whole deployment.",
        [
            Column("deployment", "Deployment", width=220),
            Column("objective", "Objective"),
            Column("Value #A", "State", width=140, words=_STATES),
            Column("Value #B", "Missed, last hour", "percentunit", 150, 2),
            Column("Value #C", "Budget left", "percentunit", 130, 0, spent),
        ],
        prom(f"({state})\n* on (slo) group_left (objective) {objectives}"),
        prom(f"max by (deployment, slo) ({view(rules.SLO_BAD_RATIO['1h'])})"),
        prom(f"max by (deployment, slo) ({view(rules.SLO_BUDGET_LEFT)})"),
        height=8,
        empty="Needs the generated rules, and traffic",
        sort_by="State",
    )


def _findings(view: View) -> g.Panel:
    detail = f"group by (deployment, id, changed) ({view(monitor.FINDING_DETAIL)})"
    return table(
        "Open findings",
        "What the detector has to say now. The id leads to the evidence.",
        [
            Column("id", "Finding", width=120, link=view.finding_link),
            Column("deployment", "Deployment"),
            Column("verdict", "Verdict", width=150),
            Column("severity", "Severity", width=80, words=SEVERITIES),
            Column("changed", "Changed"),
            Column("Value #B", "Length", "percentunit", 80, 0),
            Column("Value #C", "Since", "dateTimeFromNow", 140),
        ],
        prom(
            f"group by (deployment, id, verdict, severity) ({view(monitor.FINDING)})\n"
            f"* on (deployment, id) group_left (changed) {detail}"
        ),
        prom(f"max by (deployment, id) ({view(monitor.FINDING_LENGTH_CHANGE)})"),
        prom(f"1000 * max by (deployment, id) ({view(monitor.FINDING_CHANGE_TIME)})"),
        width=15,
        height=5,
        empty="None that Specwatch can see",
    )


def _alerts(view: View) -> g.Panel:
    alerts = _alert_series(view, 'severity!="info"')
    return table(
        "Alerts",
        "Pages and tickets that fire, or soon will.",
        [
            Column("alertname", "Alert"),
            Column("deployment", "Deployment", width=120),
            Column("severity", "Severity", width=80, words=SEVERITIES),
            Column("alertstate", "State", width=80),
        ],
        prom(f"group by (alertname, deployment, severity, alertstate) ({alerts})"),
        width=9,
        height=5,
        sort_by="Severity",
    )


def _budgets(view: View) -> list[g.Panel]:
    legend = "{{deployment}}: {{slo}}"
    missed = view(rules.SLO_BAD_RATIO["1h"])
    return [
        graph(
            "Burn rate over an hour",
            "At 1 the budget lasts exactly its period. Over 30 days, a page is due at 14.4.",
            "suffix:×",
            prom(f"{missed} / on (slo) group_left () {view(rules.SLO_BUDGET)}", legend),
            empty=NEEDS_RULES,
            at_least=2,
            marks=((None, "transparent"), (1, "orange")),
        ),
        graph(
            "Budget left",
            "Of the period's error budget, over as much of the period as Prometheus keeps.",
            "percentunit",
            prom(f"clamp_min({view(rules.SLO_BUDGET_LEFT)}, 0)", legend),
            empty=NEEDS_RULES,
            limits=(0, 1),
        ),
    ]


def _requests(view: View) -> g.Panel:
    vllm = view.vllm_rate(rules.VLLM_FINISHED, "finished_reason")
    return graph(
        "Requests by outcome",
        "Finished requests. Only the relay sees HTTP errors.",
        "reqps",
        prom(
            f"{view.rate(collector.REQUESTS, by='outcome')} or on () {vllm}",
            "{{outcome}}{{finished_reason}}",
        ),
        stacked=True,
        colours={"ok": "green", "aborted": "blue", "client_error": "yellow", "server_error": "red"},
    )
