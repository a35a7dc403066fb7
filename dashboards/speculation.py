"""Does the draft still match the target, or did only the traffic change?"""

from grafanalib import core as g

from specwatch.catalogue import collector, monitor
from specwatch.dashboards.board import board
from specwatch.dashboards.panels import Column, Json, graph, prom, stat, table
from specwatch.dashboards.view import BATCH_COLOURS, NEEDS_SIDECAR, View, in_batch_order, named

_NONE = "No speculation"
_FROM_ONE = (1, None)


def dashboard(view: View) -> Json:
    return board(
        "speculation",
        "Speculation",
        "Acceptance by position, workload and replica, against what the baseline expects.",
        {
            "": [*_headline(view), observed_against_expected(view), _by_position(view)],
            "Is it the traffic?": _traffic(view),
            "Is it a replica, or a version?": _replicas(view),
            "What does it cost?": _cost(view),
        },
        variables=view.variables(several_deployments=False),
        annotations=view.annotations(),
    )


def observed_against_expected(view: View) -> g.Panel:
    return graph(
        "Alpha, observed and expected",
        "Expected follows the mix of traffic: both moving is traffic, and a gap is drift.",
        "percentunit",
        prom(f"max by (deployment) ({view(monitor.ALPHA_OBSERVED)})", "{{deployment}}: observed"),
        prom(f"max by (deployment) ({view(monitor.ALPHA_EXPECTED)})", "{{deployment}}: expected"),
        empty="Needs a monitor with a baseline",
        limits=(None, None),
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
            prom(f"max({observed}) / max({expected}) - 1"),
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
        empty="The engine reports no positions",
        limits=(0, 1),
    )


def _traffic(view: View) -> list[g.Panel]:
    steps = view.rate(collector.VERIFY_STEPS, by="workload")
    share = f"{steps} / on () group_left () ({view.rate(collector.VERIFY_STEPS)} > 0)"
    return [
        graph(
            "Acceptance length by workload",
            "Under skew all fall together. Labels come from clients, through the tap or the relay.",
            "none",
            prom(named(view.acceptance_length("workload"), "workload", "no label"), "{{workload}}"),
            empty=_NONE,
            limits=_FROM_ONE,
        ),
        graph(
            "Mix of workloads",
            "Each workload's share of verify steps. If only this moves, it is the traffic.",
            "percentunit",
            prom(named(share, "workload", "no label"), "{{workload}}"),
            empty=_NONE,
            stacked=True,
            limits=(0, 1),
        ),
    ]


def _replicas(view: View) -> list[g.Panel]:
    length = view.acceptance_length("replica")
    versions = "target, draft, method, engine_version, source"
    identity = f"group by (replica, {versions}) ({view(collector.IDENTITY)})"
    return [
        graph(
            "Acceptance length across replicas",
            "A lowest line that leaves the median is one bad replica, or sticky routing.",
            "none",
            prom(f"max({length})", "highest"),
            prom(f"quantile(0.5, {length})", "median"),
            prom(f"min({length})", "lowest"),
            width=10,
            empty=_NONE,
            colours={"highest": "blue", "median": "green", "lowest": "orange"},
            limits=_FROM_ONE,
        ),
        table(
            "Replicas, the lowest first",
            "What each replica serves, and its acceptance length now.",
            [
                Column("replica", "Replica"),
                Column("Value", "Length", "none", 80, 2),
                Column("target", "Target"),
                Column("draft", "Draft"),
                Column("method", "Method", width=80),
                Column("engine_version", "Engine", width=120),
                Column("source", "Source", width=100),
            ],
            prom(f"{identity} * on (replica) group_left () ({length})"),
            width=14,
            height=8,
            empty=_NONE,
            sort_by="Length",
        ),
    ]


def _cost(view: View) -> list[g.Panel]:
    accepted = view.rate(collector.ACCEPTED_TOKENS, 'batch!=""', by="batch")
    steps = view.rate(collector.VERIFY_STEPS, 'batch!=""', by="batch")
    return [
        graph(
            "Draft tokens a second",
            "Wasted ones cost the target compute, which matters most at large batches.",
            "short",
            prom(view.rate(collector.ACCEPTED_TOKENS), "accepted"),
            prom(_rejected(view), "wasted"),
            empty=_NONE,
            stacked=True,
            colours={"accepted": "green", "wasted": "orange"},
        ),
        graph(
            "Acceptance length by batch",
            "It should not depend on the batch, unless k does.",
            "none",
            prom(in_batch_order(f"1 + {accepted} / ({steps} > 0)"), "{{batch}}"),
            empty=NEEDS_SIDECAR,
            colours=BATCH_COLOURS,
            limits=_FROM_ONE,
        ),
    ]
