"""Write the records that the format-1 files here were learned from, as JSON Lines.

    python -m tests.drift.format_1.make_baselines VIEW > records.jsonl

Commit deb0b85 then made the files, with DB a new SQLite store:

    specwatch replay --db DB records.jsonl
    specwatch baseline export --db DB | xz > baseline-VIEW.json.xz

`learning.snapshot` is `detectors.snapshot` of its store after the first 600 `labels` records.
"""

import sys

import msgspec

from benchmarks.drift.public import PublicStream

if __name__ == "__main__":
    for record in PublicStream(sys.argv[1]).baseline():
        sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")
