"""The name under which the store keeps each namespace's deployment.

A name that only one namespace serves stays as it is, and so keeps its stored baseline. In any other
namespace it is `NAME@NAMESPACE`. The names of the stored replicas say whose a stored name is.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import sqlalchemy as sa

from specwatch.monitor.namespaces import Origin, is_namespace
from specwatch.monitor.store.collectors import without_rank
from specwatch.monitor.store.rollups import DAY
from specwatch.monitor.store.schema import acceptance, deployments
from specwatch.record import MAX_NAME_CHARS, fit_name

log = logging.getLogger(__name__)
_OWNER_SHARE = 0.99
"""Of a stored name's draft tokens. A brief trial elsewhere does not cost it its baseline."""


def read_drafted(db: sa.Connection) -> dict[str, Counter[str]]:
    """The draft tokens of each stored deployment, by the namespace that its replicas name."""
    query = (
        sa.select(deployments.c.name, acceptance.c.name, sa.func.sum(acceptance.c.drafted))
        .join_from(deployments, acceptance, acceptance.c.deployment_id == deployments.c.id)
        .where(acceptance.c.width_s == DAY, acceptance.c.facet == "replica")
        .group_by(deployments.c.name, acceptance.c.name)
    )
    drafted: dict[str, Counter[str]] = defaultdict(Counter)
    for name, replica, tokens in db.execute(query):
        namespace, slash, _ = without_rank(replica).partition("/")
        if slash and tokens and is_namespace(namespace):
            drafted[name][namespace] += int(tokens)
    return drafted


class DeploymentNames:
    def __init__(self) -> None:
        self.origins: dict[str, Origin] = {}
        self._names: dict[Origin, str] = {}
        self._taken: set[str] = set()
        """Plain names that no further namespace may have."""

    def resume(self, drafted: Mapping[str, Counter[str]]) -> None:
        """In reverse, so that a namespace stays with `NAME@NAMESPACE` once it has gone there."""
        for name, by_namespace in sorted(drafted.items(), reverse=True):
            ((namespace, tokens),) = by_namespace.most_common(1)
            origin = Origin(namespace, name.removesuffix(f"@{namespace}"))
            if tokens >= _OWNER_SHARE * by_namespace.total() and origin not in self._names:
                self._give(origin, name)
            self._taken.add(origin.deployment)

    def reserve(self, name: str, namespaces: Collection[str]) -> None:
        """Collectors post this name, so only pods in their namespace may join them."""
        if len(namespaces) == 1 and name not in self._taken and name not in self.origins:
            self._give(Origin(min(namespaces), name), name)

    def of(self, origins: Collection[Origin]) -> dict[Origin, str]:
        """Those of one reading. Of several that come together, none has the plain name."""
        new = [origin for origin in origins if origin.namespace and origin not in self._names]
        claims = Counter(origin.deployment for origin in new)
        for origin in new:
            name = origin.deployment
            if claims[name] > 1 or name in self._taken:
                suffix = f"@{origin.namespace}"
                name = fit_name(name[: MAX_NAME_CHARS - len(suffix)] + suffix)
                log.info(
                    "%r is served in several namespaces; %r has its own baseline",
                    origin.deployment,
                    name,
                )
            self._give(origin, name)
        return {origin: self._names.get(origin, origin.deployment) for origin in origins}

    def _give(self, origin: Origin, name: str) -> None:
        self._names[origin], self.origins[name] = name, origin
        self._taken.add(origin.deployment)
