import json
import os
import struct

import numpy as np
import pytest

from specwatch.errors import BadInput
from specwatch.serving.lab import padding
from specwatch.serving.lab.padding import pad_target, padded_copy

SHAPES = {
    "model.layers.0.mlp.down_proj.weight": (4, 6),
    "model.layers.0.mlp.gate_proj.weight": (6, 4),
    "model.layers.0.mlp.up_proj.weight": (6, 4),
    "model.norm.weight": (4,),
}


def write_checkpoint(folder, intermediate_size=6):
    folder.mkdir()
    config = {"hidden_size": 4, "num_hidden_layers": 1, "intermediate_size": intermediate_size}
    (folder / "config.json").write_text(json.dumps(config))
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, shape in SHAPES.items():
        data = np.random.default_rng(len(body)).integers(1, 2**16, shape, np.uint16).tobytes()
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        body += data
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + body)
    return folder


def read_checkpoint(folder):
    raw = (folder / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    header, body = json.loads(raw[8:start]), raw[start:]
    return {
        name: np.frombuffer(body[slice(*header[name]["data_offsets"])], np.uint16).reshape(
            header[name]["shape"]
        )
        for name in SHAPES
    }


@pytest.mark.parametrize("smallest_hole", [1, 2**20])
def test_padding_keeps_every_weight_in_its_place_and_adds_only_zeros(
    tmp_path, monkeypatch, smallest_hole
):
    monkeypatch.setattr(padding, "_SMALLEST_HOLE_BYTES", smallest_hole)
    small = write_checkpoint(tmp_path / "small")
    pad_target(small, tmp_path / "padded", parameters=30_000)

    before, after = read_checkpoint(small), read_checkpoint(tmp_path / "padded")
    assert [array.shape for array in after.values()] == [(4, 2560), (2560, 4), (2560, 4), (4,)]
    assert json.loads((tmp_path / "padded/config.json").read_text())["intermediate_size"] == 2560
    for name, old in before.items():
        missing = [
            (0, wide - narrow) for wide, narrow in zip(after[name].shape, old.shape, strict=True)
        ]
        assert np.array_equal(after[name], np.pad(old, missing))


def test_padding_to_fewer_parameters_is_refused(tmp_path):
    wide = write_checkpoint(tmp_path / "wide", intermediate_size=5000)
    with pytest.raises(BadInput, match="already has more than 100 parameters"):
        pad_target(wide, tmp_path / "padded", parameters=100)


def test_a_padded_copy_is_kept_until_its_target_is_trained_again(tmp_path):
    small = write_checkpoint(tmp_path / "small")
    os.utime(small / "model.safetensors", (1, 1))
    weights = padded_copy(small, 30_000) / "model.safetensors"
    os.utime(weights, (2, 2))
    padded_copy(small, 30_000)
    assert weights.stat().st_mtime == 2

    os.utime(small / "model.safetensors", (3, 3))
    padded_copy(small, 30_000)
    assert weights.stat().st_mtime > 3
