"""What can be set on a replay engine: by a flag at its start, or by `POST /replay` later."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Target = Literal["v1", "v2-subtle", "v2-mild", "v2-strong", "broken"]
Draft = Literal["head-v1", "head-refitted", "dead", "none"]


class Controls(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    target: Annotated[
        Target, Meta(description="v1 or a fine-tune of it; `broken` repeats one token.")
    ] = "v1"
    draft: Annotated[
        Draft, Meta(description="The head fitted to v1 or to v2-strong; `none` is no speculation.")
    ] = "head-v1"
    silent: Annotated[
        bool, Meta(description="Go on reporting the names of the former target and draft.")
    ] = False
    stats: Annotated[bool, Meta(description="Put per-request stats in responses.")] = True
    step_ms: Annotated[float, Meta(ge=0, le=60_000, description="The fixed part of a step.")] = 5.0
    step_ms_per_request: Annotated[
        float, Meta(ge=0, le=60_000, description="What each request in the batch adds to a step.")
    ] = 0.25
    max_batch: Annotated[int, Meta(ge=1, description="Requests beyond this many wait.")] = 64
    latency_ms: Annotated[
        float, Meta(ge=0, le=600_000, description="Added to each time to first token.")
    ] = 0.0
    error_rate: Annotated[
        float, Meta(ge=0, le=1, description="The share of requests that fail in the engine.")
    ] = 0.0
    noise: Annotated[
        float, Meta(ge=0, le=1, description="The share of greedy outputs that take another turn.")
    ] = 0.04
    hang: Annotated[bool, Meta(description="Take requests but finish no step.")] = False

    @property
    def speculates(self) -> bool:
        return self.draft != "none"

    def step_s(self, batch: int) -> float:
        return (self.step_ms + self.step_ms_per_request * batch) / 1000

    def changed(self, changes: dict[str, object]) -> "Controls":
        """Raises msgspec.ValidationError. `silent` holds only for the change that it came with."""
        if changes.keys() & {"target", "draft"}:
            changes = {"silent": False} | changes
        return msgspec.convert(msgspec.structs.asdict(self) | changes, Controls)
