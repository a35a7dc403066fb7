"""Numbers and times as the pages show them. What is unknown is a dash."""

from collections.abc import Callable

from specwatch.monitor.web.service_levels import Quantile
from specwatch.monitor.wording import DASH, duration, moment, words


def number(value: float | None, form: str = ",.0f") -> str:
    return DASH if value is None else format(value, form).replace("-", "−")


def latency(quantile: Quantile | None) -> str:
    if quantile is None:
        return DASH
    return ("> " if quantile.is_exceeded else "") + duration(quantile.seconds)


FILTERS: dict[str, Callable[..., str]] = {
    "number": number,
    "duration": duration,
    "latency": latency,
    "moment": moment,
    "words": words,
}
