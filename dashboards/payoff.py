"""Does speculation pay at the batch sizes that we run, in time and in dollars?"""

from grafanalib import core as g

from specwatch.catalogue import payoff
from specwatch.catalogue.metric import Metric
from specwatch.dashboards.board import board
from specwatch.dashboards.panels import (
    NAMESPACE,
    Column,
    GrafanaJson,
    Thresholds,
    graph,
    prom,
    stat,
    table,
)
from specwatch.dashboards.view import BATCH_COLOURS, View, by, in_batch_order
from specwatch.promql import PLACE, mean_speedup

_NEEDS_CURVE = "Needs the tap or the relay, and a curve in `payoff`"
_NEEDS_PRICE = "Needs the tap or the relay, and `gpu_hour_dollars`"
_PAYS: Thresholds = ((None, "red"), (0.95, "yellow"), (1.05, "green"))


def dashboard(view: View) -> GrafanaJson:
    return board(
        "payoff",
        "Payoff",
        "Estimated speed-up, break-even and cost by batch bucket, for a whole deployment.",
        {"the last 15 minutes": [*_headline(view), _now(view)], "over time": _history(view)},
        variables=view.variables(),
        annotations=view.annotations(),
        repeated=True,
        links={"Report: savings, and what to retrain on": f"{view.at.monitor_url}/report"},
    )


def _by_batch(view: View, estimate: Metric) -> str:
    return f"max {by('method, batch')} ({view(estimate)})"


def _headline(view: View) -> list[g.Panel]:
    speedup, cost, requests = (
        _by_batch(view, each) for each in (payoff.SPEEDUP, payoff.COST, payoff.PAYOFF_REQUESTS)
    )

    def weighted(figure: str) -> g.Target:
        return prom(f"sum {by()} ({requests} * {figure}) / sum {by()} ({requests} and {figure})")

    return [
        stat(
            "Speed-up",
            "Estimated over the last 15 minutes, and weighted by each batch bucket's requests.",
            "suffix:×",
            prom(mean_speedup(view(payoff.SPEEDUP), view(payoff.PAYOFF_REQUESTS))),
            width=8,
            empty=_NEEDS_CURVE,
            decimals=2,
            steps=_PAYS,
        ),
        stat(
            "Requests that it slows",
            "The share that ran in batch buckets whose speed-up is under 1.",
            "percentunit",
            weighted(f"({speedup} < bool 1)"),
            width=8,
            empty=_NEEDS_CURVE,
            decimals=0,
        ),
        stat(
            "Cost of a million tokens",
            "Of output, weighted by each batch bucket's requests. Idle time is not in it.",
            "currencyUSD",
            weighted(cost),
            width=8,
            empty=_NEEDS_PRICE,
            decimals=2,
        ),
    ]


def _now(view: View) -> g.Panel:
    columns = {
        payoff.PAYOFF_REQUESTS: Column("Value #A", "Requests", "short"),
        payoff.SPEEDUP: Column("Value #B", "Speed-up", "suffix:×", decimals=2, steps=_PAYS),
        payoff.BREAK_EVEN_LENGTH: Column("Value #C", "Break-even length", "none", decimals=2),
        payoff.ADVISED_K: Column("Value #D", "Advised k", "none"),
        payoff.COST: Column("Value #E", "A million tokens", "currencyUSD", decimals=2),
    }
    return table(
        "By batch",
        "Estimates from the last 15 minutes. Confirm an advised k with `specwatch bench`.",
        [NAMESPACE, Column("batch", "Batch"), Column("method", "Method"), *columns.values()],
        *(prom(in_batch_order(_by_batch(view, estimate))) for estimate in columns),
        height=9,
        empty="Needs the tap or the relay, and requests",
        sort_by="Batch",
    )


def _history(view: View) -> list[g.Panel]:
    def of_methods(worst: str, estimate: Metric) -> g.Target:
        return prom(in_batch_order(f"{worst} {by('batch')} ({view(estimate)})"), "{{batch}}")

    length = view.acceptance_length()
    return [
        graph(
            "Speed-up by batch",
            "Under the dashed line, speculation loses. Of two methods, the worse is shown.",
            "suffix:×",
            of_methods("min", payoff.SPEEDUP),
            empty=_NEEDS_CURVE,
            colours=BATCH_COLOURS,
            marks=((None, "transparent"), (1, "red")),
        ),
        graph(
            "Break-even length by batch",
            "Speculation pays in the buckets that lie under the acceptance length.",
            "none",
            of_methods("max", payoff.BREAK_EVEN_LENGTH),
            prom(
                f"{length} and on ({PLACE}) {view(payoff.BREAK_EVEN_LENGTH)}", "acceptance length"
            ),
            empty=_NEEDS_CURVE,
            colours=BATCH_COLOURS | {"acceptance length": "text"},
        ),
        graph(
            "Cost of a million tokens by batch",
            "A large batch shares the GPU among more. Of two methods, the dearer is shown.",
            "currencyUSD",
            of_methods("max", payoff.COST),
            empty=_NEEDS_PRICE,
            colours=BATCH_COLOURS,
        ),
    ]
