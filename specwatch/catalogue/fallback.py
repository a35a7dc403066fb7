"""The fallback: what collectors do, and what the monitor holds back."""

from specwatch.catalogue.metric import Counter, Gauge

_POD = ("deployment",)

FALLBACK_ACTIVE = Gauge(
    "specwatch_fallback_active",
    "1 while this pod's new requests go to the standby, or its engine runs the fallback method.",
    _POD,
)
STANDBY_READY = Gauge(
    "specwatch_standby_ready",
    "1 if this pod's standby answers, and is verified to give the same outputs.",
    _POD,
)
FALLBACK_REQUESTS = Counter(
    "specwatch_fallback_requests_total",
    "Requests that the relay gave to the standby. They are in no other metric of this pod.",
    (*_POD, "outcome"),
)
FALLBACK_HELD = Gauge(
    "specwatch_fallback_held_replicas",
    "From the monitor: replicas in trouble that stay on their draft, by `dry_run`, `payoff`, "
    "`unmeasured`, `unready` or `override`.",
    (*_POD, "cause"),
)
