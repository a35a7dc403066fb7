"""The exchange between a collector and the monitor.

A collector posts JSON Lines, gzipped or not, to `RECORDS_PATH`, also when it has no records.
The query names it: `?deployment=NAME&replica=NAME`, with `replica` once for each of its engines.
`collector` is random for each process, so that the monitor forgets names that it no longer uses.
`sent_at` is the collector's clock, so that the monitor can correct a skewed one.
`condition` is a `Condition` as JSON.
`fallback` is a `FallbackReport` as JSON, from a collector that can fall back.
`account` is a `Statement` as JSON, from which the monitor counts lost records.
A collector that stops in good order adds `&leaving=1` to its last post.
An `IngestReply` means that every line that it does not count as rejected is committed.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from specwatch.jsonl import Refusal

RECORDS_PATH = "/api/v1/records"
MAX_BODY_BYTES = 16 * 2**20
"""Of one request, both as sent and unpacked."""
FallbackSide = Literal["primary", "fallback"]
_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Seconds = Annotated[float, Meta(ge=0, le=1e12)]


class Condition(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a collector's pod is doing. What its sources cannot know is None.

    It speaks for the worst of the data-parallel ranks, so that the query stays short for any proxy.
    """

    source: str | None = None
    namespace: str | None = None
    """The pod's, in Kubernetes."""
    role: str | None = None
    """`prefill` or `decode`; None for a pod that does both."""
    engine_up: bool | None = None
    """None unless the collector has read the engine's counters lately."""
    age_s: _Seconds = 0.0
    """Of that reading."""
    stalled_s: _Seconds | None = None
    waiting: _Count | None = None
    """On all ranks together."""
    deferred: _Count | None = None
    """Those that wait for a KV peer or a grammar, also on all ranks together."""
    held_s: _Seconds | None = None
    """How long a rank has had deferred requests and none running."""
    longest_wait_s: _Seconds | None = None
    queued_s: _Seconds | None = None
    """Since the queue was last seen empty."""
    tap_connected: bool | None = None
    """Of every rank that ever had one, and of one at least."""
    failed_hooks: tuple[str, ...] = ()
    """The parts of the tap that do not fit the engine's release."""
    relay_up: bool | None = None
    coverage_ratio: Annotated[float, Meta(ge=0, le=1)] | None = None
    spool_wait_s: _Seconds | None = None
    spool_failing: bool = False
    resending: bool = False
    """Its last post got no answer from a monitor, whether or not it arrived."""


class FallbackReport(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A collector that can fall back sends this with every post."""

    pod: str
    """The engine as a whole: its data-parallel ranks switch together."""
    restarts_with: str | None = None
    """The method, where falling back restarts the engine. Otherwise there is a standby."""
    side: FallbackSide = "primary"
    """Where new requests go now."""
    ready: bool = False
    """The standby is verified and answers; or the engine has restarted, and answers."""
    overloaded: bool = False
    problem: str | None = None
    """Why the fallback cannot be used. The collector has then left it by itself."""


class Order(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that the monitor asks of a collector. A collector ignores unknown kinds."""

    kind: str
    """`run_probes`, or `serve`, which is repeated in every reply."""
    reason: str | None = None
    side: FallbackSide | None = None
    decided_at: float | None = None
    """Of two monitors one may lag, so an older `serve` never undoes a newer."""


class Statement(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which run of a collector a post's records come from, and what that run has lost."""

    run: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,64}\Z")]
    lost: _Count = 0
    """As far as the run itself knows."""
    owed: _Count | None = None
    """It closes the account: the run has ended, nothing of it waits, and it owed this many."""
    delivered: _Count = 0
    """At least this many were acknowledged, though perhaps by another monitor."""


class IngestReply(msgspec.Struct, kw_only=True):
    accepted: int = 0
    duplicates: int = 0
    rejected: int = 0
    refusals: list[Refusal] = []
    """The first hundred of the rejected lines."""
    orders: list[Order] = []
    hash_key: str | None = None
    """The fleet's lasting key, for collectors that were given none."""
    lost: int | None = None
    """The records that the post's run has lost, by the monitor's count."""
