"""The metrics that go out over OTLP. Names and buckets are those of the GenAI conventions."""

from typing import NamedTuple


class OtlpHistogram(NamedTuple):
    """In seconds. It is not on /metrics."""

    name: str
    help: str
    buckets: tuple[float, ...]


REQUEST_DURATION = OtlpHistogram(
    "gen_ai.server.request.duration",
    "Time from a request's arrival to its last byte.",
    tuple(0.01 * 2**doublings for doublings in range(14)),
)
TIME_TO_FIRST_TOKEN = OtlpHistogram(
    "gen_ai.server.time_to_first_token",
    "Time to the first token of a successful response, including the queue.",
    (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10),
)
TIME_PER_OUTPUT_TOKEN = OtlpHistogram(
    "gen_ai.server.time_per_output_token",
    "A successful response's mean time per token after the first.",
    (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5),
)
