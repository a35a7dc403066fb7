"""What bounds the memory of the relay's process.

A connection holds little, because it is read in small pieces and only while they have somewhere
to go. Whatever is kept whole in order to be read, such as a prompt, comes out of one budget.
"""

import contextlib

PIECE_BYTES = 32 * 2**10
"""The most that a read from a client brings, and that waits to be written before reading stops."""
SMALL_BYTES = 128 * 2**10
"""What a request or a response may always keep, so that large ones cannot blind us to the rest."""
BUDGET_BYTES = 128 * 2**20
_WORTH_RETURNING_BYTES = 4 * 2**20


class MemoryBudget:
    def __init__(self) -> None:
        self.limit_bytes = BUDGET_BYTES
        self.used_bytes = self.peak_bytes = 0

    def return_unused(self) -> None:
        """glibc keeps what is freed for reuse, so a burst would otherwise stay resident."""
        if self.peak_bytes - self.used_bytes >= _WORTH_RETURNING_BYTES:
            self.peak_bytes = self.used_bytes
            with contextlib.suppress(ImportError, AttributeError, OSError):  # it is not glibc
                import ctypes

                ctypes.CDLL(None).malloc_trim(0)


class Reservation:
    """The part of the budget that one body has."""

    __slots__ = ("_budget", "_size")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self._size = budget, 0

    def cover(self, size: int) -> bool:
        """Grow to `size` bytes. False means to pass the body on unread: nobody waits for room."""
        budget, more = self._budget, size - self._size
        if size <= SMALL_BYTES or more <= 0:
            return True
        if budget.used_bytes + more > budget.limit_bytes:
            return False
        budget.used_bytes += more
        budget.peak_bytes = max(budget.peak_bytes, budget.used_bytes)
        self._size = size
        return True

    def release(self) -> None:
        self._budget.used_bytes -= self._size
        self._size = 0
