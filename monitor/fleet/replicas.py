"""The replicas that Prometheus shows, from one reading to the next."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from prometheus_client import Metric

from specwatch.catalogue import collector as catalogue
from specwatch.engines.export import Place, WindowMetrics
from specwatch.engines.metrics import TARGET_LABELS, read_series
from specwatch.engines.replica import ScrapedReplica, why_unwatched
from specwatch.engines.sample import Sample
from specwatch.engines.series import Series
from specwatch.engines.windows import increase, record_of
from specwatch.record import Record, fit_name
from specwatch.settings.model import Settings

SOURCE = "prometheus"
_REMEMBER_S = 900
"""A replica that is back sooner loses none of its counts."""


class Replicas:
    """Turns readings into records. It is also a prometheus_client collector."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        label = settings.scrape.replica_label
        self._target_labels: tuple[str, ...] = (label, *TARGET_LABELS) if label else TARGET_LABELS
        self._limit = settings.store.max_replicas
        self._known: dict[Place, ScrapedReplica] = {}
        self._present: dict[Place, ScrapedReplica] = {}
        self._metrics = WindowMetrics()
        self._sighted_at: float | None = None
        self.complaints: dict[str, str] = {}
        """Why the acceptance of some replica cannot be seen, by deployment."""

    def read(
        self, ts: int, found: Iterable[Series], with_collector: Container[str], live: bool
    ) -> list[Record]:
        """Take one reading. Only a `live` one is exported: history would be a burst of traffic."""
        present, records = {}, []
        for place, sample in self._samples(found):
            has_collector = place[1].partition("/dp")[0].rpartition("/")[2] in with_collector
            if place in present or has_collector or not self._has_room_for(place):
                continue
            window = self._advance(place, sample, ts)
            present[place] = self._known[place]
            if live:
                self._metrics.add(place, window or increase(sample, sample))
            if window and (record := self._record(place, window, ts)):
                records.append(record)
        for place in self._present.keys() - present.keys():
            self._metrics.remove(place)
        self._known = {p: r for p, r in self._known.items() if r.seen_at > ts - _REMEMBER_S}
        self._present = present
        if live and self._sighted_at is None:
            self._sighted_at = ts
        return records

    def names_in(self, deployment: str) -> list[str]:
        return [replica for name, replica in self._present if name == deployment]

    def lose_sight(self) -> None:
        """What cannot be read is unknown, and Prometheus's own downtime is no engine's stall."""
        self._sighted_at = None

    def collect(self) -> Iterator[Metric]:
        yield from self._metrics.collect()
        sighted_at = self._sighted_at
        present = self._present if sighted_at is not None else {}
        samples = {place: replica.sample for place, replica in present.items()}
        yield catalogue.REQUESTS_RUNNING.family({p: s.running for p, s in samples.items()})
        yield catalogue.REQUESTS_WAITING.family({p: s.waiting for p, s in samples.items()})
        yield catalogue.ENGINE_STALLED.family(
            {
                place: min(replica.stalled_s, replica.seen_at - (sighted_at or 0))
                for place, replica in present.items()
                if replica.stalled_s is not None
            }
        )
        yield catalogue.IDENTITY.family(
            {
                (*place, s.model or "", "", s.draft or "", s.method or "", "", SOURCE): 1
                for place, s in samples.items()
            }
        )

    def why_blind(self, found: list[Series]) -> str | None:
        """None if some engine in this reading speculates, in a way that can be counted."""
        samples = [sample for _, sample in self._samples(found)]
        if not samples:
            selector = self._settings.scrape.selector
            return "no series of a known engine" + (f" that match {selector}" if selector else "")
        speculating = [sample for sample in samples if sample.speculation]
        if not speculating:
            return "engines, but none that speculates"
        if not (self._settings.scrape.k or any(s.totals or s.k for s in speculating)):
            return "engines that do not say how many tokens they draft a step; set scrape.k"
        return None

    def _samples(self, found: Iterable[Series]) -> Iterator[tuple[Place, Sample]]:
        by_deployment = defaultdict(list)
        label = self._settings.scrape.deployment_label
        for series in found:
            # llama.cpp names no model.
            name = self._settings.deployment or series.labels.get(label) or series.labels.get("job")
            by_deployment[name or "unknown"].append(series)
        for deployment, series_of_one in by_deployment.items():
            for sample in read_series(series_of_one, self._target_labels):
                rank = "" if sample.rank is None else f"/dp{sample.rank}"
                yield (
                    (fit_name(deployment), fit_name(f"{sample.target or 'unknown'}{rank}")),
                    sample,
                )

    def _has_room_for(self, place: Place) -> bool:
        if place in self._known or len(self._known) < self._limit:
            return True
        self.complaints[place[0]] = f"over {self._limit} replicas; raise store.max_replicas"
        return False

    def _advance(self, place: Place, sample: Sample, ts: int) -> Sample | None:
        if place not in self._known:
            self._known[place] = ScrapedReplica(sample, ts, self._settings.scrape.k)
            return None
        return self._known[place].advance(sample, ts)

    def _record(self, place: Place, window: Sample, ts: int) -> Record | None:
        if cause := why_unwatched(window):
            self.complaints[place[0]] = cause
            return None  # nor does a model that never speculates become a deployment
        if record := record_of(window, ts, window.model or place[0]):
            record.deployment, record.replica = place
            record.draft = window.draft and fit_name(window.draft)
            record.method = window.method and fit_name(window.method)
            # Every monitor gives a window the same id, so it is stored once.
            record.id = hashlib.blake2b(repr((place, ts)).encode(), digest_size=12).hexdigest()
        return record
