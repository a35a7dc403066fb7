"""Gather the evidence for every deployment's status, and export what must end without it.

An answer never waits for the database: it rests on what was last read, and says how old that is.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import sqlalchemy as sa
from prometheus_client import Metric

from specwatch.catalogue import monitor as catalogue
from specwatch.monitor.audit.messages import NotFound, Status, Statuses
from specwatch.monitor.audit.scope import deployments_named
from specwatch.monitor.slo_rows import History, SloRow, read_history, read_recent, slo_rows
from specwatch.monitor.state_cache import DeploymentState, StateCache, read_states
from specwatch.monitor.status.evidence import Polled, StatusEvidence
from specwatch.monitor.status.judge import BY_URGENCY, status_of
from specwatch.monitor.store.database import Store, StoreUnavailable
from specwatch.monitor.store.rollups import MINUTE
from specwatch.monitor.store.service import ServiceCounts
from specwatch.settings.model import Settings

_Counts = TypeVar("_Counts")
_RECENT_BUDGET_S, _HISTORY_BUDGET_S = 0.03, 0.01
"""Of processor time, for each refresh."""


class Judged(NamedTuple):
    evidence: StatusEvidence
    status: Status


def worst_first(evidence: Iterable[StatusEvidence]) -> list[Judged]:
    """Deployments that were retired, or only replayed, come after all that are watched."""

    def urgency(each: Judged) -> tuple[bool, int, bool]:
        state = each.evidence.state
        is_retired = not state.is_active(each.evidence.now)
        return is_retired, BY_URGENCY.index(each.status.status), not state.received_at

    return sorted((Judged(each, status_of(each)) for each in evidence), key=urgency)


def read_statuses(db: sa.Connection, settings: Settings, deployment: str | None) -> Statuses:
    """Straight from a store, for a command."""
    named = {each.id for each in deployments_named(db, deployment)}
    states, now, found = read_states(db, settings.drift), time.time(), []
    for state in (state for state in states if state.id in named):
        recent = read_recent(db, state.id, now)
        history = read_history(db, state.id, state.newest_ts or now, settings.slos.period_days)
        rows = slo_rows(settings, state.name, recent, history)
        found.append(
            StatusEvidence(
                now=now, settings=settings, state=state, read_at=now, recent=recent, slos=rows
            )
        )
    return Statuses([each.status for each in worst_first(found)])


class _Rereader(Generic[_Counts]):
    """Keeps counts of each deployment. Of those that have changed, the oldest are read first."""

    def __init__(self, budget_s: float) -> None:
        self._budget_s = budget_s
        self._marks: dict[int, object] = {}
        """What each was read at, in the order of the readings."""
        self.counts: dict[int, _Counts] = {}

    def refresh(self, marks: dict[int, object], read: Callable[[int], _Counts]) -> set[int]:
        """Return those that were read. A new one is read whatever the budget."""
        for key in self._marks.keys() - marks.keys():
            del self._marks[key], self.counts[key]
        changed = [key for key, mark in self._marks.items() if mark != marks[key]]
        done = marks.keys() - self._marks.keys()
        for key in done:
            self.counts[key], self._marks[key] = read(key), marks[key]
        deadline = time.thread_time() + self._budget_s
        for key in changed:
            self.counts[key] = read(key)
            del self._marks[key]
            self._marks[key] = marks[key]
            done.add(key)
            if time.thread_time() > deadline:
                break
        return done


class StatusBoard:
    """A collector for prometheus_client."""

    def __init__(
        self, store: Store, settings: Settings, cache: StateCache, polled: Callable[[str], Polled]
    ) -> None:
        self._store, self._settings, self._cache, self._polled = store, settings, cache, polled
        self._started_at = time.time()
        self._recent = _Rereader[ServiceCounts](_RECENT_BUDGET_S)
        self._history = _Rereader[History](_HISTORY_BUDGET_S)
        self._slos: dict[int, list[SloRow]] = {}
        self._one_at_a_time = threading.Lock()
        self._failure: str | None = None

    def refresh(self) -> None:
        """Call it every second, after `StateCache.refresh`."""
        try:
            with self._one_at_a_time, self._store.reading() as db:
                self._read_counts(db, {state.id: state for state in self._cache.states})
        except StoreUnavailable:
            self._failure = "the store does not give its counts of requests"
            raise
        self._failure = None

    def _read_counts(self, db: sa.Connection, states: dict[int, DeploymentState]) -> None:
        now, days = time.time(), self._settings.slos.period_days
        minute = math.floor(now / MINUTE)
        changed = self._recent.refresh(
            {key: (state.judged, minute) for key, state in states.items()},
            lambda key: read_recent(db, key, now),
        )
        changed |= self._history.refresh(
            {key: state.judged for key, state in states.items()},
            lambda key: read_history(db, key, states[key].newest_ts or now, days),
        )
        unchanged = set() if self._failure else states.keys() - changed
        kept = {key: rows for key, rows in self._slos.items() if key in unchanged}
        self._slos = kept | {key: self._slo_rows(states[key]) for key in states.keys() - kept}

    def _slo_rows(self, state: DeploymentState) -> list[SloRow]:
        recent, history = self._recent.counts[state.id], self._history.counts[state.id]
        return slo_rows(self._settings, state.name, recent, history)

    def judge_afresh(self) -> list[Judged]:
        """For a page, which reads the store anyway. Raises StoreUnavailable."""
        self._cache.refresh()
        return worst_first(self._evidence(self._cache.states))

    def statuses(self, deployment: str | None) -> Statuses:
        states = [state for state in self._cache.states if deployment in (None, state.name)]
        if deployment is not None and not states:
            if trouble := self._cache.trouble():
                raise StoreUnavailable(f"no deployment {deployment!r} is known, but {trouble}")
            raise NotFound(f"no deployment {deployment!r}")
        return Statuses([each.status for each in worst_first(self._evidence(states))])

    def collect(self) -> Iterator[Metric]:
        now = time.time()
        active = [state for state in self._cache.states if state.is_active(now)]
        each = {(evidence.state.name,): evidence for evidence in self._evidence(active)}.items()
        yield catalogue.STATUS.family({(*k, status_of(e).status): 1 for k, e in each})
        yield catalogue.UNSCORED.family({k: e.unscored_ratio for k, e in each})
        yield catalogue.ALPHA_OBSERVED.family({k: e.observed_alpha for k, e in each})
        yield catalogue.ALPHA_EXPECTED.family({k: e.expected_alpha for k, e in each})

    def _evidence(self, states: Sequence[DeploymentState]) -> Iterator[StatusEvidence]:
        now, read_at = time.time(), self._cache.read_at
        trouble = self._cache.trouble() or self._failure
        fleet_size = sum(len(state.replicas) for state in self._cache.states)
        for state in states:
            rows = self._slos.get(state.id)
            recent = None if rows is None else self._recent.counts.get(state.id)
            yield StatusEvidence(
                now=now,
                settings=self._settings,
                state=state,
                read_at=read_at,
                recent=recent or ServiceCounts(),
                slos=rows or [],
                fleet_size=fleet_size,
                started_at=self._started_at,
                trouble=trouble,
                polled=self._polled(state.name),
            )
