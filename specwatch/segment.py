"""A segment: requests that should all accept alike. The detector, audit and gate share this key.

To add a dimension, give `Segment` a last field with a default, name it in `Axis` and `OPTIONS`,
and read it in `segment_of`. The detector and the audit need no more, and stored baselines stay
valid. The report ranks it once `drift/traffic_kinds.py` has it too.

>>> str(segment_of(Record(ts=0, model="m", workload="code", temperature=0.7, output_tokens=100)))
'code, T 0.7, out 65-128'
"""

import re
from functools import lru_cache
from math import inf
from typing import Literal, NamedTuple

from specwatch.record import Record

UNLABELLED = "unlabelled"
_OUTPUT_BITS, _CONTEXT_BITS = (3, 11), (9, 18)
"""Bands end at powers of two, where limits usually lie. The outer two are open."""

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
OPTIONS: dict[Axis, str] = {"structured": "structured output"}
"""The fields of a segment that most requests leave unset, and that set a request apart as a label
does. Each has its words, where `{}` stands for a value. A value has no comma."""

_NAME = re.compile(
    r".*?, T (?:default|\d\.\d)(?:, out [\d+-]+)?(?:, in ([\d+-]+))?"
    rf"(?:, (?:{'|'.join(OPTIONS)})(?: [^,]*)?)*(?:, adapter (.*))?",
    re.DOTALL,
)


class Trait(NamedTuple):
    axis: Axis
    value: str
    """Empty for requests that have none, such as those without an adapter."""


class Segment(NamedTuple):
    workload: str | None
    kind: str | None
    """What the prompt looks like. Its name starts with `~`, which tells it from a label."""
    temperature: float | None
    output_band: str | None
    context_band: str | None
    structured: bool
    adapter: str | None

    def __str__(self) -> str:
        """A lasting name: the store's rollups are kept under it."""
        parts = (
            self.workload or self.kind or UNLABELLED,
            "T default" if self.temperature is None else f"T {self.temperature:.1f}",
            self.output_band and f"out {self.output_band}",
            self.context_band and f"in {self.context_band}",
            *options_of(self),
            self.adapter and f"adapter {self.adapter}",
        )
        return ", ".join(part for part in parts if part)


def segment_of(record: Record, kind: str | None = None) -> Segment:
    output, context = record.output_tokens, record.prompt_tokens
    return _segment(
        record.workload or None,
        kind,
        record.temperature,
        output and (output - 1).bit_length(),
        context and (context - 1).bit_length(),
        record.structured,
        record.adapter or None,
    )


@lru_cache(maxsize=8192)
def traits_of(segment: Segment) -> tuple[Trait, ...]:
    """Those that a person would name first come first.

    A context is long or short only for its workload, so its value names both.
    """
    workload = segment.workload or ""
    return (
        Trait("workload", workload),
        Trait("adapter", segment.adapter or ""),
        *(Trait(axis, option_on(axis, segment)) for axis in OPTIONS),
        Trait("context", f"{segment.context_band} {workload}" if segment.context_band else ""),
        Trait("kind", segment.kind or ""),
        Trait("temperature", "" if segment.temperature is None else f"{segment.temperature:.1f}"),
        Trait("output", segment.output_band or ""),
    )


def option_on(axis: Axis, segment: Segment) -> str:
    """Its name, with its value if that is more than a yes. Empty if it is unset."""
    value = getattr(segment, axis)
    return axis if value is True else f"{axis} {value}" if value else ""


@lru_cache(maxsize=8192)
def options_of(segment: Segment) -> tuple[str, ...]:
    """Those that are set."""
    return tuple(option for axis in OPTIONS if (option := option_on(axis, segment)))


def option_in_words(option: str) -> str:
    """
    >>> option_in_words("structured")
    'structured output'
    """
    name, _, value = option.partition(" ")
    return next(words for axis, words in OPTIONS.items() if axis == name).format(value)


def output_band(output_tokens: int) -> str:
    """
    >>> output_band(100)
    '65-128'
    """
    return _band(max(0, output_tokens - 1).bit_length(), *_OUTPUT_BITS)


def context_band(prompt_tokens: int | None) -> str | None:
    """
    >>> context_band(600)
    '513-1024'
    """
    if prompt_tokens is None:
        return None
    return _band(max(0, prompt_tokens - 1).bit_length(), *_CONTEXT_BITS)


def band_limits(band: str) -> tuple[int, float]:
    """The least and the most tokens. The empty band, of unknown sizes, sorts first.

    >>> band_limits("513-1024"), band_limits("131073+")
    ((513, 1024), (131073, inf))
    """
    least, _, most = band.rstrip("+").partition("-")
    return int(least or -1), int(most) if most else inf


def context_and_adapter(name: str) -> tuple[str | None, str | None]:
    """Read back from the name of a segment.

    >>> context_and_adapter("code, T 0.7, in 0-512, adapter sql, v2")
    ('0-512', 'sql, v2')
    """
    match = _NAME.fullmatch(name)
    return (match[1], match[2]) if match else (None, None)


@lru_cache(maxsize=4096)
def _segment(
    workload: str | None,
    kind: str | None,
    temperature: float | None,
    output_bits: int | None,
    context_bits: int | None,
    structured: bool,
    adapter: str | None,
) -> Segment:
    return Segment(
        workload,
        kind,
        None if temperature is None else round(abs(min(float(temperature), 2.0)), 1),
        None if output_bits is None else _band(output_bits, *_OUTPUT_BITS),
        None if context_bits is None else _band(context_bits, *_CONTEXT_BITS),
        structured,
        adapter,
    )


def _band(bits: int, lowest: int, highest: int) -> str:
    if bits <= lowest:
        return f"0-{2**lowest}"
    return f"{2 ** (highest - 1) + 1}+" if bits >= highest else f"{2 ** (bits - 1) + 1}-{2**bits}"
