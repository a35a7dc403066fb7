"""Say what some requests have in common, in words that a person can act on."""

from collections import Counter
from collections.abc import Iterable, Sequence

from specwatch.drift.baseline import Baseline
from specwatch.drift.scoring import Scored
from specwatch.features import TEXT_FIELDS, TEXT_KIND

_MOST = 0.8
_SOME = 0.15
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
        sentences.append(f"It holds {' and '.join(looks)}.")
    if sum(row.strange is not None for row in rows) > len(rows) / 10:
        sentences.append("The baseline does not know it, so it is held against usual traffic.")
    return " ".join(sentences)


def _shared(values: Iterable[str | None]) -> str | None:
    counts = Counter(values)
    value, count = counts.most_common(1)[0]
    return value if count >= _MOST * counts.total() else None


def _looks(rows: Sequence[Scored], baseline: Baseline) -> list[str]:
    """A familiar request has given up its features, so the centre of its kind stands in."""
    model = baseline.with_features
    centres = {kind.name: kind.centre for kind in model.kinds} if model else {}
    counts: Counter[str | None] = Counter()
    for row in rows:
        if (features := row.sample.features) is not None:
            counts[_look(features.kind, features.vector)] += 1
        elif model is not None and row.segment.kind in centres:
            counts[_look(model.feature_kind, centres[row.segment.kind])] += 1
    return [look for look, count in counts.most_common() if look and count >= _SOME * len(rows)]


def _look(feature_kind: str | None, vector: Sequence[float]) -> str | None:
    if feature_kind == TEXT_KIND and len(vector) == len(TEXT_FIELDS):
        level = dict(zip(TEXT_FIELDS, vector, strict=True))
        return next((look for name, least, look in _TEXT_LOOKS if level[name] >= least), "prose")
    return None
