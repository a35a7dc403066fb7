"""What all connections of the relay's process share."""

from collections.abc import Callable

from specwatch.collector.relay.messages import ProxyConfig, Trace
from specwatch.collector.relay.proxy.acceptor import Acceptor
from specwatch.collector.relay.proxy.batch_estimate import BatchEstimate
from specwatch.collector.relay.proxy.collector_link import CollectorLink
from specwatch.collector.relay.proxy.http_messages import Headers
from specwatch.collector.relay.proxy.memory_budget import BUDGET_BYTES, MemoryBudget
from specwatch.collector.relay.proxy.upstream import Upstream


class ProxyState:
    def __init__(self, link: CollectorLink, acceptor: Acceptor) -> None:
        self.link, self.acceptor = link, acceptor
        self.batch, self.budget = BatchEstimate(), MemoryBudget()
        self.draining = False
        self.config: ProxyConfig
        self.upstreams: dict[str, Upstream] = {}
        self.engine: Upstream
        self.standby: Upstream | None = None
        """If it is set, the next generation request goes there."""
        self.propagate_trace: Callable[[Headers], Trace] | None = None

    def configure(self, config: ProxyConfig) -> None:
        for url in (config.upstream, config.standby):
            if url and url not in self.upstreams:
                self.upstreams[url] = Upstream(url, config.limits.ca_file)
        if config.tracing:
            from specwatch.collector.relay.proxy.tracing import propagate_trace

            self.propagate_trace = propagate_trace
        self.config, self.engine = config, self.upstreams[config.upstream]
        self.standby = self.upstreams.get(config.standby or "")
        self.budget.limit_bytes = max(BUDGET_BYTES, 2 * config.max_read_bytes)

    def spare_a_descriptor(self) -> None:
        """Before a new connection to an engine. Idle ones may use only the free places' share."""
        room = self.acceptor.capacity - self.acceptor.taken
        for upstream in self.upstreams.values():
            room -= upstream.close_idle(room)
