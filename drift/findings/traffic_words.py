"""Say what some requests have in common, in words that a person can act on.

Token ids do not name a language, so of them it can only say that prompts hold rare tokens.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.draft_faults import has_cliff
from specwatch.features import RARE_TOKEN_PLACES, TEXT_FIELDS, TEXT_KIND, TOKEN_KIND
from specwatch.finding import Marks
from specwatch.segment import option_in_words, options_of

_MOST = 0.8
_SOME = 0.15
_MORE_RARE_TOKENS = 1.2
TEXT_LOOKS = (
    ("ideographs", 4, "Chinese, Japanese or Korean text"),
    ("alphabets", 4, "a non-Latin alphabet (such as Cyrillic)"),
    ("accents", 1, "accented letters (as German, Spanish or Turkish has)"),
    ("tools", 1, "tool definitions"),
    ("brackets", 2, "code or markup"),
    ("symbols", 3, "code or markup"),
    ("digits", 3, "many numbers"),
)
"""A prompt has the first look whose place in a `text-1` vector reaches the level."""
_LEAST_LEVELS = [(name, TEXT_FIELDS.index(name), least) for name, least, _ in TEXT_LOOKS]
_WORDS = {name: words for name, _, words in TEXT_LOOKS} | {"prose": "plain prose"}


def describe_traffic(rows: Sequence[Scored], baseline: Baseline) -> str:
    marks = [
        f"{name} {value}"
        for name, values in (
            ("workload", [row.segment.workload for row in rows]),
            ("adapter", [row.segment.adapter for row in rows]),
            ("client", [row.sample.client for row in rows]),
        )
        if (value := _shared(values))
    ]
    marks += map(option_in_words, _shared_options(rows))
    if sizes := sorted(row.sample.prompt_tokens for row in rows if row.sample.prompt_tokens):
        low, high = sizes[len(sizes) // 10], sizes[len(sizes) * 9 // 10]
        marks.append(f"a context of {low:,}{f' to {high:,}' * (high > low)} tokens")
    if prefix := _shared(row.sample.prefix for row in rows):
        marks.append(f"one and the same start (prefix hash {prefix})")
    alike = f"These requests have {listed(marks)}." if marks else "These are ordinary requests."
    sentences = [alike]
    if looks := _looks(rows, baseline):
        sentences.append(f"Their prompts hold {listed(looks)}.")
    if sum(has_cliff(row.sample.reached, row.sample.passed) for row in rows) > len(rows) / 2:
        sentences.append("Their first draft position works, and the next is hardly ever accepted.")
    if is_new_traffic(rows):
        sentences.append("The baseline had few like them, so they are compared with usual traffic.")
    return " ".join(sentences)


def marks_of(rows: Sequence[Scored], *, is_named: bool) -> Marks:
    """Traffic that a label names needs no other mark."""
    labels = Marks(
        workload=_shared(row.segment.workload for row in rows),
        adapter=_shared(row.segment.adapter for row in rows),
        client=_shared(row.sample.client for row in rows),
        options=_shared_options(rows),
    )
    if is_named and labels != Marks():
        return labels
    sizes = sorted(row.sample.prompt_tokens for row in rows if row.sample.prompt_tokens)
    return replace(
        labels,
        prefix_hash=_shared(row.sample.prefix for row in rows),
        prompt_tokens=(sizes[len(sizes) // 20], sizes[len(sizes) * 19 // 20]) if sizes else None,
        max_alpha=round(float(np.quantile([row.alpha for row in rows], _MOST)), 3),
    )


def is_new_traffic(rows: Sequence[Scored]) -> bool:
    return sum(row.strange is not None for row in rows) > _SOME * len(rows)


def listed(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]


def _shared(values: Iterable[str | None]) -> str | None:
    counts = Counter(values)
    value, count = counts.most_common(1)[0]
    return value if count >= _MOST * counts.total() else None


def _shared_options(rows: Sequence[Scored]) -> tuple[str, ...]:
    counts = Counter(option for row in rows for option in options_of(row.segment))
    return tuple(option for option, count in counts.items() if count >= _MOST * len(rows))


def _looks(rows: Sequence[Scored], baseline: Baseline) -> list[str]:
    """Of the requests that did badly, since only those keep their features."""
    if (model := baseline.with_features) is None:
        return []
    centres = {kind.name: kind.centre for kind in model.kinds}
    vectors = [row.sample.features.vector for row in rows if row.sample.features]
    if model.feature_kind == TEXT_KIND:
        counts = Counter(_WORDS[text_look(v)] for v in vectors if len(v) == len(TEXT_FIELDS))
        return [look for look, count in counts.most_common() if count >= _SOME * len(vectors)]
    if model.feature_kind == TOKEN_KIND and vectors:
        known = model.effects.get("kind", {})
        sizes = [known[name].requests if name in known else 1 for name in centres]
        usual = np.average([_rare_tokens(centre) for centre in centres.values()], weights=sizes)
        if np.mean([_rare_tokens(vector) for vector in vectors]) > _MORE_RARE_TOKENS * usual:
            return ["unusually many rare tokens (as other languages and identifiers have)"]
    return []


def text_look(vector: Sequence[float]) -> str:
    for name, place, least in _LEAST_LEVELS:
        if vector[place] >= least:
            return "brackets" if name == "symbols" else name
    return "prose"


def _rare_tokens(vector: Sequence[float]) -> float:
    """A vocabulary puts its rare tokens last, and a level goes with the root of its share."""
    return sum(level**2 for level in vector[RARE_TOKEN_PLACES])
