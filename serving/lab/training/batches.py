"""Random windows of the corpus, drawn on the device so that a step never waits for data."""

from collections.abc import Mapping
from math import ceil
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from specwatch.serving.lab.training.corpus import stream_name
from specwatch.serving.lab.training.device import DEVICE
from specwatch.serving.lab.training.layers import CONTEXT


class Batches:
    def __init__(self, tokens: Path, rows: int) -> None:
        with np.load(tokens) as streams:
            self._streams = {name: torch.from_numpy(streams[name]).to(DEVICE) for name in streams}
        self._window = torch.arange(CONTEXT + 1, device=DEVICE)
        self._rows = rows

    def draw(self, split: str, mix: Mapping[str, float]) -> tuple[Tensor, Tensor]:
        """Tokens, and the token after each. `mix` gives each workload's share of the rows."""
        parts = []
        for workload, share in mix.items():
            stream, rows = self._streams[stream_name(split, workload)], ceil(share * self._rows)
            starts = torch.randint(len(stream) - CONTEXT, (rows, 1), device=DEVICE)
            parts.append(stream[starts + self._window])
        batch = torch.cat(parts).long()
        return batch[:, :-1], batch[:, 1:]
