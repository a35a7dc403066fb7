"""Kinds of traffic that a person would recognise, for the report to rank.

Unlike the detector's kinds these need no baseline. So their sums add up over any span, and a stored
record can be put in its kind again when someone asks for the requests behind a row.
"""

from bisect import bisect_left
from collections.abc import Mapping
from operator import mul
from typing import NamedTuple

from specwatch.drift.findings.traffic_words import TEXT_LOOKS, listed, text_look
from specwatch.features import RARE_TOKEN_PLACES, TEXT_FIELDS, TEXT_KIND, TOKEN_KIND, TOP_LEVEL
from specwatch.record import Record

RARITIES = 20
"""Levels of `rarity`, each a twentieth of the tokens."""
_RARE, _OTHER_SCRIPT = 3, 8
"""Levels above the usual. They part the public trace's languages from its English."""
_CONTEXT_EDGES = (256, 1024, 8192)
_LONG = 2
_CONTEXTS = (
    "short contexts (up to 256 tokens)",
    "contexts of 257 to 1,024 tokens",
    "long contexts (1,025 to 8,192 tokens), as agents and long conversations have",
    "very long contexts (over 8,192 tokens), as agents and documents have",
)
_HOT = 0.9
_ALL_TOKENS = TOP_LEVEL**2
_TURNS = TEXT_FIELDS.index("turns")
_RARE_OUTPUT, _LETTER_OUTPUT = slice(10, None), 2
"""Of an output's magnitudes: ids from 16,384, and ids of 64 to 127, which are single letters."""
_LANGUAGES = ("ideographs", "alphabets", "accents", "script")
_LOOKS = {
    name: f"{'other languages: ' * (name in _LANGUAGES)}prompts with {words}"
    for name, _, words in TEXT_LOOKS
} | {
    "prose": "plain prose",
    "turns": "many turns",
    "script": "likely other languages or scripts: prompts with mostly rare tokens",
    "rare": "likely other languages, or identifiers: prompts with many rare tokens",
    "common": "ordinary prompts",
}


class TrafficCell(NamedTuple):
    """What the store sums by. Its fields are stored by position."""

    workload: str
    adapter: str
    structured: bool
    context: int | None
    """A place in `_CONTEXTS`."""
    look: str
    rarity: int | None
    """How rare its tokens are. What is usual depends on the vocabulary, so the report decides."""
    heat: int
    """0 is greedy and 2 is hot. A hotter request is accepted less by any draft."""


class TrafficKind(NamedTuple):
    """A row of the report: the cells that a reader would not tell apart."""

    workload: str
    adapter: str
    structured: bool
    context: int | None
    look: str

    def __str__(self) -> str:
        """
        >>> str(TrafficKind("", "", False, None, "accents"))
        'Other languages: prompts with accented letters (as German, Spanish or Turkish has)'
        """
        labels = [f"workload {self.workload}"] * bool(self.workload)
        labels += [f"adapter {self.adapter}"] * bool(self.adapter)
        labels += ["structured output"] * self.structured
        look = _LOOKS.get(self.look, "")
        context = None if self.context is None else _CONTEXTS[self.context]
        what = " in ".join(filter(None, (look, context)))
        text = (
            "; ".join(filter(None, (listed(labels) if labels else "", what))) or "all other traffic"
        )
        return text[0].upper() + text[1:]


def cell_of(record: Record, workload: str, adapter: str) -> TrafficCell:
    """The two names are the record's, or `other` where the store has too many."""
    tokens, features, temperature = record.prompt_tokens, record.features, record.temperature
    context = None if tokens is None else bisect_left(_CONTEXT_EDGES, tokens)
    heat = 1 if temperature is None else (temperature > 0) + (temperature >= _HOT)
    look, rarity = "", None
    if features is None or adapter:  # fifty adapters times every look would be too many cells
        pass
    elif features.kind == TOKEN_KIND:
        rarity = _rarity(features.vector, features.output)
    elif features.kind == TEXT_KIND and len(features.vector) == len(TEXT_FIELDS):
        look = text_look(features.vector)
        if (context or 0) >= _LONG and look not in (*_LANGUAGES, "tools"):
            look = "turns" if features.vector[_TURNS] else ""
    return TrafficCell(workload, adapter, record.structured, context, look, rarity, heat)


def _rarity(prompt: tuple[int, ...], output: tuple[int, ...]) -> int:
    """A vocabulary spells a language that it hardly knows in its last tokens, and in letters."""
    levels = prompt[RARE_TOKEN_PLACES] + output[_RARE_OUTPUT]
    levels += output[_LETTER_OUTPUT : _LETTER_OUTPUT + 1]
    squares: int = sum(map(mul, levels, levels))
    return min(RARITIES, squares * RARITIES // _ALL_TOKENS)


def usual_rarity(requests: Mapping[int, float]) -> int:
    """The lower quartile, which stays with the main language even where others are half of all."""
    left = sum(requests.values()) / 4
    for level, count in sorted(requests.items()):
        if count >= left:
            return round(level + left / count)
        left -= count
    return 0


def traffic_of(cell: TrafficCell, usual: int) -> TrafficKind:
    look = cell.look
    if cell.rarity is not None:
        if cell.rarity >= usual + _OTHER_SCRIPT:
            look = "script"
        elif (cell.context or 0) < _LONG:
            look = "rare" if cell.rarity >= usual + _RARE else "common"
    context = None if look in _LANGUAGES else cell.context
    return TrafficKind(cell.workload, cell.adapter, cell.structured, context, look)
