"""Whether a response with the status 200 was whole and sound, by the rules of its protocol."""

import re

import msgspec

from specwatch.collector.relay.events import (
    DONE,
    UNREADABLE,
    ResponseEvent,
    data_of,
    decode_event,
    decode_fields,
)
from specwatch.record import Outcome

# Builds of llama.cpp from before September 2025 send an error in a field of its own.
_ERROR_FIELD = re.compile(rb"^error:(.*)", re.MULTILINE)
_EVENT_NAME = re.compile(rb"^event: ?([\w.]+)", re.MULTILINE)
_NAMED_ERROR = re.compile(rb"event: ?error\r?\n")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_START_BYTES = 256


class StreamOutcome:
    """It hears of every event of a stream but the ordinary chunks."""

    def __init__(self, path: str, choices: int, promises_done: bool) -> None:
        self._failure: Outcome | None = None
        self._of_chunks = path.endswith(("/completions", "/generate"))
        self.choices, self._promises_done = choices, promises_done
        self._finishes = 0
        self._done = self._last_event = self._stopped_in_an_event = False
        self._missed_one = False
        self._missed_after_chunks: int | None = None
        """Set while the latest event that it heard of is one that could not be read."""

    @property
    def generated_all(self) -> bool:
        """Every token has been generated, although the stream may have more to say."""
        return self._done or self._last_event or self._finishes >= self.choices

    def judge(self, by_http: Outcome, chunks: int) -> Outcome:
        """The outcome of a stream in which `chunks` had output, given how its connection ended."""
        if self._failure:
            return self._failure
        if by_http == "aborted" and self.generated_all:
            return "ok"  # many clients hang up at the last token
        return "server_error" if by_http == "ok" and not self._is_whole(chunks) else by_http

    def _is_whole(self, chunks: int) -> bool:
        """An event that could not be read gets the benefit of the doubt."""
        if self._stopped_in_an_event:
            return False
        if not self._of_chunks:
            return self._last_event
        may_have_finished = bool(self._finishes) or self._missed_one
        if self._promises_done:  # they send it after a failure too, so it is not enough
            return self._done and may_have_finished
        if self._done:
            return may_have_finished or chunks > 0
        return self._finishes >= self.choices or self._missed_after_chunks == chunks

    def note(self, event: bytes, parsed: ResponseEvent) -> None:
        self._missed_after_chunks = None
        self._failure = self._failure or parsed.failure
        if not self._failure and _NAMED_ERROR.match(event):
            self._failure = "server_error"
        self._finishes += len(parsed.finish_reasons)
        self._last_event = self._last_event or parsed.type in _LAST_EVENTS

    def note_without_json(self, event: bytes) -> None:
        self._done = self._done or data_of(event) == DONE
        if error := _ERROR_FIELD.search(event):
            document = b'{"error":%b}' % error[1]
            self._failure = self._failure or failure_of_document(document) or "server_error"

    def note_unread(self, event: bytes, chunks: int) -> None:
        """One that is too large or of an unknown shape. Its name may still tell what it was."""
        if name := _EVENT_NAME.search(event, 0, _START_BYTES):
            self.note(event, ResponseEvent(type=name[1].decode()))
        self._missed_one, self._missed_after_chunks = True, chunks

    def note_rest(self, rest: bytes) -> None:
        """What follows the last blank line: a last event that lacks one, or an event cut short."""
        self.note_without_json(rest)
        if self._done or (rest.lstrip().startswith(b":") and not data_of(rest)):
            return
        try:
            self.note(rest, decode_event(data_of(rest)))
        except UNREADABLE:
            self._stopped_in_an_event = True


def failure_of_document(document: bytes) -> Outcome | None:
    """An error that came with the status 200, or JSON that stops short."""
    try:
        return decode_event(document).failure
    except UNREADABLE:
        return "server_error" if _is_cut(document) else None


def looks_cut(start: bytes, end: bytes) -> bool:
    """All that can be told of a document from its two ends."""
    return start.lstrip().startswith(b"{") and not end.rstrip().endswith(b"}")


def _is_cut(document: bytes) -> bool:
    """Python's engines write NaN, which is not JSON, and is still no broken response."""
    try:
        decode_fields(document)
    except UNREADABLE as error:
        truncated = isinstance(error, msgspec.DecodeError) and "truncated" in str(error)
        return truncated or looks_cut(document[:_START_BYTES], document[-_START_BYTES:])
    return False
