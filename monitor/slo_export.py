"""Give Prometheus the counts of the SLOs that only the monitor can count.

They are gauges over the last whole minutes, read from the store. So every monitor exports the
same, a restart loses nothing, and records that waited out an outage cannot page when it is over.
"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import sqlalchemy as sa
from prometheus_client import Metric

from specwatch.catalogue import slos as catalogue
from specwatch.monitor.slo_rows import tally_of, why_uncounted
from specwatch.monitor.state_cache import DeploymentState, StateCache
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.rollups import DAY, MINUTE
from specwatch.monitor.store.service import read_service
from specwatch.settings.slos import ACCEPTANCE_LENGTH, SloSettings

REFRESH_EVERY_S = 2.0
_SETTLE_S = 10
"""A request's record takes up to about this long to be shipped, judged and saved."""
_MAX_LAG_S = 60


class _Counted(NamedTuple):
    is_complete: bool
    requests: float | None = None
    bad_requests: float | None = None
    acceptance_length: float | None = None


class SloExport:
    """A collector for prometheus_client. What it cannot vouch for has no series."""

    def __init__(
        self,
        store: Store,
        slos: SloSettings,
        cache: StateCache,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store, self._slos, self._cache, self._clock = store, slos, cache, clock
        self._until = 0.0
        self._counted: dict[tuple[str, ...], _Counted] = {}

    def refresh(self) -> None:
        """It reads the store once a minute."""
        now = self._clock()
        until = (now - _SETTLE_S) // MINUTE * MINUTE
        if until == self._until:
            return
        states = [s for s in self._cache.states if s.is_active(now) and s.lag_s(now) < _MAX_LAG_S]
        with self._store.reading() as db:
            self._counted = {
                (state.name, definition): counted
                for state in states
                for definition, counted in self._read(db, state, until)
            }
        self._until = until

    def _read(
        self, db: sa.Connection, state: DeploymentState, until: float
    ) -> Iterator[tuple[str, _Counted]]:
        if not (slos := self._slos.tallied(state.name)):
            return
        short, long = (
            read_service(db, state.id, MINUTE, until - minutes * MINUTE, until)
            for minutes in (catalogue.WINDOW_MINUTES, catalogue.FLOOR_WINDOW_MINUTES)
        )
        period = read_service(db, state.id, DAY, until - self._slos.period_days * DAY)
        for slo in slos:
            is_floor = slo.indicator == ACCEPTANCE_LENGTH
            tally = tally_of(slo, long if is_floor else short)
            is_complete = why_uncounted(slo, long, period) is None
            if not (is_complete or tally.requests):
                continue
            if is_floor:
                is_sure = tally.steps >= catalogue.MIN_VERIFY_STEPS
                length = tally.acceptance_length if is_sure else None
                yield slo.definition, _Counted(is_complete, acceptance_length=length)
            else:
                yield slo.definition, _Counted(is_complete, tally.requests, tally.bad)

    def collect(self) -> Iterator[Metric]:
        is_old = self._clock() - self._until > MINUTE + _SETTLE_S + _MAX_LAG_S
        each = ({} if is_old or self._cache.trouble() else self._counted).items()
        yield catalogue.TALLY_COMPLETE.family({k: c.is_complete for k, c in each})
        yield catalogue.TALLIED_REQUESTS.family({k: c.requests for k, c in each})
        yield catalogue.TALLIED_BAD_REQUESTS.family({k: c.bad_requests for k, c in each})
        yield catalogue.TALLIED_ACCEPTANCE_LENGTH.family({k: c.acceptance_length for k, c in each})
