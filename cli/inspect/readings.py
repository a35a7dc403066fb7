"""Find out what a source is, and read it as a list of samples."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from specwatch.acceptance import Totals
from specwatch.cli.inspect.pasted import Line, lines_of, read_text
from specwatch.engines.dialect import LogLine
from specwatch.engines.dialects import DIALECTS
from specwatch.engines.metrics import names_pattern, read_metrics
from specwatch.engines.responses import ResponseStats, merge_stats, read_response
from specwatch.engines.sample import Sample
from specwatch.engines.windows import Windows
from specwatch.errors import BadInput
from specwatch.network import parse_engine_url

Kind = Literal["metrics", "log", "response"]

_LOG_LINE_CHARS = 2000
_SERIES = re.compile(rf"(?<!\w)(?:{names_pattern(histograms=False)})[ \t{{]")
_TIME = re.compile(r"(?:\d{4}-)?(\d\d-\d\d)[T ](\d\d:\d\d:\d\d)")
_RESPONSE_KEY = re.compile(r'"(?:choices|usage|timings|meta_info)"\s*:')
_HOST_AND_PORT = re.compile(r"[\w.-]+:\d+(?:/.*)?")
_GAUGE_WITH_DECIMALS = re.compile(r"[\w:]+(?:_length|_rate|_efficiency)\b.*\s\d+\.\d+\s*$")
_CUT_OFF = "A line is cut off, and was left out."


class Entry(msgspec.Struct, frozen=True):
    """One rank of a dump, one line of a log, or one response."""

    sample: Sample
    totals: Totals | None
    time: str | None = None


class Reading(msgspec.Struct, frozen=True):
    kind: Kind
    entries: list[Entry]
    version: str | None = None
    url: str | None = None
    notes: list[str] = []


def read_source(source: str, token: str | None) -> Reading:
    if "://" in source or (_HOST_AND_PORT.fullmatch(source) and not Path(source).exists()):
        return asyncio.run(_read_engine(source, token))
    return read_pasted(read_text(source), "standard input" if source == "-" else source)


def read_pasted(text: str, name: str) -> Reading:
    """Of a text that holds several kinds, the first that has acceptance is read."""
    lines, first = lines_of(text), None
    for read in (_read_dump, _read_log, _read_responses):
        reading = read(lines)
        if any(entry.totals or entry.sample.gauge_length for entry in reading.entries):
            return reading
        first = first or (reading if reading.entries else None)
    if first is None:
        raise BadInput(f"{name} {_what_else(text)}")
    return first


def _what_else(text: str) -> str:
    if not text.strip():
        return "is empty"
    if _RESPONSE_KEY.search(text):
        return "looks like a response that is cut off or not valid JSON; its stats come at the end"
    if re.search(r'^\s*\{\s*"(?:error|detail)"', text[:1000]):
        return "is an error response, which says nothing about speculation"
    *others, last = (dialect.title for dialect in DIALECTS.values())
    return f"is no /metrics dump, log or response of {', '.join(others)} or {last}"


async def _read_engine(url: str, token: str | None) -> Reading:
    import aiohttp

    from specwatch.engines.client import EngineClient, NoMetrics

    base = parse_engine_url(url, "URL").removesuffix("/metrics").removesuffix("/prometheus")
    async with aiohttp.ClientSession() as session:
        client = EngineClient(session, base, token)
        told = await client.describe()
        try:
            samples = await client.samples()
        except NoMetrics as error:
            raise error if told.engine else BadInput(str(error)) from None
        told = await client.describe()
    known = {name: value for name in ("model", "method", "draft") if (value := getattr(told, name))}
    entries = [Entry(replace(sample, **known), sample.totals) for sample in samples]
    return Reading("metrics", entries, told.version, client.name)


def _read_dump(lines: list[Line]) -> Reading:
    pages: dict[str | None, list[str]] = defaultdict(list)
    notes = []
    last = next((line for line in reversed(lines) if line.text.strip()), None)
    for line in lines:
        match = _SERIES.search(line.text)
        if not match or "#" in line.text[: match.start()]:
            continue
        page, series = pages[line.pod], line.text[match.start() :]
        if line is last and _is_cut_off(series, page):
            notes.append(_CUT_OFF)
        else:
            page.append(series)
    samples = [
        _without_partial_positions(replace(sample, target=sample.target or pod))
        for pod, page in pages.items()
        for sample in read_metrics("\n".join(page))
    ]
    return Reading("metrics", [Entry(sample, sample.totals) for sample in samples], notes=notes)


def _is_cut_off(last: str, earlier: list[str]) -> bool:
    """Python's exporters end every count in `.0` or an exponent, so a shortened one shows."""
    if _GAUGE_WITH_DECIMALS.match(last):
        return False
    is_whole = re.compile(r"\s\d+\.\d+e\+\d\d\s*$|\s\d+\.0\s*$|\s\S+\s+\d+\s*$").search
    return not is_whole(last) and bool(earlier) and all(map(is_whole, earlier[-3:]))


def _without_partial_positions(sample: Sample) -> Sample:
    """A dump that lacks some positions would show too small a k."""
    if not sample.position_accepted or sample.accepted is None:
        return sample
    drafted_beyond = (sample.drafted or 0) > 1.01 * (sample.steps or 0) * (sample.k or 256)
    if sum(sample.position_accepted) >= 0.99 * sample.accepted and not drafted_beyond:
        return sample
    caveat = "Some positions are missing from the dump, so none is shown."
    return replace(sample, k=None, position_accepted=None, position_drafted=None, caveats=(caveat,))


def _read_log(lines: list[Line]) -> Reading:
    entries: list[Entry] = []
    notes: list[str] = []
    votes_for_k: Counter[int] = Counter()
    running_totals: dict[str | None, Windows] = {}
    for time, line, logged in _in_order_of_time(list(_logged(lines))):
        sample = replace(logged.sample, target=line.pod)
        if logged.cumulative:
            if line.pod not in running_totals:
                running_totals[line.pod] = Windows()
                running_totals[line.pod].advance(Sample(engine=sample.engine))
            sample = running_totals[line.pod].advance(sample) or Sample(engine=sample.engine)
        if logged.cut_off and not notes:
            notes.append(_CUT_OFF)
        votes_for_k.update(logged.possible_k)
        entries.append(Entry(sample, sample.totals, time))

    (k, votes), (_, runner_up) = (*votes_for_k.most_common(2), (None, 0), (None, 0))[:2]
    if votes > runner_up:
        entries = [replace(entry, sample=replace(entry.sample, k=k)) for entry in entries]
    return Reading("log", entries, notes=notes)


class _Logged(NamedTuple):
    time: str | None
    line: Line
    logged: LogLine


def _logged(lines: list[Line]) -> Iterator[_Logged]:
    for line in lines:
        if logged := _read_log_line(line.whole[:_LOG_LINE_CHARS]):
            time = _TIME.search(line.whole, 0, _LOG_LINE_CHARS)
            yield _Logged(time and " ".join(time.groups()), line, logged)


def _in_order_of_time(log: list[_Logged]) -> list[_Logged]:
    """Log viewers export the newest first, and pods' logs come one after another.

    Engines log no year, so a log that holds December and January is taken to span a New Year.
    """
    times = [each.time for each in log if each.time]
    spans_new_year = {"12", "01"} <= {time[:2] for time in times}

    def place(time: str) -> tuple[bool, str]:
        return spans_new_year and time < "07", time

    turns = [place(a) > place(b) for a, b in pairwise(times) if a != b]
    if sum(turns) > len(turns) / 2:  # then the lines of one second are the wrong way round too
        log = log[::-1]
    placed, time = [], ""
    for each in log:
        time = each.time or time  # a line without one stays behind the line before it
        placed.append((place(time), each))
    placed.sort(key=itemgetter(0))
    return [each for _, each in placed]


def _read_log_line(text: str) -> LogLine | None:
    for dialect in DIALECTS.values():
        if logged := dialect.read_log_line(text):
            return logged
    return None


def _read_responses(lines: list[Line]) -> Reading:
    requests: list[list[ResponseStats]] = []
    in_stream = False
    for body, is_event in _json_bodies(lines):
        try:
            stats = read_response(body) if _RESPONSE_KEY.search(body) else None
        except ValueError:
            continue
        if stats and not (in_stream and is_event and stats.id == requests[-1][0].id):
            requests.append([])
        if stats:
            requests[-1].append(stats)
        in_stream = is_event and body != "[DONE]" and (in_stream or stats is not None)
    merged = [merge_stats(events) for events in requests]
    versions = (re.match(r"vllm-(\d[\w.]*)", stats.fingerprint or "") for stats in merged)
    version = next((match[1] for match in versions if match), None)
    return Reading("response", [_entry_of(stats) for stats in merged], version)


def _json_bodies(lines: list[Line]) -> Iterator[tuple[str, bool]]:
    """What may be JSON, on a line or laid out over several, and whether it is a stream's event."""
    laid_out: list[str] = []
    margin = 0
    for line in lines:
        text = line.text.rstrip()
        if len(laid_out) == 1:  # what stood before the brace may stand before every line
            margin = 0 if '"' in text[:margin] else margin
            laid_out = laid_out if '"' in text else []
        if laid_out:
            laid_out.append(text[margin:] or text)
            if laid_out[-1].startswith("}"):
                yield "\n".join([*laid_out[:-1], "}"]), False
                laid_out = []
        elif text.endswith("{") and '"' not in text:
            laid_out, margin = ["{"], len(text) - 1
        elif text.endswith("[DONE]"):
            yield "[DONE]", True
        elif (start := text.find("{")) >= 0:  # curl ends with no newline, so a prompt may follow
            yield text[start : text.rfind("}") + 1], text[:start].rstrip().endswith("data:")


def _entry_of(stats: ResponseStats) -> Entry:
    sample = Sample(
        engine=stats.engine or "",
        model=stats.model,
        speculation=True if stats.totals or (stats.gauge_length or 0) > 1 else None,
        k=stats.k,
        gauge_length=stats.gauge_length,
    )
    return Entry(sample, stats.totals)
