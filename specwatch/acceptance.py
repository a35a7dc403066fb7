"""The three measures of acceptance, and the counts that they are made from."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import starmap, zip_longest
from operator import lt

import msgspec


class Totals(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Speculation counts of one request or of many. What a source cannot know is None."""

    drafted: int
    accepted: int
    verified: int | None = None
    """The drafted tokens that the target verified, where those were fewer."""
    steps: int | None = None
    rejections: int | None = None
    """Verify steps that ended in a rejection."""
    position_drafted: Sequence[int] | None = None
    """Only verified tokens, where the engine tells them from drafted ones."""
    position_accepted: Sequence[int] | None = None

    @property
    def offered(self) -> int:
        """The tokens that had a chance to be accepted."""
        return self.drafted if self.verified is None else self.verified

    @property
    def acceptance_rate(self) -> float | None:
        return self.accepted / self.drafted if self.drafted else None

    @property
    def acceptance_length(self) -> float | None:
        return 1 + self.accepted / self.steps if self.steps else None

    @property
    def alpha(self) -> float | None:
        """The chance that a draft token is accepted, given that those before it were."""
        if self.rejections is None:
            return None
        trials = self.accepted + self.rejections
        return self.accepted / trials if trials else None


def totals_of_steps(
    accepted: Sequence[int], drafted: Sequence[int] | int, verified: Sequence[int] | None = None
) -> Totals:
    """Add up verify steps. `drafted` is per step, or k where it never varied.

    A token that the target did not verify was not rejected.

    >>> totals_of_steps([3, 0, 1], 3).alpha == 4 / 6
    True
    >>> totals_of_steps([3, 0, 1], 3, verified=[3, 0, 2]).alpha == 4 / 5
    True
    """
    steps, offered = len(accepted), verified or drafted
    if isinstance(offered, int):
        rejections = steps - accepted.count(offered)
    else:
        rejections = sum(starmap(lt, zip(accepted, offered, strict=True)))
    return Totals(
        steps=steps,
        drafted=drafted * steps if isinstance(drafted, int) else sum(drafted),
        verified=sum(verified) if verified else None,
        accepted=sum(accepted),
        rejections=rejections,
    )


def sum_of_totals(parts: Sequence[Totals]) -> Totals:
    """A count is None in the sum if any part lacks it."""
    drafted, offered = sum(part.drafted for part in parts), sum(part.offered for part in parts)
    return Totals(
        drafted=drafted,
        accepted=sum(part.accepted for part in parts),
        verified=offered if offered < drafted else None,
        steps=sum_if_known([part.steps for part in parts]),
        rejections=sum_if_known([part.rejections for part in parts]),
        position_drafted=_sum_by_position([part.position_drafted for part in parts]),
        position_accepted=_sum_by_position([part.position_accepted for part in parts]),
    )


def sum_if_known(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def _sum_by_position(rows: Sequence[Sequence[int] | None]) -> tuple[int, ...] | None:
    if not all(rows):
        return None
    return tuple(map(sum, zip_longest(*filter(None, rows), fillvalue=0)))


def by_position(per_step: Sequence[int], positions: int) -> list[int]:
    """Count the steps that reached each draft position.

    >>> by_position([3, 0, 1], 3)
    [2, 1, 1]
    """
    ordered = sorted(per_step)
    return [len(ordered) - bisect_right(ordered, position) for position in range(positions)]


def length_at(alpha: float, k: int) -> float:
    """The acceptance length that a draft with this alpha has at k tokens a step.

    >>> length_at(0.5, 2)
    1.75
    """
    return sum(alpha**position for position in range(k + 1))
