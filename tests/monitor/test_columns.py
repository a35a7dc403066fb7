"""Columns say of each record just what the record says of itself."""

import numpy as np
import pytest

from specwatch.acceptance import Totals
from specwatch.catalogue.labels import MAX_POSITIONS
from specwatch.monitor.store.columns import RecordColumns
from specwatch.monitor.store.grouping import Categorical
from specwatch.record import MAX_COUNT, Record
from specwatch.segment import context_band
from specwatch.strata import request_alpha

BY_POSITION = {"position_drafted": [3, 3], "position_accepted": [2, 1]}
COUNTS = [
    {},
    {"k": 3, "accepted": [3, 0, 1]},
    {"accepted": []},
    {"k": 20, "accepted": [20, 17, 0]},
    {"drafted": [2, 0, 4], "accepted": [2, 0, 1]},
    {"k": 3, "verified": [2, 0, 2], "accepted": [2, 0, 1]},
    {"k": 3, "totals": Totals(drafted=9, accepted=4)},
    {"totals": Totals(drafted=6, accepted=3, steps=3, rejections=2, **BY_POSITION)},
    {"k": 1, "accepted": [1]},
    {},
]


@pytest.mark.parametrize("more", [[], [{"k": 256, "accepted": [256, 3]}]], ids=["bytes", "wider"])
def test_counts_of_every_form_side_by_side(more):
    records = [Record(ts=0, model="m", **counts) for counts in COUNTS + more]
    columns = RecordColumns(records)
    for name in ("steps", "drafted", "offered", "accepted", "rejections"):
        own = [getattr(record.tally(), name, None) for record in records]
        np.testing.assert_array_equal(getattr(columns, name), np.array(own, float), name)
    np.testing.assert_allclose(columns.alpha, np.array(list(map(request_alpha, records)), float))
    positions = dict(columns.positions_by([Categorical.of(range(len(records)))]))
    for row, record in enumerate(records):
        padded = [[*each, *[0] * MAX_POSITIONS][:MAX_POSITIONS] for each in record.positions()]
        assert positions[row,].tolist() == padded


def test_contexts_fall_in_the_bands_of_their_segments():
    sizes = [None, 0, 1, MAX_COUNT, *(2**bits + by for bits in range(8, 20) for by in (0, 1))]
    columns = RecordColumns([Record(ts=0, model="m", prompt_tokens=size) for size in sizes])
    assert list(columns.context_band.rows()) == [context_band(size) or "" for size in sizes]
