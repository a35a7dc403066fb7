"""What a replica shows of itself to `specwatch gate`, one probe at a time."""

from collections.abc import Awaitable, Callable
from typing import Literal

import msgspec

from specwatch.collector.probes.prompts import Prompt
from specwatch.collector.probes.sender import EngineFailed, Refused, Unmeasured
from specwatch.errors import CannotTell
from specwatch.record import Record


class Overview(msgspec.Struct, kw_only=True):
    prompts: list[str] = []
    """The names of those that it can send."""
    traffic: list[Record] = []
    """Recent requests of the present version."""


class Attempt(msgspec.Struct):
    result: Literal["measured", "refused", "unmeasured", "failed", "down"]
    """`failed` is the engine's own error. After `down`, no other probe would fare better."""
    record: Record | None = None
    problem: str | None = None


async def attempt(prompt: Prompt, measure: Callable[[Prompt], Awaitable[Record]]) -> Attempt:
    try:
        return Attempt("measured", await measure(prompt))
    except Refused as error:
        return Attempt("refused", problem=str(error))
    except Unmeasured as error:
        return Attempt("unmeasured", problem=str(error))
    except EngineFailed as error:
        return Attempt("failed", problem=str(error))
    except CannotTell as error:
        return Attempt("down", problem=str(error))
