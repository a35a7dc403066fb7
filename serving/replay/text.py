"""Made-up text for each workload, and a tokenizer for it. The recording holds no text."""

import random
import re
import zlib
from functools import lru_cache

VOCABULARY_SIZE = 32_000

_PYTHON = """
def self return import from None True False elif for in if else with as lambda yield raise try
except class print len range dict list append items value result path name args kwargs __init__
isinstance ValueError ( ) ( ) [ ] : : , , = = == . . _ # + 0 1 '
"""
_CPP = """
#include std :: int void const auto template typename namespace struct public private static
nullptr size_t vector string unsigned char bool while switch case break inline constexpr operator
uint32_t ptr buffer { } { } ; ; ; -> & * < > << ++ != // ( ) 0 1
"""
_PROSE = """
the the the of of and and to a a in that was it she he they we had with for on at by but not were
river morning letter village garden winter harbour teacher window journey evening market remembered
walked opened believed quiet early small distant careful slowly again before after through , , .
"""
_WORDS = {"python": _PYTHON.split(), "cpp": _CPP.split(), "prose": _PROSE.split()}
_PIECES = {workload: [f" {word}" for word in words] for workload, words in _WORDS.items()}
WORKLOADS = tuple(_WORDS)

_TOKEN = re.compile(r"\w+|[^\w\s]+")
_PYTHON_SIGNS = re.compile(r"\b(?:def|self|import|None|elif|lambda|kwargs|Python)\b")
_CPP_SIGNS = re.compile(r"::|#include|\b(?:void|const|nullptr|size_t|typename)\b|C\+\+")


def made_up(workload: str, tokens: int, rng: random.Random) -> list[str]:
    """Pieces of text, one a token."""
    return rng.choices(_PIECES[workload], k=tokens)


def workload_of(prompt: str) -> str:
    python, cpp = len(_PYTHON_SIGNS.findall(prompt)), len(_CPP_SIGNS.findall(prompt))
    if not python and not cpp:
        return "prose"
    return "python" if python >= cpp else "cpp"


def tokenize(text: str) -> list[int]:
    return list(map(token_id, _TOKEN.findall(text)))


@lru_cache(maxsize=4096)
def token_id(piece: str) -> int:
    return zlib.crc32(piece.strip().encode(errors="replace")) % VOCABULARY_SIZE
