"""A round: every prompt once, one at a time."""

import secrets
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from specwatch.collector.probes.prompts import Prompt
from specwatch.collector.probes.sender import Unmeasured
from specwatch.errors import CannotTell
from specwatch.record import Record

PROBES_PATH = "/api/v1/probes"
MAX_MISSES_IN_A_ROW = 4


class Report(msgspec.Struct, kw_only=True):
    """What a round gave."""

    probes: list[Record] = []
    problem: str | None = None
    """Why the round was cut short."""


async def run_round(
    prompts: Sequence[Prompt], measure: Callable[[Prompt], Awaitable[Record]]
) -> Report:
    """`measure` returns a record with counts, or raises CannotTell."""
    report, misses = Report(), 0
    for prompt in prompts:
        try:
            report.probes.append(await measure(prompt))
            misses = 0
        except CannotTell as error:
            misses += 1
            if misses == MAX_MISSES_IN_A_ROW or not isinstance(error, Unmeasured):
                report.problem = str(error)
                break
    name, size = secrets.token_hex(6), len(report.probes)
    for record in report.probes:
        assert record.probe
        record.probe = msgspec.structs.replace(record.probe, round=name, round_size=size)
    return report
