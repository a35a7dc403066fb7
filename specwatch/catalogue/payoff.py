"""The monitor's estimates of what speculation gains, from the last 15 minutes of requests."""

from specwatch.catalogue.metric import Gauge

_LABELS = ("deployment", "method", "batch")

SPEEDUP = Gauge(
    "specwatch_speedup_ratio",
    "Estimated speed over that without speculation. Under 1, speculation loses.",
    _LABELS,
)
BREAK_EVEN_LENGTH = Gauge(
    "specwatch_break_even_length",
    "The acceptance length at which speculation would just pay for its slower steps.",
    _LABELS,
)
ADVISED_K = Gauge(
    "specwatch_advised_k", "The k that is estimated to be fastest; 0 is no speculation.", _LABELS
)
WORTH_A_CHANGE = 1.03
"""How much faster than the present k another must be, to be advised."""
COST = Gauge(
    "specwatch_cost_dollars_per_million_tokens",
    "What a million output tokens cost while a replica runs at this batch size.",
    _LABELS,
)
PAYOFF_REQUESTS = Gauge("specwatch_payoff_requests", "Requests behind these estimates.", _LABELS)
