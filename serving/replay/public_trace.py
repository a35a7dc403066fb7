"""The `public` trace: public prompts, and how one target served each under three heads.

vLLM 0.26 served SmolLM2-360M-Instruct on an H100, with EAGLE-3 at k=3. The `aligned` head was
trained for it, the `stale` one for the model that it was tuned from, and `between` lies between
them. The file holds acceptance, lengths and features, and no text or token ids.
benchmarks/drift/traces/README.md names the sets that the prompts come from.
"""

import lzma
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

PATH = Path(__file__).with_name("public.msgpack.xz")
TARGET = "SmolLM2-360M-Instruct"
K = 3
DraftArm = Literal["aligned", "between", "stale"]
ARMS: tuple[DraftArm, ...] = ("aligned", "between", "stale")


class RecordedFeatures(msgspec.Struct):
    """A prompt's features from one source. Serial numbers stand in for the hashes."""

    vector: bytes
    prompt: int
    prefix: int | None
    conversation: int | None


class RecordedOutput(msgspec.Struct):
    accepted: bytes
    output_tokens: int
    stopped: bool
    repetition_permille: int
    output_levels: bytes


class RecordedPrompt(msgspec.Struct):
    domain: str
    language: str | None
    group: int
    """A conversation, or a passage that several questions share."""
    turn: int
    temperature: float
    tokens: int
    as_text: RecordedFeatures
    as_tokens: RecordedFeatures
    answers: tuple[RecordedOutput, ...]
    """In the order of `ARMS`."""


@cache
def load(path: Path = PATH) -> list[RecordedPrompt]:
    columns = msgspec.msgpack.decode(lzma.decompress(path.read_bytes()))
    return msgspec.convert(_rows(columns), list[RecordedPrompt])


def save(prompts: list[RecordedPrompt], path: Path) -> None:
    """Stored by column, which packs a third smaller."""
    columns = _columns(msgspec.to_builtins(prompts, builtin_types=[bytes]))
    path.write_bytes(lzma.compress(msgspec.msgpack.encode(columns), preset=9 | lzma.PRESET_EXTREME))


def _columns(rows: list[object]) -> object:
    first = rows[0]
    if isinstance(first, dict):
        return {name: _columns([row[name] for row in rows]) for name in first}  # type: ignore[index]
    if isinstance(first, tuple):
        return {"": [_columns(list(column)) for column in zip(*rows, strict=True)]}
    return rows


def _rows(columns: object) -> list[object]:
    if isinstance(columns, list):
        return columns
    assert isinstance(columns, dict)
    if "" in columns:
        return list(zip(*map(_rows, columns[""]), strict=True))
    rows = zip(*map(_rows, columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
