"""How long a step takes without speculation, at each batch size."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import msgspec

from specwatch.errors import BadInput
from specwatch.files import read_file
from specwatch.monitor.store.timing import Timing

MIN_REQUESTS = 20
REACH = 1.5
"""How far past its ends a curve is trusted, as a factor of the batch size."""
MAX_FILE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class StepCurve:
    points: list[tuple[float, float]]
    """Batch size and seconds, by rising batch size."""

    def step_s(self, batch: float) -> float | None:
        """
        >>> curve = StepCurve([(1, 0.25), (9, 0.75)])
        >>> curve.step_s(5), curve.step_s(12), curve.step_s(32)
        (0.5, 0.75, None)
        """
        if not self.points or not self.points[0][0] / REACH <= batch <= self.points[-1][0] * REACH:
            return None
        for (left, left_s), (right, right_s) in pairwise(self.points):
            if left <= batch < right:
                return left_s + (right_s - left_s) * (batch - left) / (right - left)
        return self.points[0 if batch < self.points[0][0] else -1][1]


def curve_of_requests(timings: Iterable[Timing]) -> StepCurve:
    enough = (timing for timing in timings if timing.requests >= MIN_REQUESTS)
    return StepCurve(sorted((t.mean_batch, t.decode_s / t.decode_tokens) for t in enough))


class _Cell(msgspec.Struct):
    arm: str
    concurrency: int | None = None
    tpot_mean_s: float | None = None
    acceptance: dict[str, object] | None = None


class _Results(msgspec.Struct):
    cells: list[_Cell]


def curve_of_benchmark(path: Path) -> StepCurve:
    """From the first arm of a results.json. Its clients are taken as the batch."""
    try:
        cells = msgspec.json.decode(read_file(path, MAX_FILE_BYTES), type=_Results).cells
    except BadInput as error:
        raise BadInput(f"payoff: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"payoff: {path} is no results.json of `specwatch bench`: {error}") from None
    baseline = [cell for cell in cells if cell.arm == cells[0].arm]
    if any(cell.acceptance for cell in baseline):
        raise BadInput(f"payoff: the first arm in {path} speculates; put one first that does not")
    points = [(c.concurrency, c.tpot_mean_s) for c in baseline if c.concurrency and c.tpot_mean_s]
    if not points:
        raise BadInput(f"payoff: {path} has no time per token at any --concurrency")
    return StepCurve(sorted(points))
