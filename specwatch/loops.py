"""The one definition of a looping output, for the detector, the gate, probes and `bench`.

An output loops if its end is mostly repeats and it did not stop by itself. Each source gives the
share of repeats as a record's `repetition`: of token ids where it has them, and else of text.

>>> from specwatch.features import text_repetition
>>> loops(text_repetition("-the" * 100), "length", 100)
True
>>> loops(text_repetition("One fish, two fish, red fish, blue fish."), "stop", 12)
False
"""

from specwatch.features import LOOPING_REPETITION
from specwatch.record import Record

LEAST_TOKENS = 16
"""An output that is cut off sooner had no room to show whether it loops."""
STOPPED = frozenset({"stop", "tool_calls", "function_call", "end_turn", "stop_sequence"})
"""The finish reasons of an output that ended by itself."""
_CUT_FOR_LOOPING = "repetition"
"""vLLM's finish reason for an output that its own `repetition_detection` ended."""


def is_looping(record: Record) -> bool | None:
    """None where the record cannot say, which must not be counted as healthy."""
    return loops(record.repetition, record.finish_reason, record.output_tokens)


def loops(
    repeated: float | None, finish_reason: str | None, output_tokens: int | None
) -> bool | None:
    """The same, from a record's `repetition`, `finish_reason` and `output_tokens`."""
    if finish_reason == _CUT_FOR_LOOPING:
        return True
    if repeated is None:
        return None
    if finish_reason in STOPPED:
        return False
    if output_tokens is not None and output_tokens < LEAST_TOKENS:
        return None
    return repeated > LOOPING_REPETITION
