"""Find training text where every machine with PyTorch has some: in its libraries' sources."""

import os
import random
import re
import sysconfig
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

DEFAULT_ROOTS = (
    Path(sysconfig.get_path("purelib")),
    Path(sysconfig.get_path("stdlib")),
    Path("/usr/include"),
    Path("/usr/local/cuda/include"),
    Path("/usr/share"),
)
_FILE_NAMES = {
    "python": re.compile(r"\.py$"),
    "cpp": re.compile(r"\.(h|hpp|cuh)$"),
    "prose": re.compile(r"(\.(py|rst|md|pod)|METADATA|copyright)$|^(?i:license|readme|copying)"),
}
_DOCSTRING = re.compile(r'"""(.*?)"""', re.DOTALL)
_BLANK_LINE = re.compile(r"\n\s*\n")
_NOT_IN_SENTENCES = re.compile(r"[^A-Za-z ,.]")
_STOP_WORD = re.compile(r" (?:and|for|in|is|of|that|the|to) ")


def list_files(roots: Sequence[Path]) -> list[str]:
    """Every file once, in an order that mixes the libraries and is the same on each run."""
    paths = sorted(
        {
            f"{folder}/{name}"
            for root in roots
            for folder, _, names in os.walk(root.resolve())
            for name in names
        }
    )
    random.Random(0).shuffle(paths)
    return paths


def read_documents(pool: Executor, files: list[str], workload: str, max_chars: int) -> list[str]:
    """One document a file. A passage that was met before, such as a licence, is left out."""
    paths = [path for path in files if _FILE_NAMES[workload].search(path.rpartition("/")[2])]
    documents: list[str] = []
    seen: set[str] = set()
    for passages in pool.map(_paragraphs if workload == "prose" else _code, paths, chunksize=64):
        if new := [passage for passage in dict.fromkeys(passages) if passage not in seen]:
            seen.update(new)
            documents.append("\n\n".join(new))
            max_chars -= len(documents[-1])
        if max_chars < 0:
            break
    return documents


def reads_like_prose(paragraph: str) -> bool:
    chars = len(paragraph)
    return (
        chars > 80
        and len(_NOT_IN_SENTENCES.findall(paragraph)) < 0.08 * chars
        and len(_STOP_WORD.findall(paragraph)) > chars / 70
    )


def _code(path: str) -> list[str]:
    """Very short files are stubs, and very long ones are generated."""
    text = _text(path)
    return [text[:40_000]] if 2_000 < len(text) < 300_000 else []


def _paragraphs(path: str) -> list[str]:
    text = _text(path)
    blocks = _DOCSTRING.findall(text) if path.endswith(".py") else [text]
    unwrapped = (" ".join(part.split()) for block in blocks for part in _BLANK_LINE.split(block))
    return list(filter(reads_like_prose, unwrapped))


def _text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError):
        return ""
