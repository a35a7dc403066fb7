"""The metrics of a collector's probes, which are in none of the traffic's metrics."""

from specwatch.catalogue.metric import Counter, Gauge

_POD = ("deployment",)

PROBES = Counter(
    "specwatch_probes_total",
    "Probes sent: `ok` or `failed`.",
    (*_POD, "result"),
)
PROBE_VERIFY_STEPS = Counter("specwatch_probe_verify_steps_total", "Verify steps of probes.", _POD)
PROBE_DRAFT_TOKENS = Counter("specwatch_probe_draft_tokens_total", "Draft tokens of probes.", _POD)
PROBE_ACCEPTED_TOKENS = Counter(
    "specwatch_probe_accepted_tokens_total", "Accepted draft tokens of probes.", _POD
)
PROBES_USABLE = Gauge(
    "specwatch_probes_usable",
    "1 if the last round of probes was measured, 0 if not: the collector's log says why.",
    _POD,
)
