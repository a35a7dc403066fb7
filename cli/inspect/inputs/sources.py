"""Find out what a source is, and read it."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from specwatch.cli.inspect.inputs.benchmarks import BenchmarkReader
from specwatch.cli.inspect.inputs.dumps import DumpReader, readings_of
from specwatch.cli.inspect.inputs.envelopes import ResponseText, opened
from specwatch.cli.inspect.inputs.logs import LogReader
from specwatch.cli.inspect.inputs.pasted import MAX_CHARS, without_prefixes
from specwatch.cli.inspect.inputs.readings import ParsedInput, parsed_input
from specwatch.cli.inspect.inputs.responses import ResponseReader
from specwatch.engines.dialects import DIALECTS
from specwatch.errors import BadInput
from specwatch.files import DamagedFile, name_of, read_lines
from specwatch.network import parse_engine_url

_HOST_AND_PORT = re.compile(r"[\w.-]+:\d+(?:/.*)?")
_ACCESS_LINE_END = 'HTTP/1.1" 200 OK'
"""Most lines of a busy engine's log end so."""
_KEPT_CHARS = 20_000
"""Of the start of a text, to say what it is if nothing can be read."""
_OTHER_TEXTS = {
    r'"(?:choices|usage|timings|meta_info)"\s*:': (
        "looks like a response that is cut off or not valid JSON; its stats come at the end"
    ),
    r'^\s*\{\s*"(?:error|detail)"': "is an error response, which says nothing about speculation",
    r'(?m)^\W*\{.*\}\s*(?:=>|\||\t)|"resultType"': (
        "is a query's result without the engine's series; ask Prometheus for "
        '{__name__=~".*spec_.*"}, with no function around it'
    ),
}


def read_source(source: str, token: str | None) -> ParsedInput:
    if "://" in source or (_HOST_AND_PORT.fullmatch(source) and not Path(source).exists()):
        return asyncio.run(_read_engine(source, token))
    return read_pasted(read_lines(source, MAX_CHARS, "replace"), name_of(source))


def read_pasted(lines: Iterable[str], name: str) -> ParsedInput:
    """Of a text that holds several kinds, the first that has acceptance is read."""
    dumps, log, results, responses = DumpReader(), LogReader(), BenchmarkReader(), ResponseReader()
    start, notes = "", []

    def worth_reading() -> Iterator[str]:
        nonlocal start
        try:
            for line in lines:
                if len(line) > MAX_CHARS:
                    raise BadInput(f"{name} has a line of over {MAX_CHARS // 2**20} MiB")
                if len(start) < _KEPT_CHARS:
                    start += f"{line[:_KEPT_CHARS]}\n"
                if not line.endswith(_ACCESS_LINE_END):
                    yield line
        except DamagedFile:
            if not start:
                raise
            notes.append("The file is damaged or cut off. It was read as far as that.")

    for item in opened(without_prefixes(worth_reading())):
        if isinstance(item, ResponseText):
            responses.add(item)
        else:
            dumps.add(item)
            log.add(item)
            results.add(item)
    inputs = [reader.parsed() for reader in (dumps, log, results, responses)]
    found = [r for r in inputs if r.measured] or [r for r in inputs if r.readings]
    if not found:
        raise BadInput(f"{name} {_what_else(start)}")
    first, *others = found
    notes += [
        f"The {r.kind} in this text was left out; give it alone." for r in others if r.measured
    ]
    has_unread = any(parsed.has_unread for parsed in inputs)
    return replace(first, notes=[*first.notes, *notes], has_unread=has_unread)


def _what_else(text: str) -> str:
    if not text.strip():
        return "is empty"
    *others, last = (dialect.title for dialect in DIALECTS.values())
    engines = f"{', '.join(others)} or {last}"
    unknown = f"is no /metrics dump, log or response of {engines}, nor a result of their benchmarks"
    return next((what for sign, what in _OTHER_TEXTS.items() if re.search(sign, text)), unknown)


async def _read_engine(url: str, token: str | None) -> ParsedInput:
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
    if told.method:  # SGLang's gauges stand at 0 until its first request
        known["speculation"] = True
    parsed = parsed_input("metrics", readings_of([replace(sample, **known) for sample in samples]))
    return replace(parsed, version=told.version, url=client.name)
