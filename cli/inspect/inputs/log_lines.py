"""Put a log's wrapped lines together again, and tell who wrote each and when."""

import re
from functools import lru_cache
from typing import NamedTuple

from specwatch.cli.inspect.inputs.pasted import MONTHS, PastedLine
from specwatch.engines.dialect import LogLine
from specwatch.engines.dialects import DIALECTS
from specwatch.times import parse_date

_MAX_CHARS, _MAX_JOINED_CHARS, _HEAD_CHARS = 20_000, 1200, 600
_READERS = [dialect.read_log_line for dialect in DIALECTS.values()]
_PID = r"\([^\s()]+?\s*pid=(\d+)(?:,\s*ip=([\w.:]+))?\)"
_UPTIME = r"(\d{1,7})\.(\d\d)\.\d{3}\.\d{3}\s*[A-Z]"
# How the engines, and Ray, begin a line.
_OWN_HEAD = re.compile(
    rf"{_PID}|\b(?:INFO|DEBUG|WARNING|ERROR)(?![a-zA-Z])|\[\d{{4}}-\d\d-\d\d|(?<![\d.]){_UPTIME}"
)
_PROCESS, _ONLY_PROCESSES = re.compile(_PID), re.compile(rf"(?:{_PID}\s*)*")
_SINCE_START = re.compile(_UPTIME)
_CLOCK = re.compile(r"\d\d:\d\d:\d\d")
_TIME = re.compile(rf"(\d\d[-/]\d\d|(?:{MONTHS}) +\d\d?)[T ]?(\d\d:\d\d):(\d\d)")
_NEW_YEAR_2000 = 946_684_800
_NO_NAME = re.compile(
    r"\d{1,4}[-/]\d\d?[-/]\d{1,4}T?|\d\d?:\d\d:\d\d[\d.]*(?:Z|[+-]\d\d:?\d\d| [AP]M)?"
    r"|\b\d{10,}\b|\[ *\d+\.\d+\]|(?<=\S):\d+:$|\bstd(?:out|err)\b"
)
_POD_LABEL = re.compile(r'\bpod(?:_name)?="?([\w.-]+)')
_PUNCTUATION = " \t\"'`,:;|>*#[]{}-"


class Writer(NamedTuple):
    pod: str
    process: str
    prefix: str
    """What else stood before the engine's own text, less any time. It may name a replica."""


class TimedLine(NamedTuple):
    logged: LogLine
    writer: Writer
    clock_s: int | None
    """Since the start of a leap year, because vLLM logs no year."""
    uptime_s: int | None


class Unwrapper:
    """Gives what a line says once the next shows that it has ended."""

    def __init__(self) -> None:
        self._first = PastedLine("")
        self._text = ""
        self._has_head = False
        self.has_unread = False

    def add(self, line: PastedLine) -> TimedLine | None:
        text = line.text.strip()[:_MAX_CHARS]
        has_head = bool(line.pod or line.process or line.stamp or _OWN_HEAD.match(text))
        if self._goes_on(line, text, has_head):
            self._text += text
            return None
        said = self.end()
        self._first, self._text, self._has_head = line, text, has_head
        return said

    def end(self) -> TimedLine | None:
        text, self._text = self._text, ""
        if logged := _read(text):
            return _said(logged, self._first, text[:_HEAD_CHARS])
        self.has_unread |= "cceptance" in text or "accept len" in text or "spec_decode_" in text
        return None

    def _goes_on(self, line: PastedLine, text: str, has_head: bool) -> bool:
        before = self._text
        if has_head:  # but a line may be wrapped between two of its prefixes
            is_inner = not (
                line.pod
                or line.process
                or (line.stamp and self._first.stamp)
                or text[:4] == before[:4] != ""
            )
            return is_inner and self._has_head and bool(_ONLY_PROCESSES.fullmatch(before))
        if len(before) + len(text) > _MAX_JOINED_CHARS:
            return False
        logged = _read(before)
        if logged is None:
            return self._has_head or (not _CLOCK.search(text) and bool(_CLOCK.search(before)))
        if _CLOCK.search(text):
            return False
        return not _read(text) or (logged.cut_off and text[:15] != before[:15])


@lru_cache(maxsize=4)
def _read(text: str) -> LogLine | None:
    for read in _READERS:
        if logged := read(text):
            return logged
    return None


def _said(logged: LogLine, line: PastedLine, text: str) -> TimedLine:
    own = _OWN_HEAD.search(text)
    prefix = text[: own.start()] if own else ""
    if prefix.endswith('"'):  # a row of CSV, which may name the replica in a later column
        prefix += text.rpartition('",')[2] if '",' in text[len(prefix) :] else ""
    processes = _PROCESS.findall(text) if "pid=" in text else []
    label = _POD_LABEL.search(prefix)
    pod = line.pod or (label[1] if label else next((ip for _, ip in processes if ip), ""))
    writer = Writer(
        pod,
        " ".join(filter(None, (line.process, *(f"pid={pid}" for pid, _ in processes)))),
        _NO_NAME.sub("", prefix).strip(_PUNCTUATION)[-100:] if prefix and not label else "",
    )
    time = _TIME.search(text, own.start() if own else 0) or _TIME.search(f"{line.stamp} {text}")
    uptime = None if time else _SINCE_START.search(text)
    minute_s = _since_new_year_s(time[1], time[2]) if time else None
    clock_s = None if not time or minute_s is None else minute_s + int(time[3])
    return TimedLine(logged, writer, clock_s, uptime and int(uptime[1]) * 60 + int(uptime[2]))


@lru_cache(maxsize=1024)  # by the minute, since dateutil is slow
def _since_new_year_s(day: str, minute: str) -> int | None:
    try:
        return round(parse_date(f"2000 {day} {minute}", 0)) - _NEW_YEAR_2000
    except ValueError:
        return None
