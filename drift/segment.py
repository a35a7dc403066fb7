"""The traits of a segment: the axes along which traffic differs, each with its value."""

from functools import lru_cache
from typing import Literal, NamedTuple

from specwatch.segment import Segment

Axis = Literal[
    "workload",
    "adapter",
    "structured",
    "context",
    "kind",
    "temperature",
    "output",
    "near_kind",
    "client",
    "prefix",
]
"""`near_kind` holds the prompts that are of no known kind, by the kind that is nearest."""


class Trait(NamedTuple):
    axis: Axis
    value: str
    """Empty for requests that have none, such as those without an adapter."""


@lru_cache(maxsize=8192)
def traits_of(segment: Segment) -> tuple[Trait, ...]:
    """Those that a person would name first come first.

    A context is long or short only for its workload, so its value names both.
    """
    workload = segment.workload or ""
    return (
        Trait("workload", workload),
        Trait("adapter", segment.adapter or ""),
        Trait("structured", "structured" if segment.structured else ""),
        Trait("context", f"{segment.context_band} {workload}" if segment.context_band else ""),
        Trait("kind", segment.kind or ""),
        Trait("temperature", "" if segment.temperature is None else f"{segment.temperature:.1f}"),
        Trait("output", segment.output_band or ""),
    )
