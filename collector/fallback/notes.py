"""The two notes by which a sidecar has `specwatch serve` restart its engine.

They are files, because either process may be without the other for a while.
"""

import asyncio
import logging
from pathlib import Path
from typing import TypeVar

import msgspec

from specwatch.ingest import FallbackSide

log = logging.getLogger(__name__)
SERVE_FOLDER = "SPECWATCH_SERVE_FOLDER"
"""The variable by which `specwatch serve` tells its sidecar where the notes lie."""
POLL_S = 0.2


class GreedyOutput(msgspec.Struct, frozen=True):
    """What is kept of a greedy output."""

    fingerprint: str | None
    repetition: float


class RestartWish(msgspec.Struct, frozen=True):
    """The sidecar's note to `specwatch serve`."""

    side: FallbackSide = "primary"
    outputs: tuple[GreedyOutput, ...] = ()
    """The engine's before it fell back. They wait here in case the sidecar is restarted."""


class EngineStart(msgspec.Struct, frozen=True):
    """The note of `specwatch serve` on the engine that it last started."""

    side: FallbackSide = "primary"
    fallback_exit_status: int | None = None
    """Set while the wish for the fallback stands, if that engine exited."""


_Note = TypeVar("_Note", RestartWish, EngineStart)


def read_note(folder: Path, kind: type[_Note]) -> _Note:
    try:
        return msgspec.json.decode((folder / kind.__name__).read_bytes(), type=kind)
    except FileNotFoundError:
        return kind()


def write_note(folder: Path, note: RestartWish | EngineStart) -> None:
    """The reader sees the old note or the new one, never a part."""
    path = folder / type(note).__name__
    path.with_suffix(".new").write_bytes(msgspec.json.encode(note))
    path.with_suffix(".new").replace(path)


async def follow_wishes(
    folder: Path, start: EngineStart, engine: asyncio.subprocess.Process, stop: asyncio.Event
) -> None:
    """For `specwatch serve`: tell of this start, and wait for a reason to end the engine.

    After a fallback engine has exited, the wish for it is void until it is withdrawn.
    """
    _tell(folder, start)
    while engine.returncode is None and not stop.is_set():
        wished = read_note(folder, RestartWish).side
        if start.fallback_exit_status is None and wished != start.side:
            return
        if start.fallback_exit_status is not None and wished == "primary":
            _tell(folder, start := EngineStart())
        await asyncio.sleep(POLL_S)


def _tell(folder: Path, start: EngineStart) -> None:
    try:
        write_note(folder, start)
    except OSError as error:  # a full disk must not stop the engine
        log.warning("cannot tell the sidecar which engine runs: %s", error)
