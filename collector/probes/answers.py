"""Read an engine's answer to a probe, whole or streamed."""

import time

import aiohttp
import msgspec

from specwatch.engines.client import read_body
from specwatch.engines.responses import ResponseStats, merge_stats, read_response

_MAX_BYTES = 2**20
_UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)


class BrokeOff(Exception):
    """A stream ended with the engine's error."""


class EngineAnswer(msgspec.Struct, frozen=True):
    output: str
    finish_reason: str | None
    stats: ResponseStats
    first_token_s: float | None = None
    duration_s: float | None = None


class _Message(msgspec.Struct):
    reasoning: str | None = None
    reasoning_content: str | None = None
    content: str | None = None


class _Choice(msgspec.Struct):
    text: str | None = None
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None

    def output(self) -> str:
        said = self.message or self.delta or _Message()
        return self.text or (said.reasoning or said.reasoning_content or "") + (said.content or "")


class _Completion(msgspec.Struct):
    choices: list[_Choice] = []
    error: object = None


async def read_whole(response: aiohttp.ClientResponse) -> EngineAnswer | None:
    """None for anything but a completion."""
    body = await read_body(response, _MAX_BYTES)
    try:
        stats, choices = read_response(body), msgspec.json.decode(body, type=_Completion).choices
    except _UNREADABLE:
        return None
    return EngineAnswer(choices[0].output(), choices[0].finish_reason, stats) if choices else None


async def read_stream(response: aiohttp.ClientResponse, sent_at: float) -> EngineAnswer | None:
    """Events are only parsed after the last has come, so that parsing is not timed."""
    events, rest, size = [], b"", 0
    async for chunk in response.content.iter_any():
        elapsed_s, size = time.monotonic() - sent_at, size + len(chunk)
        if size > _MAX_BYTES:
            raise ValueError(f"the answer is larger than {_MAX_BYTES // 2**20} MiB")
        *lines, rest = (rest + chunk).split(b"\n")
        data = (line.removeprefix(b"data:").strip() for line in lines if line.startswith(b"data:"))
        events += [(elapsed_s, event) for event in data if event != b"[DONE]"]
    try:
        parts = [(at_s, msgspec.json.decode(event, type=_Completion)) for at_s, event in events]
        stats = merge_stats(read_response(event) for _, event in events)
    except _UNREADABLE:
        return None
    choices = [(at_s, part.choices[0]) for at_s, part in parts if part.choices]
    finish_reason = next((c.finish_reason for _, c in choices if c.finish_reason), None)
    if finish_reason == "error" or any(part.error for _, part in parts):
        raise BrokeOff
    if not choices:
        return None
    first_token_s = next((at_s for at_s, choice in choices if choice.output()), None)
    output = "".join(choice.output() for _, choice in choices)
    return EngineAnswer(output, finish_reason, stats, first_token_s, choices[-1][0])
