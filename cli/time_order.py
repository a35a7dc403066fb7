"""Put records in order of time, in bounded memory, whatever order they come in."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter
from random import Random

import msgspec

from specwatch.cli.disk_sort import DiskSort
from specwatch.record import Record, RecordWithPrompt

MEMORY_BYTES = 16 * 2**20
"""Of records that are sorted in memory. More go through a temporary file."""
_Row = tuple[float, bytes]
"""A record as JSON, behind what it is sorted by."""
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


class TimeOrder:
    """The same records give the same sequence. It can be read once, and counts as it goes.

    >>> given = [RecordWithPrompt(ts=ts, model="chat") for ts in (3, 1, 2)]
    >>> [record.ts for record in TimeOrder(given, b"key")]
    [1.0, 2.0, 3.0]
    """

    def __init__(self, records: Iterable[RecordWithPrompt], hash_key: bytes) -> None:
        self._records, self._hash_key = records, hash_key
        self.repeats = 0
        """Records with an `id` that were given again, and left out."""
        self.most_at_one_time = 1

    def __iter__(self) -> Generator[Record, None, None]:
        for ts, group in groupby(_sorted(map(self._row, self._records)), itemgetter(0)):
            rows = iter(group)
            first = next(rows)
            if (second := next(rows, None)) is None:
                yield _decode(first[1])
                continue
            tied = _sorted(self._by_lot(ts, chain((first, second), rows)))
            for count, (_, line) in enumerate(tied, 1):
                self.most_at_one_time = max(self.most_at_one_time, count)
                yield _decode(line)

    def _row(self, record: RecordWithPrompt) -> _Row:
        record.reduce(self._hash_key)  # first, because a row may be written to disk
        return record.ts, _encode(record)

    def _by_lot(self, ts: float, rows: Iterable[_Row]) -> Iterator[_Row]:
        """In order of content, the records that accept least would stand together, like a fall."""
        draw, previous = Random(ts).random, None
        for _, line in rows:
            if line == previous and _decode(line).id:
                self.repeats += 1
            else:
                yield draw(), line
            previous = line


def _sorted(rows: Iterator[_Row]) -> Iterator[_Row]:
    held, room_bytes = [], MEMORY_BYTES
    for row in rows:
        held.append(row)
        if (room_bytes := room_bytes - len(row[1])) < 0:
            return _sorted_on_disk(chain(held, rows))
    return iter(sorted(held))


def _sorted_on_disk(rows: Iterable[_Row]) -> Iterator[_Row]:
    with closing(DiskSort(MEMORY_BYTES)) as disk:
        for place, line in rows:
            disk.add(line, place)
        yield from disk.sorted_by(then="item")
