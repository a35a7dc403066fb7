"""Numbers and times as the pages show them. What is unknown is a dash."""

import time
from collections.abc import Callable

DASH = "–"


def number(value: float | None, form: str = ",.0f") -> str:
    return DASH if value is None else format(value, form).replace("-", "−")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return DASH
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.00995 else 0}f} ms"
    if seconds < 120:
        return f"{seconds:.{1 if seconds < 9.95 else 0}f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"


def moment(ts: float | None) -> str:
    return DASH if ts is None else time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(ts))


def words(name: str) -> str:
    """`version_skew` becomes `Version skew`."""
    return name.replace("_", " ").capitalize()


FILTERS: dict[str, Callable[..., str]] = {
    "number": number,
    "duration": duration,
    "moment": moment,
    "words": words,
}
