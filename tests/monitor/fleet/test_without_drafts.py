"""Through Prometheus too, an engine without its speculation series is one without a draft."""

import pytest

from specwatch.drift.detector import Detector
from specwatch.engines.metrics import names_pattern
from specwatch.engines.series import SeriesFinder
from specwatch.monitor.fleet.prometheus import FleetReading
from specwatch.monitor.fleet.replicas import PolledReplicas
from specwatch.settings.model import Settings
from tests.collector.scrape.test_without_speculation import drafting, plain


def records_of(*readings):
    """Each reading gives the pages of the pods, in their order."""
    replicas, finder = PolledReplicas(Settings()), SeriesFinder(names_pattern(histograms=False))
    for number, pages in enumerate(readings):
        text = "".join(page.replace("{", f'{{pod="p{n}",') for n, page in enumerate(pages))
        series, ts = list(finder.find(text)), 10**9 + 30 * number
        yield from replicas.read(ts, FleetReading(series, {s.labels: ts for s in series}), (), True)


@pytest.mark.parametrize(("before", "paged"), [(drafting, [("p1",)]), (plain, [])])
def test_a_pod_that_lost_its_draft_pages_and_one_beside_a_canary_does_not(before, paged):
    earlier = [(before(n), before(n)) for n in (10, 12)]
    later = [(drafting(n), plain(n)) for n in (2, 4, 6)]
    detector = Detector("chat", Settings().drift)
    told = [f for record in records_of(*earlier, *later) for f in detector.update(record)]
    assert [f.replicas for f in told if f.verdict == "speculation_off"] == paged


def test_a_model_that_never_speculates_makes_no_records():
    assert list(records_of(*((plain(n),) for n in range(5)))) == []
