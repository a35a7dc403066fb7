"""Faults that show in single outputs, and so need no baseline: a dead draft, and endless loops.

Each request gives a value from -1 to 1, and healthy traffic has a mean below 0. The same
e-detector as for shifts then bets on the values, at a threshold from the same budget.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from specwatch.drift.dead import DEAD_LENGTH
from specwatch.drift.dependence import REPEAT_CORRELATION, weights
from specwatch.drift.sample import Sample
from specwatch.drift.sequential import change_evidence

Fault = Literal["dead", "degenerate"]
FAULTS: tuple[Fault, ...] = ("dead", "degenerate")
_STAKES = (0.9,)
_LOOPING_ALPHA, _LOOPING_REPETITION = 0.95, 0.85


def loops(sample: Sample) -> bool:
    """Nearly all was accepted, of an output that repeats itself and did not stop."""
    return (
        sample.alpha > _LOOPING_ALPHA
        and (sample.repetition or 0) > _LOOPING_REPETITION
        and sample.finish_reason != "stop"
    )


def value_for(fault: Fault, sample: Sample) -> float:
    """Its mean is positive under the dead length, or once most outputs loop."""
    if fault == "dead":
        return max(-1.0, (DEAD_LENGTH - sample.length) / (DEAD_LENGTH - 1))
    return 1.0 if loops(sample) else -1.0


def start_of(fault: Fault, samples: Sequence[Sample], log_threshold: float) -> int | None:
    """The index at which the fault began; None unless the evidence reaches the threshold."""
    values = np.array([value_for(fault, sample) for sample in samples])
    log_evidence, start = change_evidence(values, weights(samples, REPEAT_CORRELATION), _STAKES)
    return start if log_evidence >= log_threshold else None
