"""How much independent evidence some requests hold, since they are seldom independent.

Known clusters, which are conversations and repeats of a prompt, are weighted down by Kish's design
effect (Survey Sampling, 1965). What hashes cannot show is measured as serial correlation.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import sqrt
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from specwatch.drift.sample import Sample

Floats = NDArray[np.float64]
Numbers = NDArray[np.intp]
_Name = TypeVar("_Name")
_Value = TypeVar("_Value")
TURN_CORRELATION = 0.5
"""An upper bound for the scores of one conversation. `benchmarks.drift.calibrate` measures it."""
REPEAT_CORRELATION = 0.25
"""What the tests allow for between repeats of a prompt. It can be under 1, since a
set of prompts that recurs is one trial and not a new one at each request. Repeats that come close
together are measured as serial correlation besides, and breadth counts each prompt once."""
_STORM_REQUESTS, _STORM_SHARE = 4, 0.02
_LAG_BANDS = ((1, 8), (9, 16), (17, 32), (33, 64), (65, 128))
_SIGNIFICANT_Z = 2.0
_MOST_CONVERSATIONS = 4096


def numbered(names: Iterable[Hashable]) -> Numbers:
    """Equal names get equal numbers."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.intp)


def grouped(named: Iterable[tuple[_Name, _Value]]) -> defaultdict[_Name, list[_Value]]:
    groups = defaultdict(list)
    for name, value in named:
        groups[name].append(value)
    return groups


def weights(samples: Sequence[Sample], repeats: float = 1.0) -> Floats:
    """Each request's worth, where an independent one has 1. `repeats` correlate that much."""
    turns = Counter([sample.conversation for sample in samples])
    prompts = Counter([sample.prompt for sample in samples])
    turns[None] = prompts[None] = 1
    times = np.array([prompts[sample.prompt] for sample in samples])
    of_repeats = 1 + repeats * (times - 1)
    # Without a hash, a repeat is told by its steps, and so more easily at some alphas than at
    # others. Weights that differ by that would bias the mean, so only a storm has its own.
    usual = times <= max(_STORM_REQUESTS, _STORM_SHARE * len(samples))
    workloads = numbered([sample.segment.workload for sample in samples])
    sums, counts = np.bincount(workloads, usual * of_repeats), np.bincount(workloads, usual)
    of_repeats = np.where(usual, (sums / np.maximum(1, counts))[workloads], of_repeats)
    of_turns = 1 + TURN_CORRELATION * (np.array([turns[s.conversation] for s in samples]) - 1)
    design_effects: Floats = np.maximum(of_turns, of_repeats)
    return 1 / design_effects


def variance_inflation(scores: Floats, worth: Floats) -> float:
    """How many times more the weighted sum of these scores varies than their weights say.

    It adds up autocovariances in bands of lags, as far as they are significant (after Geyer's
    initial sequence, 1992). Bands show the faint correlation of many interleaved conversations.

    >>> noise = np.random.default_rng(0).normal(size=(2, 4000))
    >>> in_fives = (noise[0] + np.repeat(noise[1, :800], 5)) / 2**0.5
    >>> [round(variance_inflation(scores, np.ones(4000))) for scores in (noise[0], in_fives)]
    [1, 3]
    """
    count = len(scores)
    if count < 2 * _LAG_BANDS[0][1]:
        return 1.0
    terms = worth * (scores - np.average(scores, weights=worth))
    own = total = float(terms @ terms)
    for first, last in _LAG_BANDS:
        lags = range(first, min(last + 1, count // 2))
        products = sum(float(terms[lag:] @ terms[:-lag]) for lag in lags)
        if products <= _SIGNIFICANT_Z * own * sqrt(len(lags) / count):
            break
        total += 2 * products
    return 1.0 if total == own else max(1.0, total / float(worth @ np.square(terms / worth)))


def check_conversation(sample: Sample, longest: dict[str, int]) -> None:
    """Blank the conversation of a request that only starts like others, as with shared examples.

    A later turn is longer than all before it. `longest` remembers that for recent conversations.
    """
    if sample.conversation is None or sample.prompt_tokens is None:
        return
    if sample.prompt_tokens <= longest.get(sample.conversation, -1):
        sample.conversation = None
        return
    longest[sample.conversation] = sample.prompt_tokens
    if len(longest) > _MOST_CONVERSATIONS:
        for name in list(longest)[: _MOST_CONVERSATIONS // 2]:
            del longest[name]
