"""The metrics that only a collector with the relay on has."""

from specwatch.catalogue.metric import Counter, Gauge, Histogram

_POD = ("deployment",)

CHUNK_GAP = Histogram(
    "specwatch_chunk_gap_seconds",
    "Time between two chunks of a stream. A chunk holds any number of tokens.",
    _POD,
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2, 0.5, 1, 2, 5, 10),
)
RELAY_UP = Gauge("specwatch_relay_up", "1 while the relay's process takes requests.", _POD)
RELAY_RESTARTS = Counter(
    "specwatch_relay_restarts_total", "Times that the relay's process ended unasked.", _POD
)
RELAY_OPEN_REQUESTS = Gauge(
    "specwatch_relay_open_requests", "Generation requests in flight through the relay.", _POD
)
RELAY_OWN_RESPONSES = Counter(
    "specwatch_relay_own_responses_total",
    "Errors that the relay answered itself, by HTTP status.",
    (*_POD, "status"),
)
RELAY_UNOBSERVED = Counter(
    "specwatch_relay_unobserved_total",
    "Requests relayed but not wholly read: `no_stats`, `unreadable`, `too_large`, `backlog` or "
    "`fault`.",
    (*_POD, "reason"),
)
RELAY_JOINS = Counter(
    "specwatch_relay_joins_total",
    "Requests by who saw them, with tap and relay both on: `tap+relay`, `tap` or `relay`.",
    (*_POD, "source"),
)
