"""Ask the engine for its stats, by splicing into the client's JSON, and take them out again."""

import re
from itertools import islice

import msgspec
from msgspec.structs import replace

from specwatch.collector.relay.events import NULL, UNREADABLE, Fields, decode_fields
from specwatch.collector.relay.messages import StatsRequest

NOTHING = StatsRequest()
_TRUE, _FALSE = msgspec.Raw(b"true"), msgspec.Raw(b"false")


def is_streamed(request: Fields) -> bool:
    return request.get("stream") == _TRUE


def add_stats_request(
    body: bytes, request: Fields, wanted: StatsRequest
) -> tuple[bytes, StatsRequest]:
    """Return the body to send, and the part of `wanted` that the client had not asked for."""
    if "messages" not in request and "prompt" not in request:
        return body, NOTHING  # vLLM's refusal would describe the body, with our part in it
    requested = NOTHING
    for name, value in wanted.fields.items():
        if _is_off(request, name) and (edited := _with_field(body, request, name, value)):
            body, requested = edited, replace(wanted, usage=False)
    options = _options_with_usage(request) if wanted.usage and is_streamed(request) else None
    if options and (edited := _with_field(body, request, "stream_options", options)):
        body, requested = edited, replace(requested, usage=True)
    return body, requested


def _options_with_usage(request: Fields) -> Fields | None:
    given = request.get("stream_options", NULL)
    try:
        options = {} if given == NULL else decode_fields(given)
    except UNREADABLE:
        return None
    # Usage would switch `continuous_usage_stats` on, and that changes every chunk.
    if not _is_off(options, "include_usage") or options.get("continuous_usage_stats") == _TRUE:
        return None
    return options | {"include_usage": _TRUE}


def _with_field(body: bytes, request: Fields, name: str, value: object) -> bytes | None:
    """Set one field at the top of the body, and leave every other byte alone."""
    key, wanted = b'"%b"' % name.encode(), msgspec.json.encode(value)
    if name not in request:
        end = body.rindex(b"}")
        return b"".join((memoryview(body)[:end], b",", key, b":", wanted, body[end:]))
    # The same key may stand deeper in the body, say in a tool's schema. Only a parser can tell.
    given, keys = bytes(request[name]), re.finditer(key + rb"\s*:\s*", body)
    starts = (found.end() for found in keys if body.startswith(given, found.end()))
    for start in islice(starts, 4):
        edited = body[:start] + wanted + body[start + len(given) :]
        if bytes(decode_fields(edited)[name]) == wanted:
            return edited
    return None


def without_stats(document: bytes, added: tuple[str, str]) -> bytes | None:
    """Take out the stats that were added. None if the client asked for nothing beside them.

    Raises one of `UNREADABLE`.
    """
    outer, inner = added
    given = bytes(decode_fields(document).get(outer, NULL))
    parts = decode_fields(given) if given.startswith(b"{") else {}
    if parts.pop(inner, None) is None:
        return document
    if not parts:
        return None
    before, _, after = document.rpartition(given)
    return before + msgspec.json.encode(parts) + after


def _is_off(fields: Fields, name: str) -> bool:
    return fields.get(name, NULL) in (NULL, _FALSE)
