"""Ask the engine for its stats, by splicing into the client's JSON. No other byte changes."""

import re
from itertools import islice

import msgspec

from specwatch.collector.relay.events import UNREADABLE, Fields, decode_fields
from specwatch.collector.relay.messages import Ask

NOTHING = Ask()
MAX_CHOICES = 2**16
_LIST_OF_PROMPTS = re.compile(rb'\[\s*["\[]')
_OPTIONS_KEY = re.compile(rb'"stream_options"\s*:\s*')
_ABSENT = msgspec.Raw(b"null")


def count_choices(request: Fields) -> int:
    """How many outputs the engine makes side by side: `n` for each prompt."""
    n = bytes(request.get("n", _ABSENT))
    count = int(n) if n.isdigit() and len(n) < 6 else 1
    if "prompt" in request and _LIST_OF_PROMPTS.match(request["prompt"]):
        count *= len(msgspec.json.decode(request["prompt"], type=list[msgspec.Raw]))
    return min(max(count, 1), MAX_CHOICES)


def is_streamed(request: Fields) -> bool:
    return _is_true(request, "stream")


def add_ask(body: bytes, request: Fields, wanted: Ask) -> tuple[bytes, Ask]:
    """Return the body to send, and the part of `wanted` that the client had not asked itself."""
    if "messages" not in request and "prompt" not in request:
        return body, NOTHING  # vLLM's refusal would describe the body, with our part in it
    # What a client asks with `return_*` comes under the same key, which could then not be hidden.
    shares_key = any(name.startswith("return_") for name in request)
    asked = NOTHING if shares_key else msgspec.structs.replace(wanted, usage=False)
    additions = dict(asked.fields)
    if wanted.usage and is_streamed(request):
        if "stream_options" not in request:
            additions["stream_options"] = {"include_usage": True}
            asked = msgspec.structs.replace(asked, usage=True)
        elif edited := _with_usage_in_options(body, bytes(request["stream_options"])):
            body, asked = edited, msgspec.structs.replace(asked, usage=True)
    if additions:
        end = body.rindex(b"}")
        added = msgspec.json.encode(additions)[1:-1]
        body = b"".join((memoryview(body)[:end], b",", added, body[end:]))
    return body, asked


def _with_usage_in_options(body: bytes, given: bytes) -> bytes | None:
    try:
        options = {} if given == b"null" else decode_fields(given)
    except UNREADABLE:
        return None
    # Usage would switch `continuous_usage_stats` on, and that changes every chunk.
    if bytes(options.get("include_usage", _ABSENT)) not in (b"false", b"null") or _is_true(
        options, "continuous_usage_stats"
    ):
        return None
    wanted = msgspec.json.encode(options | {"include_usage": msgspec.Raw(b"true")})
    # The same key may stand deeper in the body, say in a tool's schema. Only a parser can tell.
    starts = (key.end() for key in _OPTIONS_KEY.finditer(body) if body.startswith(given, key.end()))
    for start in islice(starts, 4):
        edited = body[:start] + wanted + body[start + len(given) :]
        if bytes(decode_fields(edited)["stream_options"]) == wanted:
            return edited
    return None


def _is_true(fields: Fields, name: str) -> bool:
    return bytes(fields.get(name, _ABSENT)) == b"true"
