"""When a draft counts as dead. Every detector uses this one definition.

It goes by acceptance length, the tokens that a step yields, because that means the same at every
k. A share of the drafted tokens does not: length 1.05 is 5% of them at k = 1 and 0.3% at k = 15.

>>> is_dead(1.05), is_dead(1.5)
(True, False)
"""

DEAD_LENGTH = 1.1
"""A step that drafts and verifies takes about a tenth longer than a plain one even with a small
draft, so below this length speculation wins nothing."""


def is_dead(length: float) -> bool:
    """Whether speculation is useless at this acceptance length.

    That says nothing of the cause: a healthy draft is this bad in a language that it never saw.
    """
    return length < DEAD_LENGTH
