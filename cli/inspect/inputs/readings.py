"""What every kind of input is read into."""

from collections.abc import Callable, Iterable
from math import ceil
from typing import Literal

import msgspec
from msgspec.structs import replace

from specwatch.acceptance import Totals
from specwatch.drift.detectors.counted_replica import USUAL_K
from specwatch.engines.sample import EngineSample

InputKind = Literal["metrics", "log", "benchmark", "response"]
MAX_REPLICAS = 2048
_STEPS_OF_A_MEAN = 40
"""For each running request."""


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """One rank of a dump, one report in a log, one run of a benchmark, or one response."""

    sample: EngineSample
    totals: Totals | None
    replica: str = ""
    at_s: float = 0.0

    @property
    def has_acceptance(self) -> bool:
        return bool((self.totals and self.totals.drafted) or self.sample.gauge_length)

    @property
    def is_undrafted(self) -> bool:
        """An engine that speculates logs that with its load. One line may lack its partner."""
        sample = self.sample
        is_decoding = sample.running and sample.decode_tokens and not sample.role
        return bool(is_decoding and not (sample.speculation or self.has_acceptance))

    def estimated_totals(self, k: int | None) -> Totals:
        """With steps, also where the engine gives none, or gives only a mean."""
        sample, k = self.sample, self.sample.k or k or USUAL_K
        if totals := self.totals:
            return totals if totals.steps else replace(totals, steps=ceil(totals.drafted / k))
        length = sample.gauge_length or 1
        steps = (sample.steps or _STEPS_OF_A_MEAN * (sample.running or 1)) * self.has_acceptance
        drafted = steps * max(k, ceil(length - 1))
        return Totals(steps=steps, drafted=drafted, accepted=round(steps * (length - 1)))


class ParsedInput(msgspec.Struct, frozen=True):
    kind: InputKind
    readings: Iterable[Reading]
    """In the order of time. Those of a log or of responses can be read once."""
    measured: int
    """About how many of them have acceptance."""
    k: int | None = None
    version: str | None = None
    url: str | None = None
    notes: list[str] = []
    has_unread: bool = False
    """Some text speaks of acceptance, and gave no figures."""
    has_clock: bool = True
    """Whether the times of different replicas can be compared."""
    time_at: Callable[[float], str] = str
    """A reading's time, as the log writes it."""


def parsed_input(
    kind: InputKind, readings: list[Reading], notes: Iterable[str] = ()
) -> ParsedInput:
    measured = sum(bool(reading.totals or reading.has_acceptance) for reading in readings)
    depths = [reading.sample.k for reading in readings if reading.sample.k]
    k = max(sorted(set(depths)), key=depths.count, default=None)
    return ParsedInput(kind, readings, measured, k, notes=list(notes))
