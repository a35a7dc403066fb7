"""The series that the generated rules record, and those of vLLM's that they fall back on."""

from specwatch.catalogue import collector
from specwatch.catalogue.metric import Metric


class Recorded(Metric):
    """Made by a recording rule, so it has `alerting.labels` and none of a target's."""


_PLACE = ("namespace", "deployment")
_SLO = (*_PLACE, "slo")
_COUNTED = (*_SLO, "definition")
_OBJECTIVE = ("slo", "objective", "indicator", "definition", "pages")
_TARGET = (*_PLACE, "job", "instance")
BURN_WINDOWS = ("5m", "30m", "1h", "2h", "6h", "1d", "3d")

DEPLOYMENT = Recorded("specwatch:deployment:info", "1 for each deployment that is watched.", _PLACE)
COLLECTOR_UP = Recorded(
    "specwatch:collector:up",
    "1 for a collector that answers; 0 for one that did, and is still a scrape target.",
    _TARGET,
)
ENGINE_UP = Recorded("specwatch:engine:up", "The same for each engine.", _TARGET)
MONITOR_UP = Recorded(
    "specwatch:monitor:up",
    "The same for each monitor, and each deployment that it watches.",
    (*_TARGET, "monitor_namespace"),
)
WATCHED = Recorded(
    "specwatch:monitor_watched:info",
    "1 for each deployment that a monitor has watched within a day.",
    (*_PLACE, "monitor_namespace"),
)
FINDING_OPEN = Recorded(
    "specwatch:finding:open",
    "1 for each open finding. It stays while the monitor is away.",
    (*_PLACE, "id", "verdict", "severity"),
)

SLO_BUDGET = Recorded(
    "specwatch:slo_budget:ratio",
    "The share of requests that may be bad: 1 less the target.",
    _OBJECTIVE,
)
SLO_REQUESTS = Recorded(
    "specwatch:slo_requests:increase5m", "Requests that an SLO judged.", _COUNTED
)
SLO_BAD_REQUESTS = Recorded(
    "specwatch:slo_bad_requests:increase5m", "Those that missed it.", _COUNTED
)
SLO_BAD_RATIO = {
    window: Recorded(
        f"specwatch:slo_bad_requests:ratio{window}", f"Their share over {window}.", _SLO
    )
    for window in BURN_WINDOWS
}
SLO_BURNING = Recorded(
    "specwatch:slo_burning:ratio",
    "The share of bad requests, only while the budget burns at a `fast` or `slow` pace.",
    (*_SLO, "pace"),
)
SLO_BUDGET_LEFT = Recorded(
    "specwatch:slo_budget_left:ratio", "The period's error budget left; under 0, overspent.", _SLO
)
SLO_FLOOR = Recorded(
    "specwatch:slo_acceptance_length:floor", "A floor on acceptance length.", _OBJECTIVE
)
SLO_ACCEPTANCE_LENGTH = Recorded(
    "specwatch:slo_acceptance_length:mean30m", "The acceptance length that it is held to.", _SLO
)
SLO_BLIND = Recorded(
    "specwatch:slo_without_data:info", "1 for an SLO whose traffic is not counted in full.", _SLO
)

_SIGNAL = (*_PLACE, "signal")
SCALING_TARGET = Recorded(
    "specwatch:scaling:target",
    "What the autoscaler aims for on each replica, by `queue_wait` or `load`. The chart sets it.",
    _SIGNAL,
)
SCALING_RATIO = Recorded(
    "specwatch:scaling:ratio", "The mean over that target, up to 2, without prefill pods.", _SIGNAL
)

VLLM_RUNNING = "vllm:num_requests_running"
VLLM_FINISHED = "vllm:request_success_total"
VLLM_HISTOGRAMS = {
    collector.TIME_TO_FIRST_TOKEN: "vllm:time_to_first_token_seconds",
    collector.TIME_PER_OUTPUT_TOKEN: "vllm:request_time_per_output_token_seconds",
    collector.REQUEST_DURATION: "vllm:e2e_request_latency_seconds",
    collector.QUEUE_WAIT: "vllm:request_queue_time_seconds",
}
