"""What the tap in the engine tells the collector, over a Unix stream socket.

A frame is a 4-byte big-endian length and one MessagePack message. Every connection starts with
`Hello`. Unknown fields are ignored, so tap and collector can be upgraded apart. Only durations
cross the socket, never times, so the two need no common clock.

This file runs inside the engine: it imports only msgspec, which vLLM and SGLang already have.
"""

import struct
from typing import Annotated

import msgspec

PROTOCOL_VERSION = 1
MAX_FRAME_BYTES = 16 * 2**20
PULSE_INTERVAL_S = 0.1
BUSY_PULSE_INTERVAL_S = 0.5
"""What the interval grows to while an engine keeps stepping, since each pulse costs it time."""
PROMPT_HEAD_TOKENS = 64
PROMPT_TAIL_TOKENS = 256
OUTPUT_TAIL_TOKENS = 256
FRAME_HEADER = struct.Struct(">I")

_Count = Annotated[int, msgspec.Meta(ge=0)]


class Hello(msgspec.Struct, tag=True, kw_only=True):
    """Who is speaking. Sent again whenever the identity changes."""

    protocol: int = PROTOCOL_VERSION
    process: str
    """Random for each start of an engine; the running totals in `Pulse` belong to it."""
    rank: int | None = None
    """The data-parallel rank, where there are several."""
    model: str
    target: str | None = None
    draft: str | None = None
    method: str | None = None
    k: int | None = None
    engine_version: str | None = None
    failed_hooks: list[str] = []
    """Parts of the tap that do not fit this release of the engine. The others work."""


class Finished(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One request that left the engine. Its token ids stop at the collector."""

    request_id: str
    """The scheduler's own id. Clients can choose part of it."""
    finish_reason: str
    """`stop`, `length`, `abort`, `error`, or another word of the engine's."""
    accepted: list[_Count]
    drafted: list[_Count]
    verified: list[_Count] | None = None
    """Only where the target verified fewer tokens than were drafted, at some step."""
    prompt_tokens: _Count
    output_tokens: _Count
    temperature: float | None = None
    workload: str | None = None
    probe: str | None = None
    """The request's `specwatch_probe`, from vLLM's `vllm_xargs` or SGLang's `custom_params`."""
    adapter: str | None = None
    structured: bool = False
    ignore_eos: bool = False
    prefill_only: bool = False
    """Another replica generates its output, and reports the request."""
    prefilled_elsewhere: bool = False
    """Another replica computed its prompt."""
    traceparent: str | None = None
    batch: int | None = None
    queue_wait_s: float | None = None
    """Without the time that it was deferred."""
    first_token_s: float | None = None
    """From arrival, so it includes the queue."""
    duration_s: float | None = None
    age_s: float = 0.0
    """From its end until its pulse."""
    prompt_head: list[int] = []
    prompt_tail: list[int] = []
    """The last prompt tokens; in a short prompt they overlap the head."""
    prompt_opening: list[int] = []
    """The last tokens of a conversation's first turn. Left out if the tail is the prompt."""
    output_tail: list[int] = []


class Pulse(msgspec.Struct, tag=True, kw_only=True, omit_defaults=True):
    """What happened since the last pulse, and the state now. Sent even while the engine hangs.

    The queue is given as state, not as events, so a lost pulse leaves no phantom request.
    A part of the state is None where a hook that it needs has failed.
    """

    finished: list[Finished] = []
    step_batches: list[int] = []
    step_durations_s: list[float] = []
    running: int | None = 0
    waiting: int | None = 0
    """Requests that have arrived, were never yet scheduled, and lack nothing but room."""
    deferred: int | None = 0
    """Requests that wait for a KV peer or a grammar. They are in no wait and no stall below."""
    longest_wait_s: float | None = 0.0
    stalled_s: float | None = 0.0
    """How long the engine has had work without finishing a step."""
    unfinished_verify_steps: int = 0
    """Verify steps of the requests that are still running."""
    sent_total: _Count = 0
    """Finished requests in this process's earlier pulses, whether or not a collector read them."""
    dropped_total: _Count = 0
    """Finished requests that this process could not report."""
    errors_total: int = 0
    """Exceptions that the tap kept away from the engine."""
    busy_total_s: float = 0.0
    """Time that the tap itself has taken."""


Message = Hello | Pulse

_encode = msgspec.msgpack.Encoder().encode
decode_message = msgspec.msgpack.Decoder[Message](Message).decode


def encode_frame(message: Message) -> bytes:
    body = _encode(message)
    return FRAME_HEADER.pack(len(body)) + body
