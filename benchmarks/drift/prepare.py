"""Make a file of benchmarks/drift/traces from a full recording. Prompts become features.

    python -m benchmarks.drift.prepare RECORDING.jsonl.xz NAME [PROMPTS.jsonl.xz]

PROMPTS has one `{"prompt_id", "prompt"}` a line. Run it again when the features change.
"""

import lzma
import sys
from pathlib import Path

import msgspec

from benchmarks.drift.streams import TRACES, Row
from specwatch.features import text_features

_PUBLIC_KEY = b"evaluation"


class _Prompt(msgspec.Struct):
    prompt_id: int | str
    prompt: str


def prepare(recording: Path, name: str, prompts: Path | None = None) -> None:
    rows = msgspec.json.Decoder(Row).decode_lines(lzma.decompress(recording.read_bytes()))
    if prompts is not None:
        lines = msgspec.json.Decoder(_Prompt).decode_lines(lzma.decompress(prompts.read_bytes()))
        texts = {line.prompt_id: line.prompt for line in lines}
        for row in rows:
            row.features = text_features(texts[row.prompt_id], _PUBLIC_KEY)
    packed = lzma.compress(
        msgspec.json.Encoder().encode_lines(rows), preset=9 | lzma.PRESET_EXTREME
    )
    (TRACES / f"{name}.jsonl.xz").write_bytes(packed)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    prepare(Path(sys.argv[1]), sys.argv[2], *map(Path, sys.argv[3:]))
