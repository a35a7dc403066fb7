"""Where verify steps and time went in one period, by kind of traffic and by label.

A period is one row, so that a month is read in a few dozen rows however many kinds there are.
"""

from typing import Literal, NamedTuple

import msgspec
import numpy as np

from specwatch.drift.traffic_kinds import TrafficCell, cell_of
from specwatch.monitor.store.columns import RecordColumns, or_zero
from specwatch.monitor.store.grouping import Categorical, add_cells, sum_by
from specwatch.monitor.store.timing import timing_columns

MAX_CELLS = 1500
"""Of each table in a row. The requests of further cells are left out, and the report says so."""
Label = Literal["workload", "adapter", "context", "k"]


class StepSums(msgspec.Struct, gc=False):
    """Its fields are stored by position, as are those of a `Timing`."""

    requests: float = 0
    steps: float = 0
    offered: float = 0
    accepted: float = 0
    alpha_sum: float = 0
    alpha_square_sum: float = 0
    timed_steps: float = 0
    replica_s: float = 0
    """Of decoding, in the timed steps."""


class Slice(NamedTuple):
    version: int
    label: Label
    name: str
    batch: str


class TrafficCounts(msgspec.Struct):
    steps: dict[tuple[int, TrafficCell], list[float]] = {}
    """A `StepSums` for each version and cell."""
    timings: dict[Slice, list[float]] = {}

    def absorb(self, other: "TrafficCounts", most: float = MAX_CELLS) -> None:
        add_cells(self.steps, other.steps.items(), most)
        add_cells(self.timings, other.timings.items(), most)


def count_traffic(
    minutes: dict[int, TrafficCounts],
    columns: RecordColumns,
    version: Categorical,
    workload: Categorical,
    adapter: Categorical,
) -> None:
    """`minutes` is a defaultdict."""
    counted = (columns.steps > 0) & (columns.offered > 0) & (columns.alpha >= 0)
    counted &= ~columns.is_window
    is_timed, timing = timing_columns(columns)
    decode_s = columns.duration_s - columns.first_token_s
    steps = [
        *(columns.ones, columns.steps, columns.offered, columns.accepted),
        *(columns.alpha, columns.alpha**2),
        np.where(is_timed, columns.steps, 0),
        np.where(is_timed, decode_s / np.fmax(columns.batch, 1), 0),
    ]
    cell = Categorical.of(map(cell_of, columns.records, workload.rows(), adapter.rows()))
    for key, sums in sum_by((columns.minute, version, cell), steps, counted):
        add_cells(minutes[key[0]].steps, [(key[1:], sums)], MAX_CELLS)
    labels: dict[Label, Categorical] = {
        "k": Categorical.of_integers(or_zero(columns.k)).map(str),
        "workload": workload,
        "context": columns.context_band,
        "adapter": adapter,
    }
    for label, names in labels.items():
        by = (columns.minute, version, names, columns.batch_bucket)
        for (minute, number, name, batch), sums in sum_by(by, timing, counted & is_timed):
            add_cells(
                minutes[minute].timings, [(Slice(number, label, name, batch), sums)], MAX_CELLS
            )


decode_traffic = msgspec.msgpack.Decoder(TrafficCounts).decode
