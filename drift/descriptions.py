"""Say what some requests have in common, in words that a person can act on."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from specwatch.drift.baseline import Baseline
from specwatch.drift.scoring import Scored
from specwatch.features import RARE_TOKEN_PLACES, TEXT_FIELDS, TEXT_KIND, TOKEN_KIND

_MOST = 0.8
_SOME = 0.15
_MORE_RARE_TOKENS = 1.2
_TEXT_LOOKS = (
    ("ideographs", 4, "Chinese, Japanese or Korean text"),
    ("alphabets", 4, "text in a non-Latin alphabet such as Cyrillic"),
    ("accents", 1, "text with accented letters, as in other European languages"),
    ("tools", 1, "requests with tools"),
    ("brackets", 2, "code or markup"),
    ("symbols", 3, "code or markup"),
    ("digits", 3, "text with many numbers"),
)
"""A prompt has the first look whose place in a `text-1` vector reaches the level."""


def describe_traffic(rows: Sequence[Scored], baseline: Baseline) -> str:
    labels = [
        f"{name} {value}"
        for name, values in (
            ("workload", [row.segment.workload for row in rows]),
            ("adapter", [row.segment.adapter for row in rows]),
            ("client", [row.sample.client for row in rows]),
        )
        if (value := _shared(values))
    ]
    if sum(row.segment.structured for row in rows) >= _MOST * len(rows):
        labels.append("structured output")
    prompts = ["prompts"]
    if sizes := sorted(row.sample.prompt_tokens for row in rows if row.sample.prompt_tokens):
        low, high = sizes[len(sizes) // 10], sizes[len(sizes) * 9 // 10]
        prompts.append(f"with a context of {low:,}{f' to {high:,}' * (high > low)} tokens")
    if prefix := _shared(row.sample.prefix for row in rows):
        prompts.append(f"that share a start (prefix hash {prefix})")
    what = [*labels, " ".join(prompts)] if len(prompts) > 1 else labels or ["all requests"]
    sentences = [f"The traffic is {', '.join(what)}."]
    if looks := _looks(rows, baseline):
        sentences.append(f"The prompts hold {' and '.join(looks)}.")
    if sum(row.strange is not None for row in rows) > len(rows) / 10:
        sentences.append("The baseline does not know it, so it is held against usual traffic.")
    return " ".join(sentences)


def _shared(values: Iterable[str | None]) -> str | None:
    counts = Counter(values)
    value, count = counts.most_common(1)[0]
    return value if count >= _MOST * counts.total() else None


def _looks(rows: Sequence[Scored], baseline: Baseline) -> list[str]:
    """A familiar request has given up its features, so the centre of its kind stands in."""
    if (model := baseline.with_features) is None:
        return []
    centres = {kind.name: kind.centre for kind in model.kinds}
    vectors = [
        row.sample.features.vector if row.sample.features else centres[row.segment.kind]
        for row in rows
        if row.segment.kind in centres
    ]
    if model.feature_kind == TEXT_KIND:
        counts = Counter(_text_look(v) for v in vectors if len(v) == len(TEXT_FIELDS))
        return [look for look, count in counts.most_common() if count >= _SOME * len(rows)]
    if model.feature_kind == TOKEN_KIND and vectors:
        known = model.effects.get("kind", {})
        sizes = [known[name].requests if name in known else 1 for name in centres]
        usual = np.average([_rare_tokens(centre) for centre in centres.values()], weights=sizes)
        if np.mean([_rare_tokens(vector) for vector in vectors]) > _MORE_RARE_TOKENS * usual:
            return ["unusually many rare tokens, as text in another language or identifiers do"]
    return []


def _text_look(vector: Sequence[float]) -> str:
    level = dict(zip(TEXT_FIELDS, vector, strict=True))
    return next((look for name, least, look in _TEXT_LOOKS if level[name] >= least), "prose")


def _rare_tokens(vector: Sequence[float]) -> float:
    """A vocabulary puts its rare tokens last, and a level goes with the root of its share."""
    return sum(level**2 for level in vector[RARE_TOKEN_PLACES])
