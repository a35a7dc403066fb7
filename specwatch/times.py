"""The one reader of times and durations that people and logs write. Without a zone, it is UTC."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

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
_NUMBER = re.compile(r"(?i)\d+(\.\d*)?(e\+?\d\d?)?")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_MAX_CHARS = 64
_EXAMPLES = "write it like 2h, 7d, yesterday, 2026-03-01 or 2026-03-01T14:30Z"

_TIME_OF_DAY = re.compile(
    r"(?i)(?:at )?\d+(?::\d\S*(?: [ap]m)?|\s*[ap]m|h\d*)(?: utc\S*)?|(?<=\d)T\d.*"
)
_NO_DAY = re.compile(r"(?i)[a-z]+\W*(\d{4})?|\d{4}\W+([a-z]+|\d\d?)|\d\d?\W\d{4}")
_DAY_OR_MONTH_FIRST = re.compile(r"(?i)[a-z, ]*(0?[1-9]|1[0-2])[./ -]+(0?[1-9]|1[0-2])\b")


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
    """The flag or parameter `name` in Unix seconds. As `until`, a day includes that day."""
    word, today = text.strip().lower(), now // _DAY_S * _DAY_S
    whole_day_s = _DAY_S if name == "until" else 0
    ago_s = parse_duration(word.removeprefix("now").lstrip("- ").removesuffix("ago"))
    try:
        if len(word) > _MAX_CHARS:
            raise ValueError
        if word == "now":
            ts = now
        elif word in _DAYS_AGO:
            ts = today - _DAYS_AGO[word] * _DAY_S + whole_day_s
        elif ago_s is not None:
            ts = now - ago_s
        elif _NUMBER.fullmatch(word) and len(word) != len("20260301"):
            ts = _unix_seconds(float(word))
        else:
            ts = parse_date(text.strip(), today)
            ts += 0 if ts % _DAY_S or _TIME_OF_DAY.search(word) else whole_day_s
    except (ValueError, OverflowError):
        raise BadInput(f"{name}: {text[:_MAX_CHARS]!r} is not a time; {_EXAMPLES}") from None
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    return min(max(ts, 0), MAX_TS)


def parse_date(text: str, default: float) -> float:
    """A date, a time of day or both, in Unix seconds. What it leaves out is as at `default`.

    Raises BadInput where dateutil would have to guess, and ValueError for what is no date.
    """
    from dateutil import parser  # here, since records need only `parse_timestamp`

    # dateutil would read UTC+2 as POSIX does, two hours behind.
    with_offset = re.sub(r"(?i)\s*(utc|gmt)(?=[+-]\d)", " ", text)
    moment = parser.parse(with_offset, default=datetime.fromtimestamp(default, UTC), tzinfos=_zone)
    day = _TIME_OF_DAY.sub("", text).strip(" ,")
    if _NO_DAY.fullmatch(day):
        raise BadInput(f"{text} names no day; {_EXAMPLES}")
    if _DAY_OR_MONTH_FIRST.match(day) and moment.day != moment.month:
        raise BadInput(f"is {text} {moment:%Y-%m-%d} or {moment:%Y-%d-%m}? Write it that way")
    return moment.timestamp()


def parse_timestamp(text: str) -> float:
    """A record's `ts`. A program wrote it, so nothing says that it is in UTC."""
    if _NUMBER.fullmatch(text := text.strip()):
        return float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("is neither Unix seconds nor an ISO 8601 time") from None
    if moment.tzinfo is None:
        raise ValueError("has no time zone; add one, such as Z")
    return moment.timestamp()


def _unix_seconds(number: float) -> float:
    if 0 < number < 1e8:  # more likely a year, or a duration without its unit
        raise ValueError
    return number / 1000 if number > MAX_TS else number


def _zone(abbreviation: str | None, offset_s: int | None) -> tzinfo:
    if abbreviation and offset_s is None:
        raise BadInput(f"the zone {abbreviation} is ambiguous; write it like +01:00")
    return timezone(timedelta(seconds=offset_s or 0))
