"""Prompts for whoever brings none, cut from the sources and docs that are on the machine."""

import os
import random
import re
import sysconfig
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from specwatch.errors import BadInput
from specwatch.serving.lab.conversations import Conversation, Turn
from specwatch.serving.lab.workspace import HeldOutPrompt

DEFAULT_ROOTS = (Path(sysconfig.get_path("purelib")), Path("/usr/include"), Path("/usr/share"))
_TASKS = {
    "python": ((".py",), "Continue this Python code."),
    "cpp": ((".h", ".hpp", ".cuh"), "Explain this C or C++ code."),
    "prose": ((".md", ".rst", ".pod", "METADATA"), "Say this again in your own words."),
}
_PROMPTS_A_WORKLOAD = 10_000
_PROMPTS_A_FILE = 20
_PASSAGE_CHARS = range(150, 700)
_BLANK_LINE = re.compile(r"\n\s*\n")


def prompts_from(roots: Sequence[Path]) -> tuple[list[Conversation], list[HeldOutPrompt]]:
    """Some to train on, and as many from other files to hold out."""
    files = sorted(
        Path(folder, name) for root in roots for folder, _, names in os.walk(root) for name in names
    )
    random.Random(0).shuffle(files)
    seen: set[str] = set()
    trained, held_out = _cut(files[::2], seen), _cut(files[1::2], seen)
    return [[Turn(n, each.messages, 0.7)] for n, each in enumerate(trained, 1)], held_out


def _cut(files: Sequence[Path], seen: set[str]) -> list[HeldOutPrompt]:
    prompts = []
    for workload, (endings, task) in _TASKS.items():
        passages = _passages([file for file in files if file.name.endswith(endings)], seen)
        found = [f"{task}\n\n{passage}" for passage in islice(passages, _PROMPTS_A_WORKLOAD)]
        if not found:
            raise BadInput(f"found no {workload} text; name more folders with --root")
        prompts += [HeldOutPrompt([{"role": "user", "content": text}], workload) for text in found]
    return prompts


def _passages(files: Sequence[Path], seen: set[str]) -> Iterator[str]:
    """A passage that was met before, such as a licence, is left out."""
    for file in files:
        if not os.access(file, os.R_OK):
            continue
        parts = _BLANK_LINE.split(file.read_text(encoding="utf-8", errors="replace"))
        for passage in [part for part in parts if len(part) in _PASSAGE_CHARS][:_PROMPTS_A_FILE]:
            if passage not in seen:
                seen.add(passage)
                yield passage
