"""What the relay needs to know of one event of a stream, or of one whole response.

It reads the shapes of /v1/chat/completions, /v1/completions, /v1/responses and /v1/messages, and
of SGLang's /generate.
"""

import re
from typing import Any

import msgspec

from specwatch.record import Outcome

TAIL_CHUNKS = 64
"""On how many of a stream's last chunks its repetition is measured."""
DONE = b"[DONE]"
NULL = msgspec.Raw(b"null")
Fields = dict[str, msgspec.Raw]
"""The top level of a JSON object, with its values left as bytes."""
UNREADABLE = (ValueError, RecursionError)
"""What msgspec raises for bad JSON, bad UTF-8, a wrong type and deep nesting."""
_DATA_LINE = re.compile(rb"\ndata:(.*)")


class _Message(msgspec.Struct, gc=False):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: Any = None


class _Choice(msgspec.Struct, gc=False):
    text: str | None = None
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None


class _Wrapped(msgspec.Struct, gc=False):
    id: str | None = None
    status: Any = None
    usage: msgspec.Raw = msgspec.Raw()


class _NativeEnd(msgspec.Struct, gc=False):
    type: str = "stop"
    status_code: int | None = None


class _Native(msgspec.Struct, gc=False):
    id: str | None = None
    finish_reason: _NativeEnd | None = None


class ResponseEvent(msgspec.Struct, gc=False):
    id: str | None = None
    type: str | None = None
    object: str | None = None
    choices: list[_Choice] | None = None
    usage: msgspec.Raw = msgspec.Raw()
    system_fingerprint: msgspec.Raw = msgspec.Raw()
    error: Any = None
    code: Any = None
    status: Any = None
    delta: Any = None
    stop_reason: Any = None
    response: _Wrapped | None = None
    message: _Wrapped | str | None = None
    meta_info: _Native | None = None
    text_so_far: Any = msgspec.field(default=None, name="text")

    @property
    def response_id(self) -> str | None:
        wrapped = self.response or self.message or self.meta_info
        return wrapped.id if isinstance(wrapped, _Wrapped | _Native) else self.id

    @property
    def has_usage(self) -> bool:
        wrapped = self.response or self.message
        usage = wrapped.usage if isinstance(wrapped, _Wrapped) else self.usage
        return bytes(usage).startswith(b"{")

    @property
    def has_output(self) -> bool:
        """False for a chunk that only names the role, which comes before the first token."""
        if self.choices:
            deltas = (choice.delta for choice in self.choices)
            return bool(self.text) or any(delta.tool_calls for delta in deltas if delta)
        if self.meta_info:
            return True
        return self.type == "content_block_delta" or (self.type or "").endswith(".delta")

    @property
    def text(self) -> str:
        if self.choices:
            choice = self.choices[0]
            part = choice.delta or choice.message
            text = part.content or part.reasoning or part.reasoning_content if part else choice.text
        elif self.meta_info:  # each of its events repeats the ones before
            text = self.text_so_far if self.meta_info.finish_reason else None
        else:
            text = self.delta.get("text") if isinstance(self.delta, dict) else self.delta
        return text if isinstance(text, str) else ""

    @property
    def finish_reasons(self) -> list[str]:
        if self.choices:
            return [choice.finish_reason for choice in self.choices if choice.finish_reason]
        if self.meta_info:
            return [end.type] if (end := self.meta_info.finish_reason) else []
        reason = self.delta.get("stop_reason") if isinstance(self.delta, dict) else self.stop_reason
        if isinstance(reason, str):
            return [{"end_turn": "stop", "max_tokens": "length"}.get(reason, reason)]
        reason = {"response.completed": "stop", "response.incomplete": "length"}.get(
            self.type or ""
        )
        return [reason] if reason else []

    @property
    def failure(self) -> Outcome | None:
        """A stream has sent its status 200 long before it fails."""
        wrapped = self.response
        status = wrapped.status if wrapped else self.status  # of /v1/responses
        if self.error or self.object == "error" or self.type in ("error", "response.failed"):
            error = self.error if isinstance(self.error, dict) else {"code": self.code}
            if isinstance(code := error.get("code"), int):
                return "client_error" if 400 <= code < 500 else "server_error"
            refused = error.get("type") == "invalid_request_error"
            return "client_error" if refused else "server_error"
        end = self.meta_info.finish_reason if self.meta_info else None
        if end and (end.status_code or 0) >= 400:
            return "client_error" if (end.status_code or 0) < 500 else "server_error"
        reasons = self.finish_reasons
        if "error" in reasons or status == "failed":
            return "server_error"
        return "aborted" if "abort" in reasons or status == "cancelled" else None


_events = msgspec.json.Decoder(ResponseEvent)
decode_event = _events.decode
decode_fields = msgspec.json.Decoder(Fields).decode


def data_of(event: bytes) -> bytes:
    """The data of a server-sent event; empty for a comment."""
    return b"\n".join(_DATA_LINE.findall(b"\n" + event)).strip()


def text_of_chunks(stream: bytes) -> str:
    """What the last of a run of chunks say. One that is cut at its start is left out."""
    lines = _DATA_LINE.findall(b"\n" + stream)[-TAIL_CHUNKS:]
    try:
        return "".join([event.text for event in _events.decode_lines(b"\n".join(lines))])
    except UNREADABLE:
        return ""
