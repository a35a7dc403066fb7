"""Times and durations as people write them. A time without a zone is UTC, as all output is."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from dateutil import parser

from specwatch.errors import BadInput
from specwatch.record import MAX_TS

_DAY_S = 86_400
_UNITS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    _DAY_S: "d day days",
    7 * _DAY_S: "w week weeks",
}
_UNIT_S = {word: seconds for seconds, words in _UNITS.items() for word in words.split()}
_TERM = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_MAX_CHARS = 64
_EXAMPLES = "write it like 2h, 7d, yesterday, 2026-03-01 or 2026-03-01T14:30Z"


def parse_duration(text: str) -> float | None:
    """Seconds in the likes of `90m`, `1d 12h` and `hour`; None if it is no duration."""
    text = text.strip().lower()
    if text in _UNIT_S:
        return _UNIT_S[text]
    if not 0 < len(text) <= _MAX_CHARS or _TERM.sub("", text):
        return None
    terms = _TERM.findall(text)
    if any(unit not in _UNIT_S for _, unit in terms):
        return None
    return sum(float(number) * _UNIT_S[unit] for number, unit in terms)


def parse_time(text: str, name: str, now: float) -> float:
    """Unix seconds. As `until`, a day without a time of day includes that day."""
    word = text.strip().lower()
    whole_day_s = _DAY_S if name == "until" else 0
    ago_s = parse_duration(word.removeprefix("now").lstrip("- ").removesuffix("ago"))
    try:
        if len(word) > _MAX_CHARS:
            raise ValueError
        if word == "now":
            ts = now
        elif word in _DAYS_AGO:
            ts = (now // _DAY_S - _DAYS_AGO[word]) * _DAY_S + whole_day_s
        elif ago_s is not None:
            ts = now - ago_s
        elif re.fullmatch(r"\d+(\.\d*)?", word) and len(word) != len("20260301"):
            ts = _unix_seconds(float(word))
        else:
            ts = _calendar_time(text.strip(), name, now, whole_day_s)
    except (ValueError, OverflowError):
        raise BadInput(f"{name}: {text[:_MAX_CHARS]!r} is not a time; {_EXAMPLES}") from None
    return min(max(ts, 0), MAX_TS)


def _unix_seconds(number: float) -> float:
    if 0 < number < 1e8:  # more likely a year, or a duration without its unit
        raise ValueError
    return number / 1000 if number > MAX_TS else number


def _calendar_time(text: str, name: str, now: float, whole_day_s: int) -> float:
    def zone(abbreviation: str | None, offset_s: int | None) -> tzinfo:
        if abbreviation and offset_s is None:
            raise BadInput(f"{name}: the zone {abbreviation} is ambiguous; write it like +01:00")
        return timezone(timedelta(seconds=offset_s or 0))

    def read(default: datetime, dayfirst: bool = False) -> datetime:
        return parser.parse(text, default=default, dayfirst=dayfirst, tzinfos=zone)

    # dateutil would read UTC+2 as POSIX does, two hours behind.
    text = re.sub(r"(?i)\s*(utc|gmt)(?=[+-]\d)", " ", text)
    today = datetime.fromtimestamp(now // _DAY_S * _DAY_S, UTC).replace(tzinfo=None)
    moment = read(today)
    if re.search(r"(^|\s)\d\d?[./-]\d\d?\b", text) and moment != (other := read(today, True)):
        raise BadInput(
            f"{name}: is {text} {moment:%Y-%m-%d} or {other:%Y-%m-%d}? Write it that way"
        )
    # What the text leaves out shows as a difference between two defaults.
    early, late = read(datetime(2000, 1, 1, 0)), read(datetime(2000, 3, 2, 1))
    if early.month == late.month and early.day != late.day:
        raise BadInput(f"{name}: {text} names no day; {_EXAMPLES}")
    return moment.timestamp() + (whole_day_s if early.hour != late.hour else 0)
