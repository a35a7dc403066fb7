"""Numbers and times as the pages show them. What is unknown is a dash."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from specwatch.monitor.finding_words import summary_parts
from specwatch.monitor.wording import DASH, counted, duration, how_it_ended, moment, words

if TYPE_CHECKING:
    from specwatch.monitor.web.service_levels import Quantile


def number(value: float | None, form: str = ",.0f") -> str:
    """What rounds to zero is not negative."""
    return (
        DASH if value is None else format(value, re.sub(r"^\+?", r"\g<0>z", form)).replace("-", "−")
    )


def latency(quantile: "Quantile | None") -> str:
    if quantile is None:
        return DASH
    return ("> " if quantile.is_exceeded else "") + duration(quantile.seconds)


FILTERS: dict[str, Callable[..., object]] = {
    "counted": counted,
    "duration": duration,
    "ending": how_it_ended,
    "latency": latency,
    "moment": moment,
    "number": number,
    "summary_parts": summary_parts,
    "words": words,
}
