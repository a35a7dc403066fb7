"""Ask the engine for its stats, by splicing into the client's JSON, and take them out again."""

import re
from itertools import islice

import msgspec

from specwatch.collector.relay.events import NULL, UNREADABLE, Fields, decode_fields
from specwatch.collector.relay.messages import StatsRequest

NOTHING = StatsRequest()


def is_streamed(request: Fields) -> bool:
    return _is_true(request, "stream")


def add_stats_request(
    body: bytes, request: Fields, wanted: StatsRequest
) -> tuple[bytes, StatsRequest]:
    """Return the body to send, and the part of `wanted` that the client had not asked for."""
    if "messages" not in request and "prompt" not in request:
        return body, NOTHING  # vLLM's refusal would describe the body, with our part in it
    requested, additions = NOTHING, {}
    for name, value in wanted.fields.items():
        given = bytes(request.get(name, b""))
        if not given:
            additions[name] = value
        elif given in (b"false", b"null") and (
            edited := _replaced(body, name, given, msgspec.json.encode(value))
        ):
            body = edited
        else:
            continue
        requested = msgspec.structs.replace(wanted, usage=False)
    if wanted.usage and is_streamed(request):
        if "stream_options" not in request:
            additions["stream_options"] = {"include_usage": True}
            requested = msgspec.structs.replace(requested, usage=True)
        elif edited := _with_usage_in_options(body, bytes(request["stream_options"])):
            body, requested = edited, msgspec.structs.replace(requested, usage=True)
    if additions:
        end = body.rindex(b"}")
        added = msgspec.json.encode(additions)[1:-1]
        body = b"".join((memoryview(body)[:end], b",", added, body[end:]))
    return body, requested


def _with_usage_in_options(body: bytes, given: bytes) -> bytes | None:
    try:
        options = {} if given == b"null" else decode_fields(given)
    except UNREADABLE:
        return None
    # Usage would switch `continuous_usage_stats` on, and that changes every chunk.
    if bytes(options.get("include_usage", NULL)) not in (b"false", b"null") or _is_true(
        options, "continuous_usage_stats"
    ):
        return None
    wanted = msgspec.json.encode(options | {"include_usage": msgspec.Raw(b"true")})
    return _replaced(body, "stream_options", given, wanted)


def _replaced(body: bytes, name: str, given: bytes, wanted: bytes) -> bytes | None:
    # The same key may stand deeper in the body, say in a tool's schema. Only a parser can tell.
    keys = re.finditer(rb'"%b"\s*:\s*' % name.encode(), body)
    starts = (key.end() for key in keys if body.startswith(given, key.end()))
    for start in islice(starts, 4):
        edited = body[:start] + wanted + body[start + len(given) :]
        if bytes(decode_fields(edited)[name]) == wanted:
            return edited
    return None


def without_stats(document: bytes, added: tuple[str, str]) -> bytes | None:
    """Take out the stats that were added. None if the client asked for nothing beside it.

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


def _is_true(fields: Fields, name: str) -> bool:
    return bytes(fields.get(name, NULL)) == b"true"
