"""Numbers and times as the pages show them. What is unknown is a dash."""

from collections.abc import Callable

from specwatch.monitor.wording import DASH, duration, moment, words


def number(value: float | None, form: str = ",.0f") -> str:
    return DASH if value is None else format(value, form).replace("-", "−")


FILTERS: dict[str, Callable[..., str]] = {
    "number": number,
    "duration": duration,
    "moment": moment,
    "words": words,
}
