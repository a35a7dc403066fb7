"""Rank kinds of traffic by what a fitting draft would win on them.

A draft *fits* some traffic if it is accepted there as often as on the deployment's other traffic
of the same temperature. What a stale draft loses on all traffic is an incident, and not in that.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import sqrt
from typing import NamedTuple

import msgspec

from specwatch.catalogue.labels import OTHER
from specwatch.catalogue.payoff import WORTH_A_CHANGE
from specwatch.drift.traffic_kinds import TrafficCell, TrafficKind, traffic_of, usual_rarity
from specwatch.monitor.payoff.curve import MIN_REQUESTS
from specwatch.monitor.store.grouping import add_cells
from specwatch.monitor.store.traffic import StepSums, TrafficCounts
from specwatch.strata import alpha_at_rate

ID_PREFIX = "traffic-"
_STANDARD_ERRORS = 3
"""There are many kinds, and the turns of a conversation are not independent."""
_Z_99 = 2.33

Cells = Mapping[TrafficCell, StepSums]


class Prospect(NamedTuple):
    id: str
    traffic: TrafficKind
    sums: StepSums
    alpha: float
    fitting_alpha: float
    steps_won: float
    """0 unless the traffic is clearly served worse than it could be."""


def cells_of(traffic: TrafficCounts, version: int) -> dict[TrafficCell, StepSums]:
    return {cell: StepSums(*sums) for (of, cell), sums in traffic.steps.items() if of == version}


def total(parts: Iterable[StepSums]) -> StepSums:
    return StepSums(*map(sum, zip(*map(msgspec.structs.astuple, parts), strict=True)))


def row_id(deployment: str, version: int, usual: int, traffic: TrafficKind) -> str:
    """It holds all that is needed to find the same requests again, whatever has arrived since."""
    digest = hashlib.blake2b(msgspec.json.encode((deployment, traffic)), digest_size=4).hexdigest()
    return f"{ID_PREFIX}{version}-{usual}-{digest}"


def low_alpha(sums: StepSums) -> float | None:
    """What a hundredth of the requests fall short of, if their alphas are about normal."""
    if sums.requests < MIN_REQUESTS:
        return None
    return max(0.0, sums.alpha_sum / sums.requests - _Z_99 * sqrt(_variance(sums)))


def prospects(deployment: str, version: int, cells: Cells) -> list[Prospect]:
    """Of every kind that has enough requests, in no order."""
    rarities: dict[int, float] = defaultdict(float)
    for cell, sums in cells.items():
        if cell.rarity is not None:
            rarities[cell.rarity] += sums.requests
    usual = usual_rarity(rarities)
    rows: dict[TrafficKind, dict[int, list[float]]] = defaultdict(dict)
    everyone: dict[int, list[float]] = {}
    for cell, sums in cells.items():
        for by_heat in (rows[traffic_of(cell, usual)], everyone):
            add_cells(by_heat, [(cell.heat, msgspec.structs.astuple(sums))])
    found = []
    for traffic, by_heat in rows.items():
        sums = total(StepSums(*each) for each in by_heat.values())
        if sums.requests >= MIN_REQUESTS and OTHER not in (traffic.workload, traffic.adapter):
            figures = _figures(sums, by_heat, everyone)
            found.append(
                Prospect(row_id(deployment, version, usual, traffic), traffic, sums, *figures)
            )
    return found


def _figures(
    sums: StepSums, by_heat: Mapping[int, list[float]], everyone: Mapping[int, list[float]]
) -> tuple[float, float, float]:
    """Its alpha, a fitting draft's, and the steps won."""
    others = {
        heat: StepSums(
            *(a - b for a, b in zip(each, by_heat.get(heat, [0] * len(each)), strict=True))
        )
        for heat, each in sorted(everyone.items())
    }
    steps, k = 0.0, sums.offered / sums.steps
    for heat, own in ((heat, StepSums(*each)) for heat, each in by_heat.items()):
        # Hotter traffic is accepted less, so to be held against it promises no more than is due.
        like = next((s for h, s in others.items() if h >= heat and s.requests >= MIN_REQUESTS), own)
        steps += _steps_at(own, _alpha(like))
    alpha, tokens = _alpha(sums), sums.steps + sums.accepted
    fitting_alpha = alpha_at_rate(min(1.0, max(0.0, tokens / steps - 1) / k), k)
    error = sqrt(_variance(sums) / sums.requests)
    is_clear = fitting_alpha - alpha > _STANDARD_ERRORS * error
    is_worth_it = sums.steps > WORTH_A_CHANGE * steps
    return alpha, fitting_alpha, sums.steps - steps if is_clear and is_worth_it else 0.0


def _alpha(sums: StepSums) -> float:
    """The one that gives their acceptance length."""
    return alpha_at_rate(sums.accepted / sums.offered, sums.offered / sums.steps)


def _steps_at(sums: StepSums, alpha: float) -> float:
    k = sums.offered / sums.steps
    length = (1 - alpha ** (k + 1)) / (1 - alpha) if alpha < 1 else k + 1
    return float((sums.steps + sums.accepted) / length)


def _variance(sums: StepSums) -> float:
    return max(0.0, sums.alpha_square_sum / sums.requests - (sums.alpha_sum / sums.requests) ** 2)
