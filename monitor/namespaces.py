"""The Kubernetes namespace of each deployment's pods, and the monitor's series labelled with it.

Alerts are routed by namespace, and a monitor may run in another one than the pods that it watches.
"""

import copy
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric

from specwatch.catalogue.labels import UNKNOWN_MODEL
from specwatch.catalogue.monitor import NAMESPACES
from specwatch.ingest import Condition

_NAMESPACE = re.compile(r"[\w.-]{1,63}", re.ASCII)
_TOGETHER_S = 60
"""A namespace that has been silent for this long beside another has left the name to it."""
_MAX_NAMESPACES = 20


class Origin(NamedTuple):
    """A deployment as Prometheus's labels name it."""

    namespace: str
    deployment: str


class PodNamespaces(NamedTuple):
    """Where the pods of one deployment of the store are."""

    deployment: str
    namespaces: tuple[str, ...]
    replicas: Mapping[str, str]
    """The namespace of each replica whose collector names one."""


def is_namespace(text: str) -> bool:
    return bool(_NAMESPACE.fullmatch(text))


def namespace_in(condition: Condition | None) -> str | None:
    said = condition.namespace if condition else None
    return said if said and is_namespace(said) else None


class NamespaceTracker:
    """Those from which collectors post each name. The last stays, for findings that outlive it.

    The store cannot tell: it has one row for pods of the same name in two namespaces.
    """

    def __init__(self) -> None:
        self._heard_at: dict[str, dict[str, float]] = defaultdict(dict)
        self._lock = threading.Lock()

    def note(self, deployment: str, reports: Iterable[tuple[Condition | None, float]]) -> None:
        """Each condition comes with the time at which it was posted."""
        by_time = sorted(reports, key=itemgetter(1))
        said = {condition.namespace: at for condition, at in by_time if condition}
        for namespace, at in said.items():
            if namespace and is_namespace(namespace) and deployment != UNKNOWN_MODEL:
                with self._lock:
                    heard_at = self._heard_at[deployment]
                    heard_at[namespace] = max(at, heard_at.get(namespace, at))
                    if len(heard_at) > _MAX_NAMESPACES:
                        del heard_at[min(heard_at, key=heard_at.__getitem__)]

    def of(self, deployment: str) -> tuple[str, ...]:
        with self._lock:
            heard_at = dict(self._heard_at.get(deployment, {}))
        since = max(heard_at.values(), default=0) - _TOGETHER_S
        return tuple(sorted(namespace for namespace, at in heard_at.items() if at >= since))


class NamespaceLabeller:
    """A collector for prometheus_client: a registry's series, each in its deployment's namespace.

    A name that several namespaces share has its series in each, so that none misses a finding.
    """

    def __init__(
        self,
        registry: CollectorRegistry,
        active: Callable[[], Iterable[str]],
        locate: Callable[[str], PodNamespaces],
    ) -> None:
        self._registry = registry
        self._active = active
        self._locate = locate

    def collect(self) -> Iterator[Metric]:
        known = {name: self._locate(name) for name in self._active()}
        counts = NAMESPACES.family({(name,): len(at.namespaces) for name, at in known.items()})
        for family in (*self._registry.collect(), counts):
            samples = {}  # by their labels, since two names of the store may have one origin
            for sample in family.samples:
                for labels in self._relabelled(sample.labels, known):
                    samples[sample.name, *labels.items()] = sample._replace(labels=labels)
            located = copy.copy(family)
            located.samples = list(samples.values())
            yield located

    def _relabelled(
        self, labels: dict[str, str], known: dict[str, PodNamespaces]
    ) -> list[dict[str, str]]:
        if (name := labels.get("deployment")) is None:
            return [labels]
        if name not in known:
            known[name] = self._locate(name)
        at = known[name]
        own = at.replicas.get(labels.get("replica", ""))
        return [
            labels | {"deployment": at.deployment, "namespace": namespace}
            for namespace in ((own,) if own else at.namespaces)
        ] or [labels]
