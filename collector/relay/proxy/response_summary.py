"""Reduce a large response, or event, to its stats and the end of its text."""

from typing import Any

import msgspec

from specwatch.collector.relay.events import UNREADABLE, Fields, decode_event, decode_fields
from specwatch.features import REPETITION_CHARS

MAX_READ_CHOICES = 256
"""Of those that each come as a document of their own."""
_USUAL_BYTES = 16 * 2**10
_PLAIN_VALUE_BYTES = 2**10
_STATS_BYTES = 2 * 2**20
"""Engines put their stats in objects. With a figure for each step, those grow with the output."""
_BULK = ("logprobs", "message", "delta", "text")

_decode_choices = msgspec.json.Decoder(list[Fields]).decode
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode


def summarize_outputs(response: bytes) -> list[bytes]:
    """`/generate` answers with a list where it made several outputs."""
    if not response.startswith(b"["):
        return [summarize_response(response)]
    return [summarize_response(bytes(each)) for each in _decode_list(response)[:MAX_READ_CHOICES]]


def summarize_response(document: bytes) -> bytes:
    """JSON that makes the same record. Raises one of `UNREADABLE` for a large one that is none."""
    if len(document) <= _USUAL_BYTES:
        return document
    fields = decode_fields(document)
    kept = _without_bulk(fields)
    if _starts(fields, "choices", b"["):
        choices = _decode_choices(fields["choices"])
        kept["choices"] = [_without_bulk(choice) for choice in choices]
        if choices:
            kept["choices"][0]["text"] = _text_of(choices[0])[-REPETITION_CHARS:]
    if _starts(fields, "meta_info", b"{"):
        kept["text"] = _text_of(fields)[-REPETITION_CHARS:]
        kept["meta_info"] = _without_bulk(decode_fields(fields["meta_info"]))
    for wrapper in ("response", "message"):
        if _starts(fields, wrapper, b"{"):
            kept[wrapper] = _without_bulk(decode_fields(fields[wrapper]))
    return _encode(kept)


def _without_bulk(fields: Fields) -> dict[str, Any]:
    return {
        name: value
        for name, value in fields.items()
        if name not in _BULK
        and len(value) <= (_STATS_BYTES if _starts(fields, name, b"{") else _PLAIN_VALUE_BYTES)
    }


def _text_of(choice: Fields) -> str:
    parts = {name: choice[name] for name in ("message", "delta", "text") if name in choice}
    try:
        return decode_event(_encode({"choices": [parts]})).text
    except UNREADABLE:
        return ""


def _starts(fields: Fields, name: str, start: bytes) -> bool:
    return name in fields and memoryview(fields[name])[:1] == start
