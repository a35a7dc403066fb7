"""The replicas that Prometheus shows, from one reading to the next."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from prometheus_client import Metric

from specwatch.catalogue import collector as catalogue
from specwatch.catalogue.fleet import PROMETHEUS_STALE_REPLICAS
from specwatch.engines.export import Place, WindowMetrics
from specwatch.engines.metrics import TARGET_LABELS, read_series
from specwatch.engines.replica import ScrapedReplica, why_unwatched
from specwatch.engines.sample import EngineSample
from specwatch.engines.series import Labels, Series
from specwatch.engines.windows import increase, record_of
from specwatch.ingest import Condition
from specwatch.methods import NO_METHOD
from specwatch.monitor.fleet.names import DeploymentNames
from specwatch.monitor.fleet.prometheus import FleetReading
from specwatch.monitor.namespaces import Origin
from specwatch.monitor.store.collectors import FORGET_AFTER_S, without_rank
from specwatch.record import Record, fit_name
from specwatch.settings.model import Settings

SOURCE = "prometheus"
_REMEMBER_S = 900
"""A replica that is back sooner loses none of its counts."""
_OLD_AFTER_WINDOWS, _OLD_AFTER_AT_MOST_S = 4, 150
"""Over two minutes, the longest scrape interval in common use, and under Prometheus's five."""


class PolledReplicas:
    """Turns readings into records. It is also a prometheus_client collector."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.names = DeploymentNames()
        label = settings.scrape.replica_label
        self._target_labels: tuple[str, ...] = (label, *TARGET_LABELS) if label else TARGET_LABELS
        self._limit = settings.store.max_replicas
        self._known: dict[Place, ScrapedReplica] = {}
        self._present: dict[Place, ScrapedReplica] = {}
        self._stale: dict[Place, float] = {}
        """When each was last sampled. A pod that has gone is not here: Prometheus marks its end."""
        self._newcomers: dict[Place, float] = {}
        """When each was first sampled, unless it has replaced a stale one."""
        self._queued_since: dict[Place, float] = {}
        self._held_since: dict[Place, float] = {}
        """Of those with deferred requests and none running."""
        self._old_after_s = min(_OLD_AFTER_WINDOWS * settings.scrape.window_s, _OLD_AFTER_AT_MOST_S)
        self._drafting: set[str | None] = set()
        """The deployments that were seen to draft."""
        self._metrics = WindowMetrics()
        self._sighted_at: float | None = None
        self.complaints: dict[str, str] = {}
        """Why the acceptance of some replica cannot be seen, by deployment."""

    def read(
        self, ts: int, reading: FleetReading, with_collector: Container[str], live: bool
    ) -> list[Record]:
        """Take one reading. Only a `live` one is exported: history would be a burst of traffic."""
        present, records, busy = {}, [], set()
        fresh, old = self._by_age(ts, reading)
        repeated = {place: at for place, _, at in self._timed(old, reading)}
        stale = self._stale | repeated
        for place, sample, sampled_at in self._timed(fresh, reading):
            if place in present or _is_among(place, with_collector):
                continue
            if not self._has_room_for(place):
                continue
            if place not in stale and place not in self._known:
                self._newcomers[place] = sampled_at
            stale.pop(place, None)
            window = self._advance(place, sample, sampled_at)
            present[place] = self._known[place]
            if window and window.output_tokens:
                busy.add(place)
            if live:
                self._metrics.add(place, window or increase(sample, sample))
            if window and (record := self._record(place, window, ts)):
                records.append(record)
        for place in self._present.keys() - present.keys():
            self._metrics.remove(place)
        self._known = {p: r for p, r in self._known.items() if r.seen_at > ts - _REMEMBER_S}
        self._queued_since = {
            place: self._queued_since.get(place, replica.seen_at)
            for place, replica in present.items()
            if replica.sample.waiting
        }
        self._held_since = {
            place: self._held_since.get(place, replica.seen_at)
            for place, replica in present.items()
            if replica.sample.deferred and not replica.sample.running and place not in busy
        }
        self._present = present
        self._newcomers = {p: at for p, at in self._newcomers.items() if p in self._known}
        missed = [
            place
            for place, at in stale.items()
            if place in repeated or (at > ts - FORGET_AFTER_S and not self._replace(place, at))
        ]
        self._stale = {
            p: stale[p] for p in missed[: self._limit] if not _is_among(p, with_collector)
        }
        if live and self._sighted_at is None:
            self._sighted_at = ts
        return self._of_drafting_deployments(records)

    def _of_drafting_deployments(self, records: list[Record]) -> list[Record]:
        """A model that never speculates does not become a deployment.

        Replicas without a draft come first, so that a canary's first drafts find them there.
        """
        self._drafting &= {name for name, _ in self._known}
        self._drafting |= {r.deployment for r in records if r.totals and r.totals.drafted}
        plain = [r for r in records if r.method == NO_METHOD and r.deployment in self._drafting]
        return plain + [record for record in records if record.method != NO_METHOD]

    def names_in(self, deployment: str) -> list[str]:
        return [replica for name, replica in self._present | self._stale if name == deployment]

    def stale_in(self, deployment: str) -> list[str]:
        return sorted(replica for name, replica in self._stale if name == deployment)

    def conditions_in(self, deployment: str, now: float) -> dict[str, Condition]:
        return {
            place[1]: Condition(
                source=SOURCE,
                engine_up=True,
                age_s=max(0.0, now - replica.seen_at),
                stalled_s=self._stalled_s(replica),
                waiting=replica.sample.waiting,
                deferred=replica.sample.deferred,
                held_s=replica.seen_at - self._held_since.get(place, replica.seen_at),
                role=None if replica.role == "both" else replica.role,
                queued_s=replica.seen_at - self._queued_since.get(place, replica.seen_at),
            )
            for place, replica in self._in_sight().items()
            if place[0] == deployment
        }

    def why_stale(self, deployment: str | None = None) -> str | None:
        """None unless a whole deployment, this one or any, has only old samples."""
        lost = {name for name, _ in self._stale} - {name for name, _ in self._present}
        names = sorted(name for name in lost if deployment in (None, name))
        if not names:
            return None
        which = repr(names[0]) + (f" and {len(names) - 1} more" if names[1:] else "")
        return (
            f"no sample of {which} from the last {self._old_after_s} s; "
            "see whether its remote write or its scrapes have stalled"
        )

    def lose_sight(self) -> None:
        """What cannot be read is unknown, and Prometheus's own downtime is no engine's stall."""
        self._sighted_at = None

    def collect(self) -> Iterator[Metric]:
        yield from self._metrics.collect()
        names = {name for name, _ in self._present | self._stale}
        yield PROMETHEUS_STALE_REPLICAS.family({(n,): len(self.stale_in(n)) for n in names})
        present = self._in_sight()
        samples = {place: replica.sample for place, replica in present.items()}
        yield catalogue.REQUESTS_RUNNING.family({p: s.running for p, s in samples.items()})
        yield catalogue.REQUESTS_WAITING.family({p: s.waiting for p, s in samples.items()})
        yield catalogue.REQUESTS_DEFERRED.family({p: s.deferred for p, s in samples.items()})
        yield catalogue.KV_CACHE_USED.family({p: s.kv_cache_used for p, s in samples.items()})
        yield catalogue.ENGINE_STALLED.family({p: self._stalled_s(r) for p, r in present.items()})
        yield catalogue.IDENTITY.family(
            {
                (*place, s.model or "", "", s.draft or "", s.method or "", "", SOURCE): 1
                for place, s in samples.items()
            }
        )

    def why_blind(self, ts: int, reading: FleetReading) -> str | None:
        """None if some engine in this reading speculates, in a way that can be counted."""
        samples = [sample for _, sample in self._samples(self._by_age(ts, reading)[0])]
        if not any(sample.speculation for sample in samples) and (stale := self.why_stale()):
            return stale
        if not samples:
            selector = self._settings.scrape.selector
            return "no series of a known engine" + (f" that match {selector}" if selector else "")
        speculating = [each for each in samples if each.speculation and each.role != "prefill"]
        if not speculating:
            return "engines, but none that speculates"
        if not (self._settings.scrape.k or any(s.totals or s.k for s in speculating)):
            return "engines that do not say how many tokens they draft a step; set scrape.k"
        return None

    def _in_sight(self) -> dict[Place, ScrapedReplica]:
        return self._present if self._sighted_at is not None else {}

    def _stalled_s(self, replica: ScrapedReplica) -> float | None:
        watched_s = max(0, replica.seen_at - (self._sighted_at or math.inf))
        return None if replica.stalled_s is None else min(replica.stalled_s, watched_s)

    def _by_age(self, ts: int, reading: FleetReading) -> tuple[list[Series], list[Series]]:
        """The fresh series and the old. Of two scrapes of a server, either may be the fresh one."""
        fresh: list[Series] = []
        old: list[Series] = []
        for series in reading.series:
            is_fresh = reading.sampled_at.get(series.labels, 0) >= ts - self._old_after_s
            (fresh if is_fresh else old).append(series)
        return fresh, old

    def _timed(
        self, found: list[Series], reading: FleetReading
    ) -> Iterator[tuple[Place, EngineSample, float]]:
        """With the time of its server's oldest series: a sample that is repeated takes no time."""
        oldest: dict[str | None, float] = defaultdict(lambda: math.inf)
        for labels in {series.labels for series in found}:
            server = self._server(labels)
            oldest[server] = min(oldest[server], reading.sampled_at.get(labels, 0))
        for place, sample in self._samples(found):
            yield place, sample, oldest[sample.target]

    def _server(self, labels: Labels) -> str | None:
        """As `Sample.target` names it."""
        name = next(filter(None, map(labels.get, self._target_labels)), None)
        return name and "/".join(filter(None, [labels.get("namespace"), name]))

    def _samples(self, found: Iterable[Series]) -> Iterator[tuple[Place, EngineSample]]:
        by_origin = defaultdict(list)
        label = self._settings.scrape.deployment_label
        for series in found:
            # llama.cpp names no model.
            name = self._settings.deployment or series.labels.get(label) or series.labels.get("job")
            by_origin[series.labels.get("namespace", ""), name or "unknown"].append(series)
        origins = {key: Origin(key[0], fit_name(key[1])) for key in by_origin}
        names = self.names.of(set(origins.values()))
        for key, origin in origins.items():
            for sample in read_series(by_origin[key], self._target_labels):
                rank = "" if sample.rank is None else f"/dp{sample.rank}"
                yield (names[origin], fit_name(f"{sample.target or 'unknown'}{rank}")), sample

    def _replace(self, stale: Place, sampled_at: float) -> bool:
        """A pod that ends while no samples come leaves no mark, but the next takes its place."""
        for place, since in self._newcomers.items():
            if place[0] == stale[0] and since > sampled_at:
                del self._newcomers[place]
                return True
        return False

    def _has_room_for(self, place: Place) -> bool:
        if place in self._known or len(self._known) < self._limit:
            return True
        self.complaints[place[0]] = f"over {self._limit} replicas; raise store.max_replicas"
        return False

    def _advance(self, place: Place, sample: EngineSample, at: float) -> EngineSample | None:
        if place not in self._known:
            self._known[place] = ScrapedReplica(sample, at, self._settings.scrape.k)
            return None
        return self._known[place].advance(sample, at)

    def _record(self, place: Place, window: EngineSample, ts: int) -> Record | None:
        if cause := why_unwatched(window):
            self.complaints[place[0]] = cause
            if window.method != NO_METHOD:
                return None
        if record := record_of(window, ts, window.model or place[0]):
            record.deployment, record.replica = place
            record.draft = window.draft and fit_name(window.draft)
            record.method = window.method and fit_name(window.method)
            # Every monitor gives a window the same id, so it is stored once.
            record.id = hashlib.blake2b(repr((place, ts)).encode(), digest_size=12).hexdigest()
        return record


def _is_among(place: Place, pods: Container[str]) -> bool:
    """Each is `NAMESPACE/POD`, or only `POD` where its namespace is not known."""
    pod = without_rank(place[1])
    return pod in pods or pod.rpartition("/")[2] in pods
