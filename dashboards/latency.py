"""Why are requests slow, on which replicas, and at which batch sizes?"""

from grafanalib import core as g

from specwatch.catalogue import collector, rules
from specwatch.catalogue.metric import Histogram, Metric
from specwatch.dashboards.board import board
from specwatch.dashboards.overview import burn_rate
from specwatch.dashboards.panels import NAMESPACE, Column, GrafanaJson, graph, heatmap, prom, table
from specwatch.dashboards.view import (
    BATCH_COLOURS,
    NEEDS_SIDECAR,
    NEEDS_TAP,
    Query,
    Select,
    View,
    by,
    in_batch_order,
    named,
    per_second,
)

_NO_SERIES = "Needs a collector, or vLLM's own series with Replica on All"
_BY_BATCH = "Batch buckets need the tap or the relay, which estimates them."
_RATE, _RECENT = "$__rate_interval", "5m"
_NAMED_STALLS, _NAMED_AFTER_S = 5, 10
_FULL = 0.9


def dashboard(view: View) -> GrafanaJson:
    return board(
        "latency",
        "Latency",
        "Why requests are slow and on which replicas, and percentiles by batch bucket.",
        {
            "why requests are slow": [_replicas(view), *_causes(view)],
            "load and queue": _queue(view),
            "time to first token": _by_batch(
                view, collector.TIME_TO_FIRST_TOKEN, "From arrival, so with the queue."
            ),
            "time per output token": _by_batch(
                view, collector.TIME_PER_OUTPUT_TOKEN, "What speculation is there to lower."
            ),
            "request duration": _by_batch(
                view, collector.REQUEST_DURATION, "It follows the length of outputs."
            ),
            "engine step": _by_batch(
                view, collector.STEP_DURATION, "It does not depend on acceptance.", NEEDS_TAP
            ),
        },
        variables=view.variables(),
        annotations=view.annotations(),
        repeated=True,
    )


def _gauge(metric: Metric) -> Query:
    return lambda select: select(metric)


def _mean(histogram: Histogram) -> Query:
    def query(select: Select) -> str:
        total, count = (
            f"sum without (batch) (rate({select(histogram, suffix=suffix)}[{_RECENT}]))"
            for suffix in ("_sum", "_count")
        )
        return f"{total} / ({count} > 0)"

    return query


def _preemptions_a_minute(window: str) -> Query:
    return lambda select: f"60 * rate({select(collector.PREEMPTIONS)}[{window}])"


def _prefix_hits(window: str) -> Query:
    return lambda select: (
        f"rate({select(collector.PREFIX_CACHE_HIT)}[{window}])"
        f" / (rate({select(collector.PREFIX_CACHE_QUERIED)}[{window}]) > 0)"
    )


def _replicas(view: View) -> g.Panel:
    """A table, since 200 lines name nobody. It has means, which no bucket's edge rounds."""
    full = ((None, "text"), (_FULL, "red"))
    any_at_all = ((None, "text"), (0.01, "orange"))

    def either(query: Query) -> str:
        return view.or_vllm(query, named=True)

    running = view.with_role(either(_gauge(collector.REQUESTS_RUNNING)))
    figures = {
        Column("A", "First token", "s"): either(_mean(collector.TIME_TO_FIRST_TOKEN)),
        Column("B", "Per token", "s"): either(_mean(collector.TIME_PER_OUTPUT_TOKEN)),
        Column("C", "Step", "s"): _mean(collector.STEP_DURATION)(view),
        Column("D", "Running", "none"): running,
        Column("E", "Waiting", "none"): either(_gauge(collector.REQUESTS_WAITING)),
        Column("F", "Deferred", "none"): either(_gauge(collector.REQUESTS_DEFERRED)),
        Column("G", "KV cache", "percentunit", decimals=0, steps=full): either(
            _gauge(collector.KV_CACHE_USED)
        ),
        Column("H", "Preempted/min", "none", decimals=1, steps=any_at_all): either(
            _preemptions_a_minute(_RECENT)
        ),
        Column("I", "Prefix hits", "percentunit", decimals=0): either(_prefix_hits(_RECENT)),
    }
    return table(
        "Replicas, the slowest first",
        "Means of the range's last 5 minutes, and the load at its end. Click a heading to sort.",
        [
            NAMESPACE,
            Column("replica", "Replica", width=280),
            Column("role", "Role", width=80),
            *(column._replace(source=f"Value #{column.source}") for column in figures),
        ],
        *(
            prom(f"max {by('replica', 'role' if query is running else '')} ({query})")
            for query in figures.values()
        ),
        height=8,
        empty=_NO_SERIES,
        sort_by="First token",
        descending=True,
    )


def _worst_and_median(series: str, worst: str = "max") -> list[g.Target]:
    return [
        prom(f"{worst} {by('role')} ({series})", "{{role}} worst replica"),
        prom(f"quantile {by('role')} (0.5, {series})", "{{role}} median replica"),
    ]


def _causes(view: View) -> list[g.Panel]:
    def across_replicas(query: Query, worst: str = "max") -> list[g.Target]:
        return _worst_and_median(view.with_role(view.or_vllm(query)), worst)

    colours = {"worst replica": "orange", "median replica": "green"}
    states = {
        "running": collector.REQUESTS_RUNNING,
        "waiting": collector.REQUESTS_WAITING,
        "deferred": collector.REQUESTS_DEFERRED,
    }
    return [
        burn_rate(view, width=8),
        graph(
            "Requests in the engines",
            "More replicas help those that wait, not those deferred for a KV peer or a grammar.",
            "short",
            *(
                prom(
                    f"sum {by('role')} ({view.with_role(view.or_vllm(_gauge(metric)))})",
                    "{{role}} " + state,
                )
                for state, metric in states.items()
            ),
            stacked=True,
            empty=_NO_SERIES,
            colours={"running": "green", "waiting": "orange", "deferred": "purple"},
        ),
        graph(
            "Oldest waiting request",
            "How long it has waited so far. Unlike the others, this rises while an engine hangs.",
            "s",
            *_worst_and_median(view.with_role(view(collector.QUEUE_WAIT_LIVE))),
            empty=NEEDS_TAP,
            colours=colours,
        ),
        graph(
            "KV cache in use",
            "When it is full, new requests wait and running ones are preempted.",
            "percentunit",
            *across_replicas(_gauge(collector.KV_CACHE_USED)),
            empty=_NO_SERIES,
            colours=colours,
            limits=(0, 1),
            marks=((None, "transparent"), (_FULL, "red")),
        ),
        graph(
            "Preemptions a minute",
            "Running requests that were put back for want of KV cache, and are computed again.",
            "short",
            *across_replicas(_preemptions_a_minute(_RATE)),
            empty=_NO_SERIES,
            colours=colours,
            at_least=1,
        ),
        graph(
            "Prefix cache hits",
            "Of prompt tokens. A fall slows the first token: look at routing and at new prompts.",
            "percentunit",
            *across_replicas(_prefix_hits(_RATE), "min"),
            empty="Needs an engine that reports its prefix cache, and traffic",
            colours=colours,
            limits=(0, 1),
        ),
    ]


def _queue(view: View) -> list[g.Panel]:
    waits = f"sum {by('le')} ({_buckets(view, collector.QUEUE_WAIT)})"
    stalls = f"max {by('replica')} ({view(collector.ENGINE_STALLED)})"
    finished = view.rate(collector.REQUEST_DURATION, 'batch!=""', per="batch", suffix="_count")
    return [
        graph(
            "Stalled engines",
            f"Time with work and no progress. Past {_NAMED_AFTER_S} s, the longest are named.",
            "s",
            prom(f"max {by()} ({stalls})", "longest"),
            prom(f"topk {by()} ({_NAMED_STALLS}, {stalls} > {_NAMED_AFTER_S})", "{{replica}}"),
            width=12,
            empty="Needs an engine that reports its progress",
            at_least=60,
        ),
        graph(
            "Autoscaler's signal",
            "The replicas' mean over the target. Over 1, it asks for more replicas.",
            "suffix:×",
            prom(f"max {by('signal')} ({view(rules.SCALING_RATIO)})", "{{signal}}"),
            width=12,
            empty="Needs the chart's autoscaling",
            at_least=2,
            marks=((None, "transparent"), (1, "orange")),
        ),
        graph(
            "Requests by batch",
            "Finished requests, by the mean size of the batches that they ran in.",
            "reqps",
            prom(in_batch_order(finished), "{{batch}}"),
            stacked=True,
            empty=NEEDS_SIDECAR,
            colours=BATCH_COLOURS,
        ),
        graph(
            "Queue wait",
            "Of finished requests. vLLM's own series cannot show a wait under 0.3 s.",
            "s",
            prom(f"histogram_quantile(0.99, {waits})", "p99", exemplars=True),
            prom(f"histogram_quantile(0.5, {waits})", "p50"),
            empty=_NO_SERIES,
            colours={"p99": "orange", "p50": "green"},
            words=_beyond(collector.QUEUE_WAIT),
        ),
        _spread(view, collector.QUEUE_WAIT, _NO_SERIES, "Spread of queue wait"),
    ]


def _buckets(view: View, histogram: Histogram) -> str:
    """Without prefill pods, whose requests end at the first token and are counted by a decoder."""

    def query(select: Select) -> str:
        return per_second(select(histogram, suffix="_bucket"))

    in_vllm = histogram in rules.VLLM_HISTOGRAMS
    return view.without_prefill(view.or_vllm(query) if in_vllm else query(view))


def _beyond(histogram: Histogram) -> dict[str, tuple[str, str]]:
    """Prometheus gives the last edge for any quantile that lies past it."""
    edge_s = f"{histogram.buckets[-1]:g}"
    return {edge_s: (f"> {edge_s} s", "red")}


def _by_batch(
    view: View, histogram: Histogram, meaning: str, empty: str = _NO_SERIES
) -> list[g.Panel]:
    def percentile(percent: int) -> g.Panel:
        buckets = f"sum {by('batch, le')} ({_buckets(view, histogram)})"
        query = f"histogram_quantile({percent / 100}, {buckets}) >= 0"
        return graph(
            f"p{percent} by batch",
            f"{meaning} {empty + '.' if empty == NEEDS_TAP else _BY_BATCH}",
            "s",
            prom(
                named(in_batch_order(query), "batch", "any batch"),
                "{{batch}}",
                exemplars=percent == 99,
            ),
            empty=empty,
            colours=BATCH_COLOURS,
            words=_beyond(histogram),
        )

    return [percentile(50), percentile(99), _spread(view, histogram, empty)]


def _spread(view: View, histogram: Histogram, empty: str, title: str = "Spread") -> g.Panel:
    """A heatmap cannot keep two namespaces apart, so it shows neither."""
    several = f"count(group {by()} ({view(collector.IDENTITY)})) > 1"
    return heatmap(
        title,
        "How many fall in each bucket, a second. With tracing on, dots are traces.",
        prom(
            f"sum by (le) ({_buckets(view, histogram)}) unless on () {several}",
            "{{le}}",
            exemplars=True,
        ),
        empty=f"{empty}, in one namespace",
    )
