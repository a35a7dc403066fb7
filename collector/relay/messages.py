"""What the collector and the relay's process tell each other, over a private socket pair.

Both ends are always of the same release, so this format is not versioned.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Generic, Literal, TypeVar

import msgspec

from specwatch.features import Excerpt
from specwatch.record import Outcome
from specwatch.roles import Role
from specwatch.settings.relay import RelaySettings
from specwatch.tap_messages import FRAME_HEADER

Unobserved = Literal["no_stats", "unreadable", "too_large", "backlog", "fault"]
_M = TypeVar("_M")


class StatsRequest(msgspec.Struct, frozen=True, kw_only=True):
    """What the relay adds to a request so that the response has the engine's stats."""

    usage: bool = False
    """`stream_options.include_usage`, on streams."""
    fields: dict[str, Any] = {}
    added: tuple[str, str] | None = None
    """What `fields` bring about: a key at the top of the response, and the key inside that."""


class ProxyConfig(msgspec.Struct, frozen=True, kw_only=True):
    """Sent at the start and on every change. Open requests stay with the upstream they have."""

    upstream: str
    standby: str | None = None
    """While it is set, it gets the generation requests, which are then counted but not read."""
    stats_request: StatsRequest
    limits: RelaySettings
    gap_buckets_s: tuple[float, ...]
    tracing: bool = False
    promises_done: bool = False
    """The engine is known to end every stream of chunks with a finish reason and `[DONE]`."""

    @property
    def max_read_bytes(self) -> int:
        return self.limits.max_read_mb * 2**20


class Trace(msgspec.Struct, frozen=True, kw_only=True):
    """The ids of a request's span, which the engine was told before the span is made."""

    trace_id: bytes
    span_id: bytes


class RequestSummary(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a record and a span need of a request's body. Its size does not depend on the body's."""

    model: str | None = None
    user: str = ""
    workload: str = ""
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    structured: bool = False
    ignore_eos: bool = False
    role: Role = "both"
    """What its router asks this pod to do of it."""
    bootstrapped: bool = False
    """SGLang's router sends the same body to a prefill pod and to a decode pod."""
    tools: bool = False
    prompt: Excerpt | None = None


class RequestBegan(msgspec.Struct, tag=True, kw_only=True, omit_defaults=True):
    """A generation request came. Its `RequestEnded` always follows."""

    number: int
    ts: float
    path: str
    choices: int = 1
    summary: RequestSummary = RequestSummary()
    workload: bytes = b""
    credential: bytes = b""
    address: str = ""
    traceparent: bytes = b""
    """The client's own."""
    trace: Trace | None = None


class ChunkGaps(msgspec.Struct):
    """The times between the chunks of one stream."""

    counts: list[int]
    """How many were no longer than each of `ProxyConfig.gap_buckets_s`, and how many in all."""
    total_s: float
    longest_s: float


class RequestEnded(msgspec.Struct, tag=True, kw_only=True, omit_defaults=True):
    number: int
    outcome: Outcome
    duration_s: float
    status: int | None = None
    batch: int | None = None
    first_token_s: float | None = None
    gaps: ChunkGaps | None = None
    response_id: str | None = None
    documents: list[bytes] = []
    """JSON that may hold stats: a response, or the closing events of a stream, without bulk."""
    tail: bytes = b""
    """The last chunks of a stream. The first may be cut."""
    unobserved: Unobserved | None = None


class ProxyCounts(msgspec.Struct, tag=True, kw_only=True):
    """What happened since the last of these. The first one says that the relay takes requests."""

    own_responses: dict[int, int] = msgspec.field(default_factory=Counter)
    shifted: dict[Outcome, int] = msgspec.field(default_factory=Counter)
    """Requests that ended on the standby."""
    dropped: int = 0
    """Requests that were not reported, because the collector had fallen far behind."""
    faults: int = 0


ProxyReport = RequestBegan | RequestEnded | ProxyCounts

_encode = msgspec.msgpack.Encoder().encode


def frame(message: ProxyConfig | ProxyReport) -> bytes:
    body = _encode(message)
    return FRAME_HEADER.pack(len(body)) + body


class FrameReader(Generic[_M]):
    def __init__(self, decoder: msgspec.msgpack.Decoder[_M]) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[_M]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= FRAME_HEADER.size:
            end = FRAME_HEADER.size + FRAME_HEADER.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            body = buffer[FRAME_HEADER.size : end]
            del buffer[:end]
            yield self._decode(body)
