"""Where does the time go, and at which batch sizes?"""

from grafanalib import core as g

from specwatch.catalogue import collector
from specwatch.catalogue.metric import Histogram
from specwatch.dashboards.board import board
from specwatch.dashboards.panels import Json, graph, heatmap, prom
from specwatch.dashboards.view import (
    BATCH_COLOURS,
    NEEDS_SIDECAR,
    NEEDS_TAP,
    View,
    in_batch_order,
    named,
)

_NO_HISTOGRAM = "Needs a collector, or vLLM's own series"
_BY_BATCH = "Batch buckets need the tap or the relay, which estimates them."


def dashboard(view: View) -> Json:
    return board(
        "latency",
        "Latency",
        "Percentiles by batch bucket, heatmaps, and the queue.",
        {
            "Load and queue": _queue(view),
            "Time to first token": _by_batch(
                view, collector.TIME_TO_FIRST_TOKEN, "From arrival, so with the queue."
            ),
            "Time per output token": _by_batch(
                view, collector.TIME_PER_OUTPUT_TOKEN, "What speculation is there to lower."
            ),
            "Request duration": _by_batch(
                view, collector.REQUEST_DURATION, "It follows the length of outputs."
            ),
            "Engine step": _by_batch(
                view, collector.STEP_DURATION, "It does not depend on acceptance.", NEEDS_TAP
            ),
        },
        variables=view.variables(several_deployments=False),
        annotations=view.annotations(),
    )


def _beyond(histogram: Histogram) -> dict[str, tuple[str, str]]:
    """Prometheus gives the last edge for any quantile that lies past it."""
    edge_s = f"{histogram.buckets[-1]:g}"
    return {edge_s: (f"> {edge_s} s", "red")}


def _by_batch(
    view: View, histogram: Histogram, meaning: str, empty: str = _NO_HISTOGRAM
) -> list[g.Panel]:
    def percentile(percent: int) -> g.Panel:
        query = f"histogram_quantile({percent / 100}, {view.buckets(histogram, 'batch, le')}) >= 0"
        return graph(
            f"p{percent} by batch",
            f"{meaning} {empty + '.' if empty == NEEDS_TAP else _BY_BATCH}",
            "s",
            prom(
                named(in_batch_order(query), "batch", "any batch"),
                "{{batch}}",
                exemplars=percent == 99,
            ),
            width=8,
            empty=empty,
            colours=BATCH_COLOURS,
            words=_beyond(histogram),
        )

    return [percentile(50), percentile(99), _spread(view, histogram, empty)]


def _spread(view: View, histogram: Histogram, empty: str, title: str = "Spread") -> g.Panel:
    return heatmap(
        title,
        "How many fall in each bucket, a second. With tracing on, dots are traces.",
        prom(view.buckets(histogram), "{{le}}", exemplars=True),
        empty=empty,
    )


def _queue(view: View) -> list[g.Panel]:
    waits = view.buckets(collector.QUEUE_WAIT)
    live = view(collector.QUEUE_WAIT_LIVE)
    return [
        graph(
            "Requests in the engines",
            "Being served, and waiting for a place in a batch.",
            "short",
            prom(f"sum({view(collector.REQUESTS_RUNNING)})", "running"),
            prom(f"sum({view(collector.REQUESTS_WAITING)})", "waiting"),
            stacked=True,
            empty="No engine answers",
            colours={"running": "green", "waiting": "orange"},
        ),
        graph(
            "Requests by batch",
            "Finished requests, by the mean size of the batches that they ran in.",
            "reqps",
            prom(
                in_batch_order(
                    view.rate(collector.REQUEST_DURATION, 'batch!=""', by="batch", suffix="_count")
                ),
                "{{batch}}",
            ),
            stacked=True,
            empty=NEEDS_SIDECAR,
            colours=BATCH_COLOURS,
        ),
        graph(
            "Oldest waiting request",
            "How long it has waited so far. Unlike the others, this rises while an engine hangs.",
            "s",
            prom(f"max({live})", "worst replica"),
            prom(f"quantile(0.5, {live})", "median replica"),
            width=8,
            empty=NEEDS_TAP,
            colours={"worst replica": "orange", "median replica": "green"},
        ),
        graph(
            "Queue wait",
            "Of finished requests. vLLM's own series cannot show a wait under 0.3 s.",
            "s",
            prom(f"histogram_quantile(0.99, {waits})", "p99", exemplars=True),
            prom(f"histogram_quantile(0.5, {waits})", "p50"),
            width=8,
            empty=_NO_HISTOGRAM,
            colours={"p99": "orange", "p50": "green"},
            words=_beyond(collector.QUEUE_WAIT),
        ),
        _spread(view, collector.QUEUE_WAIT, _NO_HISTOGRAM, "Spread of queue wait"),
    ]
