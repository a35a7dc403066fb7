"""Widen a target's MLPs with zeros: the same function, at a large model's cost in memory traffic.

Serving the small target is bound by vLLM's Python, which hides what speculation is for. The copy
is a sparse file, so it takes a second to write and little disk.
"""

import json
import math
import shutil
import struct
from pathlib import Path

from specwatch.errors import BadInput

_HEADER_SIZE = struct.Struct("<Q")
_BYTES_PER_WEIGHT = 2
_WIDTH_STEP = 2048
_WIDENED_AXIS = {"gate_proj": 0, "up_proj": 0, "down_proj": 1}


def padded_copy(source: Path, parameters: float) -> Path:
    """It is kept, since deleting a file with so many holes can take half a minute."""
    weights = "model.safetensors"
    copy = source.with_name(f"{source.name}-padded")
    if not copy.exists() or (copy / weights).stat().st_mtime <= (source / weights).stat().st_mtime:
        unfinished = copy.with_suffix(".part")
        pad_target(source, unfinished, parameters)
        shutil.rmtree(copy, ignore_errors=True)
        unfinished.rename(copy)
    return copy


def pad_target(source: Path, destination: Path, parameters: float) -> None:
    """Copy a 16-bit checkpoint, giving its MLPs or experts at least this many parameters."""
    config = json.loads((source / "config.json").read_text())
    key = "moe_intermediate_size" if "num_experts" in config else "intermediate_size"
    mlps = config["num_hidden_layers"] * config.get("num_experts", 1)
    per_unit = len(_WIDENED_AXIS) * config["hidden_size"] * mlps
    width = math.ceil(parameters / per_unit / _WIDTH_STEP) * _WIDTH_STEP
    if width < config[key]:
        raise BadInput(f"{source} already has more than {parameters:,.0f} parameters")
    shutil.copytree(
        source, destination, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
    )
    config[key] = width
    (destination / "config.json").write_text(json.dumps(config, indent=2))
    _write_widened(source / "model.safetensors", destination / "model.safetensors", width)


def _write_widened(source: Path, destination: Path, width: int) -> None:
    with source.open("rb") as file:
        (header_size,) = _HEADER_SIZE.unpack(file.read(_HEADER_SIZE.size))
        header = json.loads(file.read(header_size))
        body = memoryview(file.read())

    pieces: list[tuple[int, memoryview]] = []
    end = 0
    for name, entry in header.items():
        if name == "__metadata__":
            continue
        weights = body[slice(*entry["data_offsets"])]
        axis = _WIDENED_AXIS.get(name.split(".")[-2])
        # New rows follow the old ones; new columns leave a gap after every row.
        runs = entry["shape"][0] if axis == 1 else 1
        if axis is not None:
            entry["shape"][axis] = width
        size = math.prod(entry["shape"]) * _BYTES_PER_WEIGHT
        old, new = len(weights) // runs, size // runs
        pieces += [(end + run * new, weights[run * old :][:old]) for run in range(runs)]
        entry["data_offsets"] = [end, end + size]
        end += size

    text = json.dumps(header)
    aligned = text.ljust(math.ceil(len(text) / 8) * 8).encode()
    with destination.open("wb") as file:
        start = file.write(_HEADER_SIZE.pack(len(aligned)) + aligned)
        file.truncate(start + end)
        for offset, piece in pieces:
            file.seek(start + offset)
            file.write(piece)
