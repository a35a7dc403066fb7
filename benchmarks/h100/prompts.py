"""Gather the lab's two prompt files from public data sets, which belong to their authors.

    python -m benchmarks.h100.prompts FOLDER

It clones each repository into FOLDER/OWNER/NAME unless that is there, and writes
FOLDER/prompts.jsonl and FOLDER/held-out.jsonl.
"""

import gzip
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from specwatch.serving.lab.conversations import Chat

SHARED_WORDS = 10
"""A prompt that has so many words in a row in common with a test prompt is not trained on."""
_MOST_CHARS = 2000
_Row = dict[str, Any]


def _asked(*parts: str) -> list[Chat]:
    return [[{"role": "user", "content": "\n\n".join(filter(None, parts))}]]


def _field(*names: str) -> Callable[[_Row], list[Chat]]:
    return lambda row: _asked(*(row[name] for name in names))


def _every_turn(row: _Row) -> list[Chat]:
    messages = [
        {"role": role, "content": turn[speaker]}
        for turn in row["history"]
        for role, speaker in (("user", "user"), ("assistant", "bot"))
    ]
    return [messages[:end] for end in range(1, len(messages), 2)]


class Source(NamedTuple):
    repository: str
    path: str
    chats_of: Callable[[_Row], list[Chat]]
    most_rows: int | None = None


_ARENA, _GSM8K = "lmarena/arena-hard-auto", "openai/grade-school-math"
_CODE_ALPACA, _INSTRUCTION = "sahil280114/codealpaca", _field("instruction", "input")
HELD_OUT = {
    "MT-Bench": Source(
        "lm-sys/FastChat",
        "fastchat/llm_judge/data/mt_bench/question.jsonl",
        lambda row: _asked(row["turns"][0]),
    ),
    "GSM8K": Source(_GSM8K, "grade_school_math/data/test.jsonl", _field("question"), 500),
    "HumanEval": Source(
        "openai/human-eval",
        "data/HumanEval.jsonl.gz",
        lambda row: _asked("Complete this function.", row["prompt"]),
    ),
    "Arena": Source(_ARENA, "data/arena-hard-v0.1/question.jsonl", _field("prompt")),
}
TRAINED_ON = (
    Source(_GSM8K, "grade_school_math/data/train.jsonl", _field("question"), 5000),
    Source(_CODE_ALPACA, "data/code_alpaca_2k.json", _INSTRUCTION),
    Source(_CODE_ALPACA, "data/new_codealpaca.json", _INSTRUCTION),
    Source(_ARENA, "data/arena-hard-v2.0/question.jsonl", _field("prompt")),
    Source("mtbench101/mt-bench-101", "data/subjective/mtbench101.jsonl", _every_turn),
    Source("nlpxucan/WizardLM", "WizardLM/data/WizardLM_testset.jsonl", _field("Instruction")),
    Source(
        "teknium1/GPTeacher",
        "Roleplay/roleplay-simple-deduped-roleplay-instruct.json",
        _INSTRUCTION,
    ),
    Source(
        "google-research-datasets/natural-questions",
        "nq_open/NQ-open.dev.jsonl",
        _field("question"),
        2000,
    ),
)


def read(source: Source, folder: Path) -> list[Chat]:
    clone = folder / source.repository
    if not clone.exists():
        url = f"https://github.com/{source.repository}"
        subprocess.run(["git", "clone", "--bare", "--depth=1", url, clone], check=True)
    data = subprocess.check_output(["git", "-C", clone, "show", f"HEAD:{source.path}"])
    data = gzip.decompress(data) if source.path.endswith(".gz") else data
    is_list = source.path.endswith(".json")
    rows = json.loads(data) if is_list else list(map(json.loads, data.splitlines()))
    chats = (chat for row in rows[: source.most_rows] for chat in source.chats_of(row))
    return [chat for chat in chats if len(chat[-1]["content"]) <= _MOST_CHARS]


def apart_from(tests: Iterable[Chat], chats: Iterable[Chat]) -> list[Chat]:
    taken = {passage for chat in tests for passage in _passages(chat)}
    return [chat for chat in chats if taken.isdisjoint(_passages(chat))]


def _passages(chat: Chat) -> Iterator[tuple[str, ...]]:
    for message in chat:
        words = re.findall(r"\w+", message["content"].lower())
        for start in range(max(1, len(words) - SHARED_WORDS + 1)):
            yield tuple(words[start : start + SHARED_WORDS])


def _save(path: Path, lines: list[dict[str, object]]) -> None:
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    print(f"{path}: {len(lines):,} prompts")


def main(folder: Path) -> None:
    tests = [(kind, chat) for kind, source in HELD_OUT.items() for chat in read(source, folder)]
    others = (chat for source in TRAINED_ON for chat in read(source, folder))
    kept = apart_from((chat for _, chat in tests), others)
    _save(folder / "held-out.jsonl", [{"messages": chat, "kind": kind} for kind, chat in tests])
    _save(folder / "prompts.jsonl", [{"messages": chat} for chat in kept])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
