from collections import defaultdict
from types import SimpleNamespace

from specwatch.catalogue import collector
from specwatch.serving.lab.sidecar import Sidecar


async def test_shipped_probes_do_not_stand_in_for_the_last_request(tmp_path):
    names = (collector.REQUESTS.name, collector.RECORDS_SHIPPED.name, collector.SPOOL_BYTES.name)
    moments = [(99, 163, 0), (100, 163, 500), (100, 164, 0)]

    async def totals():
        return defaultdict(float, zip(names, moments.pop(0), strict=True))

    sidecar = Sidecar(SimpleNamespace(http=None, scratch=tmp_path), SimpleNamespace(name="engine"))
    sidecar.server = SimpleNamespace(totals=totals)
    await sidecar.catch_up(100)
    assert not moments
