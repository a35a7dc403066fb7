"""What the monitor, a collector and `specwatch serve` tell each other about the fallback."""

from pathlib import Path
from typing import Literal, TypeVar

import msgspec

Side = Literal["primary", "fallback"]
MAX_PROBLEM_CHARS = 300
SERVE_FOLDER = "SPECWATCH_SERVE_FOLDER"
"""The variable by which `specwatch serve` tells its sidecar where their two notes lie."""


class Report(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A collector that can fall back sends this with every post, as `&fallback=JSON`."""

    pod: str
    """The engine as a whole: its data-parallel ranks switch together."""
    restarts_with: str | None = None
    """The method, where falling back restarts the engine. Otherwise there is a standby."""
    side: Side = "primary"
    """Where new requests go now."""
    ready: bool = False
    """The standby is verified and answers; or the engine has restarted, and answers."""
    overloaded: bool = False
    problem: str | None = None
    """Why the fallback cannot be used. The collector has then left it by itself."""


class Output(msgspec.Struct, frozen=True):
    """What is kept of a greedy output."""

    fingerprint: str | None
    repetition: float


class RestartWish(msgspec.Struct, frozen=True):
    """The sidecar's note to `specwatch serve`."""

    side: Side = "primary"
    outputs: tuple[Output, ...] = ()
    """The engine's before it fell back. They wait here in case the sidecar is restarted."""


class EngineStart(msgspec.Struct, frozen=True):
    """The note of `specwatch serve` on the engine that it last started."""

    side: Side = "primary"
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
