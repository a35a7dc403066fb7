"""Figures as the report shows them: with enough digits to check one against another by hand."""

from math import floor, log10

from specwatch.monitor.wording import DASH


def figure(value: float | None, digits: int = 4) -> str:
    """
    >>> figure(12345.6), figure(1.23456), figure(-0.00123456), figure(0)
    ('12,346', '1.235', '−0.001235', '0')
    """
    if value is None:
        return DASH
    places = max(0, digits - 1 - floor(log10(abs(value)))) if value else 0
    return f"{value:,.{min(places, 9)}f}".replace("-", "−")


def dollars(value: float | None) -> str:
    """
    >>> dollars(1234.5678), dollars(3), dollars(-0.012345)
    ('$1,235', '$3.00', '−$0.0123')
    """
    if value is None:
        return DASH
    size = abs(value)
    text = f"{size:,.0f}" if size >= 1000 else f"{size:.2f}" if size >= 1 else figure(size, 3)
    return f"{'−' * (value < 0)}${text}"


def times(ratio: float | None) -> str:
    return DASH if ratio is None else f"{ratio:.2f}×"


def change(ratio: float | None) -> str:
    if ratio is None:
        return DASH
    return f"{ratio:+.0%}".replace("-", "−") if round(ratio, 2) else "0%"


def share(ratio: float | None) -> str:
    return DASH if ratio is None else f"{ratio:.1%}"


def rough(value: float | None) -> str:
    return figure(value, 2)


def count(number: float | None) -> str:
    return DASH if number is None else f"{number:,.0f}"


FILTERS = (figure, rough, dollars, times, change, share, count)
