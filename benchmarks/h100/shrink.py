"""Make a lab run's records small enough to keep: python -m benchmarks.h100.shrink IN.xz OUT.xz

Ids and timings are left out, hashes become serial numbers, and each request's steps are sorted.
The detector reads neither the order of steps nor more of a hash than whether it is the same.
"""

import json
import lzma
import sys
from pathlib import Path
from typing import Any

_LEFT_OUT = ("id", "request_id", "batch", "queue_wait_s", "first_token_s", "duration_s")
_HASHES = ("prompt_hash", "prefix_hash", "conversation_hash")
_XZ = [{"id": lzma.FILTER_LZMA2, "preset": 9 | lzma.PRESET_EXTREME, "pb": 0, "lc": 4}]


def shrink(record: dict[str, Any], numbers: dict[str, int]) -> dict[str, Any]:
    kept = {name: value for name, value in record.items() if name not in _LEFT_OUT}
    if "accepted" in kept and "drafted" not in kept and "verified" not in kept:
        kept["accepted"] = sorted(kept["accepted"])
    features = kept.get("features", {})
    for name in _HASHES:
        if name in features:
            features[name] = f"{numbers.setdefault(features[name], len(numbers)):x}"
    return kept


def main(source: Path, destination: Path) -> None:
    numbers: dict[str, int] = {}
    with lzma.open(source) as lines, lzma.open(destination, "wt", filters=_XZ) as out:
        for line in lines:
            print(json.dumps(shrink(json.loads(line), numbers), separators=(",", ":")), file=out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
