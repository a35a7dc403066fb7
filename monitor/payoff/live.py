"""Keep the payoff of every deployment current, and export it."""

import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from prometheus_client import Metric

from specwatch.catalogue import payoff as catalogue
from specwatch.monitor.payoff.advice import pass_rates
from specwatch.monitor.payoff.curve import (
    MIN_REQUESTS,
    StepCurve,
    curve_of_benchmark,
    curve_of_requests,
)
from specwatch.monitor.payoff.estimate import Payoff, estimate
from specwatch.monitor.state_cache import DeploymentState
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.periods import PeriodRange, read_positions
from specwatch.monitor.store.rollups import MINUTE
from specwatch.monitor.store.service import read_service
from specwatch.monitor.store.timing import NO_SPECULATION, Timings
from specwatch.settings.payoff import PayoffSettings

WINDOW_S = 900
REFRESH_EVERY_S = 5.0
_STALE_S = 60.0
_NO_CURVE = StepCurve([])


class LivePayoff:
    """A collector for prometheus_client. Without a curve there is no speed-up, only cost."""

    def __init__(self, settings: Mapping[str, PayoffSettings]) -> None:
        self._settings = settings
        self._curves = {
            deployment: curve_of_benchmark(Path(one.curve).expanduser())
            for deployment, one in settings.items()
            if one.curve
        }
        self._estimates: dict[tuple[str, ...], Payoff] = {}
        self._refreshed_at = time.monotonic()

    @property
    def estimates(self) -> Mapping[tuple[str, ...], Payoff]:
        """By deployment, method and batch bucket. They end while the store cannot be read."""
        return self._estimates if time.monotonic() - self._refreshed_at < _STALE_S else {}

    def refresh(self, store: Store, states: Iterable[DeploymentState]) -> None:
        since = time.time() - WINDOW_S
        window = PeriodRange.around(since, since + WINDOW_S, MINUTE)
        active = [state for state in states if (state.received_at or 0) > since]
        with store.reading() as db:
            timings = {s.name: read_service(db, s.id, MINUTE, since).timings for s in active}
            rates = {s.name: pass_rates(read_positions(db, s.id, window)) for s in active}
        self._estimates = dict(self._estimate(timings, rates))
        self._refreshed_at = time.monotonic()

    def collect(self) -> Iterator[Metric]:
        estimates = self.estimates
        for gauge, name in (
            (catalogue.SPEEDUP, "speedup"),
            (catalogue.BREAK_EVEN_LENGTH, "break_even_length"),
            (catalogue.ADVISED_K, "advised_k"),
            (catalogue.COST, "dollars_per_million_tokens"),
            (catalogue.PAYOFF_REQUESTS, "requests"),
        ):
            yield gauge.family({key: getattr(payoff, name) for key, payoff in estimates.items()})

    def _estimate(
        self, timings: Mapping[str, Timings], rates: Mapping[str, list[float]]
    ) -> Iterator[tuple[tuple[str, ...], Payoff]]:
        for deployment, by_method in timings.items():
            settings = self._settings.get(deployment, PayoffSettings())
            curve = self._curves.get(deployment) or curve_of_requests(
                timings.get(settings.baseline or deployment, {}),
                is_baseline=bool(settings.baseline),
            )
            price, shape = settings.gpu_hour_dollars, rates[deployment]
            for method, by_batch in by_method.items():
                against = _NO_CURVE if method == NO_SPECULATION else curve
                for batch, timing in by_batch.items():
                    if timing.requests >= MIN_REQUESTS:
                        payoff = estimate(timing, against, price, shape, method)
                        yield (deployment, method, batch), payoff
