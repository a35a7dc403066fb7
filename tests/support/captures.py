"""Pages, logs and responses as real servers wrote them, from tests/captures/engines.tar.xz.

| Folder | Server |
|---|---|
| vllm-0.26-h100 | vLLM 0.26.0 on an H100: EAGLE-3, a skewed EAGLE-3, ngram, no speculation |
| vllm-0.32-ngram, -dead-draft | a CPU build with SmolLM2-135M; the second has a random head |
| vllm-0.35-scripted, -rust, -off | vLLM 0.35.0 with a scripted model: real only in format |
| llama.cpp-b9222 | conda-forge's llama-server with SmolLM2-135M at 8 bits, drafted at 4 bits |
"""

import tarfile
from functools import cache
from pathlib import Path


@cache
def _files():
    with tarfile.open(Path(__file__).parents[1] / "captures/engines.tar.xz") as archive:
        return {m.name: archive.extractfile(m).read().decode() for m in archive if m.isfile()}


def capture(name):
    return _files()[name]


def captures(pattern):
    return sorted(name for name in _files() if Path(name).match(pattern))
