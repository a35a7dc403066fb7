"""Open the JSON in a text: responses, and the lines that a log store or Prometheus wrapped.

It goes by what a document holds, and knows no exporter's layout.
"""

import base64
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from specwatch.cli.inspect.inputs.pasted import MAX_CHARS, PastedLine, without_prefixes
from specwatch.errors import BadInput
from specwatch.record import MAX_K

_RESPONSE_KEYS = {"choices", "usage", "timings", "meta_info", "sglext"}
_STATS = re.compile(r'"(timings|meta_info|sglext|speculative_decoding)"\s*:\s*(?=\{)')
_OPENS = re.compile(r'\{\s*"|\[\s*[\[{]\s*[{"]|(?:^|\s)\[?[\[{]$|\{$')
_LAID_OUT = re.compile(
    r'\s*(?:["{}\]]|\[(?![A-Za-z]|\d{4}-)|-?\d[\d.eE+-]*[\s,]*$|true|false|null|$)'
)
_BASE64 = re.compile(r"(?:eyJ|ewo|ZGF0YT)[A-Za-z0-9+/]+={0,2}")
# Where several keys name the replica, the earliest pattern counts.
_POD_KEYS = [
    re.compile(rf"(?:^|[ ._@])(?:{names})$", re.IGNORECASE)
    for names in (
        "pod|pod[ ._]?name",
        "log_?stream(?:_?name)?|container[ ._]?name|instance|replica",
        "host|host[ .]?name",
    )
]
_PROCESS_KEYS = [re.compile(r"^(?:_PID|pid|process)$")]
_TIME_KEYS = [re.compile(r"^(?:@?timestamp|time|ts|asctime|__REALTIME_TIMESTAMP)$")]
_MAX_DEPTH, _MAX_WRAPPED_LINES, _LEAST_LINE_CHARS = 12, 2000, 25
_MAX_PREFIX_CHARS, _MAX_FRAGMENTS = 100, 1000
_decode = json.JSONDecoder(strict=False).raw_decode


class ResponseText(NamedTuple):
    """A response, or one event of a stream."""

    text: str
    is_event: bool = False


def opened(lines: Iterable[PastedLine], depth: int = 0) -> Iterator[PastedLine | ResponseText]:
    """Lines that are no JSON pass as they are."""
    held: list[PastedLine] = []
    start = chars = 0
    for line in lines:
        if held and _goes_on(held, start, line):
            held.append(line)
            if (chars := chars + len(line.text) + 64) > MAX_CHARS:
                raise BadInput("a JSON document is too large; give one log line or response a line")
            continue
        if held:
            yield from _contents(held, start, depth)
            held = []
        text = line.text.rstrip()
        if text.endswith("[DONE]"):
            yield ResponseText("[DONE]", is_event=True)
        elif ("{" in text or text.endswith("[")) and (opening := _OPENS.search(text)):
            held, start, chars = [line], opening.start() + opening[0][0].isspace(), 0
        else:
            yield line
    if held:
        yield from _contents(held, start, depth)


def _is_laid_out(first: PastedLine) -> bool:
    return first.text.rstrip().endswith(("{", "["))


def _without_margin(text: str, start: int) -> str:
    """What stood before the first bracket may stand before every line."""
    is_own = text[:start].isspace() or '"' in text[:start]
    return text if is_own else text[start:] or text


def _goes_on(held: list[PastedLine], start: int, line: PastedLine) -> bool:
    if _is_laid_out(held[0]):
        is_closed = len(held) > 1 and _without_margin(held[-1].text, start)[:1] in ("}", "]")
        is_next = is_closed and line.text.rstrip()[start:] in ("{", "[")
        return not is_next and bool(_LAID_OUT.match(_without_margin(line.text, start)))
    if line.stamp or line.pod or line.text.startswith(("data:", "event:")) or not line.text:
        return False
    if len(held) == 1 and held[0].text.rstrip().endswith(("}", "]")):
        first = held[0].text
        return first.count("{") > first.count("}") and not line.text.startswith(first[:4])
    return len(held) < _MAX_WRAPPED_LINES and not line.text.startswith(held[0].text[:8])


def _contents(
    held: list[PastedLine], start: int, depth: int
) -> Iterator[PastedLine | ResponseText]:
    first, *rest = held
    margin = start if _is_laid_out(first) else 0
    parts = [first.text[start:], *(_without_margin(line.text, margin) for line in rest)]
    text, lead = "".join(parts), first.text[:start]
    try:
        if _STATS.search(lead + "{"):
            raise ValueError("a part of a response")
        values, end = _documents(text)
    except (ValueError, RecursionError):
        if not (bodies := list(_fragments(lead + text))):
            yield from held
        yield from bodies
        return
    found = (each for value in values for each in _walk(value, first, depth))
    is_event = lead.rstrip().endswith("data:")
    is_quoted = len(lead) > _MAX_PREFIX_CHARS  # by a log line, which is then what counts
    if is_quoted:
        yield first._replace(text=lead)
    for each in found:
        if isinstance(each, ResponseText):
            yield ResponseText(each.text, is_event)
        elif not is_quoted:  # JSON can spell half a character, which no output takes
            parts_of_line = (lead + each.text, *each[1:])
            yield PastedLine(*(part.encode(errors="replace").decode() for part in parts_of_line))
    after = []
    for line, part in zip(held, parts, strict=True):
        if end < len(part):
            after.append(line._replace(text=part[end:]) if end > 0 else line)
        end -= len(part)
    yield from opened(after, depth + 1) if depth < _MAX_DEPTH else after


def _documents(text: str) -> tuple[list[Any], int]:
    """And where they end. curl ends with no newline, so another response may follow at once."""
    value, end = _decode(text)
    values = [value]
    with contextlib.suppress(ValueError):
        while text.startswith(("{", "["), end):
            value, end = _decode(text, end)
            values.append(value)
    return values, end


def _fragments(text: str) -> Iterator[ResponseText]:
    """The stats of a response whose start or end is missing."""
    for match in islice(_STATS.finditer(text), _MAX_FRAGMENTS):
        with contextlib.suppress(ValueError, RecursionError):
            yield _body({match[1]: _decode(text, match.end())[0]})


def _body(value: dict[str, Any]) -> ResponseText:
    return ResponseText(
        json.dumps({"metrics": value} if "speculative_decoding" in value else value)
    )


def _walk(value: Any, around: PastedLine, depth: int) -> Iterator[PastedLine | ResponseText]:
    """`around` has the replica and the time that the enclosing objects named."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, str):
        yield from _text(value, around, depth)
    elif isinstance(value, dict):
        yield from _object(value, around, depth)
    elif isinstance(value, list) and value:
        if all(isinstance(item, dict) and item.keys() == {"field", "value"} for item in value):
            value = [{str(item["field"]): item["value"] for item in value}]
        elif len(value) > 1 and isinstance(value[1], str) and str(value[0]).isdecimal():
            around = around._replace(stamp=_as_time(value[0]))
        for item in value:
            yield from _walk(item, around, depth + 1)


def _object(
    value: dict[str, Any], around: PastedLine, depth: int
) -> Iterator[PastedLine | ResponseText]:
    if isinstance(value.get("metric"), dict):
        yield _series(value)
        return
    wrapped = [value.get(key) for key in ("response", "message")]
    keys = {key for part in (value, *wrapped) if isinstance(part, dict) for key in part}
    if keys & _RESPONSE_KEYS or _has_stats(value):
        others = {} if _has_stats(value) else {k: v for k, v in value.items() if k != "choices"}
        inner = _walk(list(others.values()), around, depth)  # an envelope may have a usage too
        with_stats = [
            part for part in inner if isinstance(part, ResponseText) and _STATS.search(part.text)
        ]
        yield from with_stats or [_body(value)]
        return
    fields = dict(_scalars(value))
    around = PastedLine(
        "",
        _first(fields, _POD_KEYS) or around.pod,
        _first(fields, _PROCESS_KEYS) or around.process,
        _as_time(_first(fields, _TIME_KEYS)) or around.stamp,
    )
    if "total_input_tokens" in value:
        yield PastedLine("Serving Benchmark Result")
    figures = list(_figures(value))
    yield from figures
    if figures and "total_input_tokens" in value:  # the rest is timings, and what the model wrote
        return
    for name, item in value.items():
        if name == "MESSAGE" and isinstance(item, list):  # journald's way with colour codes
            with contextlib.suppress(TypeError, ValueError):
                item = bytes(item).decode(errors="replace")
        yield from _walk(item, around, depth + 1)


def _has_stats(value: dict[str, Any]) -> bool:
    metrics = value.get("metrics")
    return any(
        isinstance(part, dict) and isinstance(part.get("speculative_decoding"), dict)
        for part in (value, metrics)
    )


def _text(text: str, around: PastedLine, depth: int) -> Iterator[PastedLine | ResponseText]:
    if len(text) < _LEAST_LINE_CHARS:
        return
    if _BASE64.fullmatch(text):
        with contextlib.suppress(ValueError):
            text = base64.b64decode(text).decode()
    lines = (
        PastedLine(
            line.text, around.pod or line.pod, around.process, around.stamp or line.stamp or " "
        )
        for line in without_prefixes(text.splitlines())
    )
    yield from opened(lines, depth + 1)


def _series(result: dict[str, Any]) -> PastedLine:
    """One result of Prometheus's query API. Of a range, the last point counts."""
    labels = dict(result["metric"])
    name, point = labels.pop("__name__", ""), result.get("value") or result.get("values")
    while isinstance(point, list) and point:
        point = point[-1]
    listed = ",".join(
        f"{key}={json.dumps(text, ensure_ascii=False)}" for key, text in labels.items()
    )
    return PastedLine(f"{name}{{{listed}}} => {point}")


def _figures(value: dict[str, Any]) -> Iterator[PastedLine]:
    """A benchmark's saved result, as lines like those that it prints."""
    for name, item in value.items():
        if "accept" in name or "spec_decode" in name:
            parts = dict(enumerate(item[:MAX_K])) if isinstance(item, list) else item
            for part, figure in parts.items() if isinstance(parts, dict) else [("", item)]:
                if isinstance(figure, int | float):
                    yield PastedLine(f"{name} {part}: {figure}")


def _scalars(value: dict[str, Any], path: str = "") -> Iterator[tuple[str, str | float]]:
    for name, item in value.items():
        if isinstance(item, dict) and path.count(" ") < 2:
            yield from _scalars(item, f"{path}{name} ")
        elif isinstance(item, str | int | float):
            yield path + name, item


def _first(fields: dict[str, str | float], patterns: list[re.Pattern[str]]) -> str:
    found = (str(fields[name]) for pattern in patterns for name in fields if pattern.search(name))
    return next(found, "")[:253]


def _as_time(stamp: object) -> str:
    """Seconds since 1970, or any thousandth of them, become a date."""
    text = str(stamp)
    if re.match(r"\d{10}", text, re.ASCII):
        return datetime.fromtimestamp(int(text[:10]), UTC).isoformat()
    return text
