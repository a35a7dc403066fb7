"""Two ways in which a draft is plainly broken. Every detector and `inspect` use these definitions.

A draft is *dead* by its acceptance length, the tokens that a step yields, because that means the
same at every k. A share of the drafted tokens does not: length 1.05 is 5% of them at k = 1 and
0.3% at k = 15.

A *cliff* is a first draft position that works, before one that hardly ever does. Given the first,
a working draft has its second token accepted about as often. In the recordings that holds for
every kind of traffic, easy or hard, so traffic does not explain a cliff.

>>> is_dead(1.05), is_dead(1.5)
(True, False)
>>> is_cliff(0.8, 0.1), is_cliff(0.4, 0.37), is_cliff(0.05, 0.0)
(True, False, False)
"""

from collections.abc import Sequence

DEAD_LENGTH = 1.1
"""A step that drafts and verifies takes about a tenth longer than a plain one even with a small
draft, so below this length speculation wins nothing."""
_LEAST_TRIES = 10
"""Of the second position. A working draft that is accepted at 0.4 fails so many once in 150."""
_LEAST_FIRST = 0.2
"""Under this the first position does not work either."""
_DROP = 3


def is_dead(length: float) -> bool:
    """Whether speculation is useless at this acceptance length.

    That says nothing of the cause: a healthy draft is this bad in a language that it never saw.
    """
    return length < DEAD_LENGTH


def is_cliff(first: float, second_given_first: float) -> bool:
    return first >= _LEAST_FIRST and second_given_first < first / _DROP


def has_cliff(reached: Sequence[int], passed: Sequence[int]) -> bool:
    """Of one request, by the steps that tried each position and those that were accepted there."""
    if len(reached) < 2 or reached[1] < _LEAST_TRIES:
        return False
    return is_cliff(passed[0] / reached[0], passed[1] / reached[1])
