"""Widen a target's MLPs with zeros: the same function, at a large model's cost in memory traffic.

Serving a small target is bound by vLLM's Python, which hides what speculation is for. The copy is
a sparse file.
"""

import json
import math
import os
import shutil
import struct
from pathlib import Path

import numpy as np

from specwatch.errors import BadInput

_HEADER_SIZE = struct.Struct("<Q")
_WIDTH_STEP = 256
_WIDENED_AXIS = {
    "gate_proj": 0,
    "up_proj": 0,
    "down_proj": 1,
    "input_linear": 1,
    "output_linear": 2,
}
"""A Llama's, and those of Granite's experts. `input_linear` holds two matrices along its axis."""
_SMALLEST_HOLE_BYTES = 2**20


def padded_copy(source: Path, parameters: float) -> Path:
    """It is kept until its source changes."""
    weights = "model.safetensors"
    if not (source / weights).exists():
        raise BadInput(f"{source} cannot be padded, since its weights are not one {weights}")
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
    mlps = config["num_hidden_layers"] * config.get("num_local_experts", 1)
    per_unit = 3 * config["hidden_size"] * mlps
    width = math.ceil(parameters / per_unit / _WIDTH_STEP) * _WIDTH_STEP
    if width < (narrow := config["intermediate_size"]):
        raise BadInput(f"{source} already has more than {parameters:,.0f} parameters")
    weightless = shutil.ignore_patterns("*.safetensors")
    shutil.copytree(source, destination, ignore=weightless, dirs_exist_ok=True)
    config["intermediate_size"] = width
    (destination / "config.json").write_text(json.dumps(config, indent=2))
    _write_widened(source / "model.safetensors", destination / "model.safetensors", narrow, width)


def _write_widened(source: Path, destination: Path, narrow: int, width: int) -> None:
    with source.open("rb") as file:
        (header_size,) = _HEADER_SIZE.unpack(file.read(_HEADER_SIZE.size))
        header = json.loads(file.read(header_size))
        body = np.fromfile(file, np.uint8)

    tensors, end = [], 0
    for name, entry in header.items():
        if name == "__metadata__":
            continue
        # A tensor is runs of old bytes, each followed by the same number of zeros.
        runs, zeros = body[slice(*entry["data_offsets"])].reshape(1, -1), 0
        if (axis := _WIDENED_AXIS.get(name.split(".")[-2])) is not None:
            runs = runs.reshape(math.prod(entry["shape"][: axis + 1]) // narrow, -1)
            zeros = runs.shape[1] // narrow * (width - narrow)
            entry["shape"][axis] = entry["shape"][axis] // narrow * width
        tensors.append((runs, zeros))
        entry["data_offsets"] = [end, end := end + runs.size + len(runs) * zeros]

    text = json.dumps(header)
    aligned = text.ljust(math.ceil(len(text) / 8) * 8).encode()
    with destination.open("wb") as file:
        file.write(_HEADER_SIZE.pack(len(aligned)) + aligned)
        for runs, zeros in tensors:
            if zeros < _SMALLEST_HOLE_BYTES:
                file.write(np.pad(runs, ((0, 0), (0, zeros))).data)
                continue
            for run in runs:
                file.write(run.data)
                file.seek(zeros, os.SEEK_CUR)
        file.truncate()
