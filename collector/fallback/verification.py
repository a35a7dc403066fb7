"""Verify a fallback by its greedy outputs. They belong to the target, so no method may change them.

>>> own = [GreedyOutput(f"{n}", 0.1) for n in range(16)]
>>> fault_in(own, own) is None
True
>>> fault_in([GreedyOutput("other", 0.1)] * 16, own)
"answers 16 of 16 greedy prompts differently from this replica's engine"
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from statistics import median

from specwatch.collector.fallback.notes import GreedyOutput
from specwatch.collector.probes.prompts import ProbePrompt
from specwatch.record import Record

PROMPTS = 16
MAX_PROBLEM_CHARS = 300
_LOOPING = 0.95


async def outputs_of(
    prompts: Sequence[ProbePrompt], answer: Callable[[ProbePrompt], Awaitable[Record]]
) -> tuple[GreedyOutput, ...]:
    """All at once, so that an engine's queue is waited out only once. Raises CannotTell."""
    asked = [asyncio.ensure_future(answer(prompt)) for prompt in prompts[:PROMPTS]]
    try:
        records = await asyncio.gather(*asked)
    finally:
        for task in asked:
            task.cancel()
    return tuple(
        GreedyOutput(r.probe.fingerprint if r.probe else None, r.repetition or 0) for r in records
    )


def fault_in(outputs: Sequence[GreedyOutput], own: Sequence[GreedyOutput]) -> str | None:
    """Rounding sends a few outputs another way. An engine that loops itself is no reference."""
    if _loop(outputs):
        return "repeats one phrase"
    differing = sum(a.fingerprint != b.fingerprint for a, b in zip(outputs, own, strict=False))
    if 2 * differing > len(own) and not _loop(own):
        count = f"{differing} of {len(own)}"
        return f"answers {count} greedy prompts differently from this replica's engine"
    return None


def _loop(outputs: Sequence[GreedyOutput]) -> bool:
    return median(output.repetition for output in outputs) >= _LOOPING
