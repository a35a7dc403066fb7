"""Does the draft still match the target, or did only the traffic change?"""

from grafanalib import core as g

from specwatch.catalogue import collector, monitor
from specwatch.catalogue.metric import Metric
from specwatch.dashboards.board import board
from specwatch.dashboards.panels import NAMESPACE, Column, GrafanaJson, graph, prom, stat, table
from specwatch.dashboards.view import BATCH_COLOURS, NEEDS_SIDECAR, View, by, in_batch_order, named
from specwatch.promql import PLACE

SEVERITIES = {"page": ("page", "red"), "ticket": ("ticket", "orange"), "info": ("info", "blue")}
_NONE = "No speculation"
_FROM_ONE = (1, None)
_ACKNOWLEDGED = {0: ("No", "text"), 1: ("Yes", "blue")}


def dashboard(view: View) -> GrafanaJson:
    return board(
        "speculation",
        "Speculation",
        "Acceptance by position, traffic and replica, against what the baseline expects.",
        {
            "does the draft match?": [
                *_headline(view),
                findings(view, width=24),
                observed_against_expected(view),
                _by_position(view),
            ],
            "is it the traffic?": _traffic(view),
            "is it a replica, or a version?": _replicas(view),
            "what does it cost?": _cost(view),
        },
        variables=view.variables(),
        annotations=view.annotations(),
        repeated=True,
    )


def observed_against_expected(view: View, where: str = "") -> g.Panel:
    return graph(
        "Alpha, observed and expected",
        "Expected follows the mix of traffic: both moving is traffic, and a gap is drift.",
        "percentunit",
        prom(f"max {by()} ({view(monitor.ALPHA_OBSERVED)})", f"{where}observed"),
        prom(f"max {by()} ({view(monitor.ALPHA_EXPECTED)})", f"{where}expected"),
        width=12,
        empty="Needs a monitor with a baseline",
        limits=(None, None),
    )


def findings(view: View, width: int) -> g.Panel:
    detail = f"topk {by('id')} (1, {view(monitor.FINDING_DETAIL)})"
    return table(
        "Open findings",
        "What the detector has to say now. The id leads to the evidence.",
        [
            Column("id", "Finding", width=120, link=view.finding_link),
            NAMESPACE,
            Column("deployment", "Deployment"),
            Column("verdict", "Verdict", width=150),
            Column("severity", "Severity", width=80, words=SEVERITIES),
            Column("changed", "Changed"),
            Column("Value #B", "Length", "percentunit", 80, 0),
            Column("Value #C", "Since", "dateTimeFromNow", 140),
            Column("Value #D", "Acknowledged", None, 120, words=_ACKNOWLEDGED),
        ],
        prom(
            f"group {by('id, verdict, severity')} ({view(monitor.FINDING)})\n"
            f"* on ({PLACE}, id) group_left (changed) {detail}"
        ),
        prom(f"max {by('id')} ({view(monitor.FINDING_LENGTH_CHANGE)})"),
        prom(f"1000 * max {by('id')} ({view(monitor.FINDING_CHANGE_TIME)})"),
        prom(f"min {by('id')} ({view(monitor.FINDING_ACKNOWLEDGED)})"),
        width=width,
        height=5,
        empty="None that Specwatch can see",
    )


def _rejected(view: View) -> str:
    return f"{view.rate(collector.DRAFT_TOKENS)} - {view.rate(collector.ACCEPTED_TOKENS)}"


def _headline(view: View) -> list[g.Panel]:
    observed, expected = view(monitor.ALPHA_OBSERVED), view(monitor.ALPHA_EXPECTED)
    return [
        stat(
            "Acceptance length",
            "Tokens that a verify step yields: 1 + accepted / steps.",
            "none",
            prom(view.acceptance_length()),
            width=6,
            empty=_NONE,
            decimals=2,
        ),
        stat(
            "Alpha against expected",
            "How far recent requests are from what the baseline expects of requests like them.",
            "percentunit",
            prom(f"max {by()} ({observed}) / max {by()} ({expected}) - 1"),
            width=6,
            empty="No baseline yet",
            decimals=1,
        ),
        stat(
            "Acceptance rate",
            "Accepted / drafted. It falls as k grows, on a healthy draft too.",
            "percentunit",
            prom(view.ratio(collector.ACCEPTED_TOKENS, collector.DRAFT_TOKENS)),
            width=6,
            empty=_NONE,
            decimals=1,
        ),
        stat(
            "Wasted draft tokens a second",
            "Drafted and verified, and then thrown away.",
            "short",
            prom(_rejected(view)),
            width=6,
            empty=_NONE,
        ),
    ]


def _by_position(view: View) -> g.Panel:
    return graph(
        "Acceptance by position",
        "The share kept of tokens drafted at each position. A low last one is mostly waste.",
        "percentunit",
        prom(
            view.ratio(collector.POSITION_ACCEPTED, collector.POSITION_DRAFTED, "position"),
            "position {{position}}",
        ),
        width=12,
        empty="The engine reports no positions",
        limits=(0, 1),
    )


def _traffic(view: View) -> list[g.Panel]:
    def cut_by(
        label: str, accepted: Metric, steps: Metric, unknown: str, empty: str
    ) -> list[g.Panel]:
        of_each, legend = view.rate(steps, per=label), f"{{{{{label}}}}}"
        length = f"1 + {view.ratio(accepted, steps, label)}"
        share = f"{of_each} / on ({PLACE}) group_left () ({view.rate(steps)} > 0)"
        whose = "" if "replica" in steps.labels else " It is of all replicas."
        return [
            graph(
                f"Acceptance length by {label}",
                f"Under skew all fall together. One that is low alone misfits the draft.{whose}",
                "none",
                prom(named(length, label, unknown), legend),
                width=12,
                empty=empty,
                limits=_FROM_ONE,
                lowest_first=True,
            ),
            graph(
                f"Mix of {label}s",
                f"The share of verify steps. If only this moves, it is the traffic.{whose}",
                "percentunit",
                prom(named(share, label, unknown), legend),
                width=12,
                empty=empty,
                stacked=True,
                limits=(0, 1),
            ),
        ]

    workloads = (collector.ACCEPTED_TOKENS, collector.VERIFY_STEPS)
    contexts = (collector.CONTEXT_ACCEPTED_TOKENS, collector.CONTEXT_VERIFY_STEPS)
    adapters = (collector.ADAPTER_ACCEPTED_TOKENS, collector.ADAPTER_VERIFY_STEPS)
    return [
        *cut_by("workload", *workloads, "no label", _NONE),
        *cut_by("context", *contexts, "unknown", NEEDS_SIDECAR),
        *cut_by("adapter", *adapters, "no adapter", NEEDS_SIDECAR),
    ]


def _replicas(view: View) -> list[g.Panel]:
    length = view.acceptance_length("replica")
    versions = "target, draft, method, engine_version, source"
    identity = f"group {by('replica', versions)} ({view(collector.IDENTITY)})"
    return [
        graph(
            "Acceptance length across replicas",
            "A lowest line that leaves the median is one bad replica, or sticky routing.",
            "none",
            prom(f"max {by()} ({length})", "highest"),
            prom(f"quantile {by()} (0.5, {length})", "median"),
            prom(f"min {by()} ({length})", "lowest"),
            width=10,
            empty=_NONE,
            colours={"highest": "blue", "median": "green", "lowest": "orange"},
            limits=_FROM_ONE,
        ),
        table(
            "Replicas, the lowest first",
            "What each replica serves, and its acceptance length now.",
            [
                NAMESPACE,
                Column("replica", "Replica"),
                Column("Value", "Length", "none", 80, 2),
                Column("target", "Target"),
                Column("draft", "Draft"),
                Column("method", "Method", width=80),
                Column("engine_version", "Engine", width=120),
                Column("source", "Source", width=100),
            ],
            prom(f"{identity} * on ({PLACE}, replica) group_left () ({length})"),
            width=14,
            height=8,
            empty=_NONE,
            sort_by="Length",
        ),
    ]


def _cost(view: View) -> list[g.Panel]:
    accepted = view.rate(collector.ACCEPTED_TOKENS, 'batch!=""', per="batch")
    steps = view.rate(collector.VERIFY_STEPS, 'batch!=""', per="batch")
    return [
        graph(
            "Draft tokens a second",
            "Wasted ones cost the target compute, which matters most at large batches.",
            "short",
            prom(view.rate(collector.ACCEPTED_TOKENS), "accepted"),
            prom(_rejected(view), "wasted"),
            width=12,
            empty=_NONE,
            stacked=True,
            colours={"accepted": "green", "wasted": "orange"},
        ),
        graph(
            "Acceptance length by batch",
            "It should not depend on the batch, unless k does.",
            "none",
            prom(in_batch_order(f"1 + {accepted} / ({steps} > 0)"), "{{batch}}"),
            width=12,
            empty=NEEDS_SIDECAR,
            colours=BATCH_COLOURS,
            limits=_FROM_ONE,
        ),
    ]
