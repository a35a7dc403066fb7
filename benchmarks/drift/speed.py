"""Records a second through `specwatch replay`, start-up included, beside merely parsing them."""

import resource
import subprocess
import sys
import tempfile
from itertools import chain
from pathlib import Path
from random import Random

import msgspec

from benchmarks.drift.streams import Stream
from specwatch.cli.output import print_table

_RECORDS = 120_000
_PARSE_ONLY = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"
_PROMPTS = (
    "Tell me, in a few words, what made the year {} remarkable for the people who lived then.",
    "A shop sells {} apples on Monday and 12 more on each day after. How many by Friday?",
    'Complete this function.\ndef scale(values):\n    """Multiply each by {}."""\n    return [',
)


def _write(path: Path, replicas: int, *, prompts: bool) -> None:
    """A third of the requests are strongly skewed, so a finding opens and resolves."""
    stream = Stream(replicas=replicas)
    part = _RECORDS // 3
    records = chain(stream.baseline(part), stream.traffic(part, "strong"), stream.traffic(part))
    with path.open("wb") as file:
        for record in records:
            fields = msgspec.to_builtins(record)
            if prompts:
                text = _PROMPTS[("prose", "cpp", "python").index(fields.pop("workload"))]
                fields["prompt"] = text.format(stream.sent) * (1 + stream.sent % 4)
            file.write(msgspec.json.encode(fields) + b"\n")


def _shuffle(path: Path) -> None:
    lines = path.read_bytes().splitlines(keepends=True)
    Random(0).shuffle(lines)
    path.write_bytes(b"".join(lines))


def _records_per_cpu_s(*arguments: str | Path) -> str:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{_RECORDS / cpu_s:,.0f}"


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records.jsonl")
        for replicas, prompts in ((1, False), (200, False), (1, True), (200, True)):
            _write(path, replicas, prompts=prompts)
            replay = _records_per_cpu_s("-m", "specwatch", "replay", "--json", path)
            parse = _records_per_cpu_s("-c", _PARSE_ONLY, path)
            _shuffle(path)
            shuffled = _records_per_cpu_s("-m", "specwatch", "replay", "--json", path)
            rows.append((replicas, "prompts" if prompts else "labels", replay, shuffled, parse))
    header = ("replicas", "sorted by", "replay, a CPU second", "shuffled", "json.loads alone")
    print_table(header, rows)


if __name__ == "__main__":
    main()
