import asyncio
from math import inf

import pytest

from specwatch.cli.gate.pairs import PairedProber
from specwatch.collector.probes.api import ProbeResult
from specwatch.record import Record


class Replica:
    def __init__(self, name, log, batch=1, targets="aaaa"):
        self.name, self.log, self.batch, self.targets = name, log, batch, iter(targets)

    async def probe(self, prompt, variation):
        self.log.append(self.name)
        await asyncio.sleep(0)
        self.log.append(".")
        fields = {"batch": self.batch, "target": next(self.targets), "first_token_s": 0.1}
        return ProbeResult("measured", Record(ts=0, model=self.name, **fields))


@pytest.mark.parametrize(
    ("stable_batch", "timed", "order"),
    [(1, True, "C.S.S.C.C.S."), (9, True, "C.S.SC..SC.."), (1, False, "SC..SC..SC..")],
)
async def test_idle_replicas_take_turns_and_busy_ones_are_asked_at_once(stable_batch, timed, order):
    log = []
    prober = PairedProber(Replica("S", log, stable_batch), Replica("C", log))
    await prober.send(list("xyz"), 0, inf, timed)
    assert "".join(log) == order
    sides = {(a.model, b.model, bool(b.first_token_s)) for _, a, b in prober.pairs}
    assert sides == {("S", "C", timed)}


async def test_a_url_that_leads_to_two_versions_is_a_problem():
    prober = PairedProber(Replica("S", []), Replica("C", [], targets="aba"))
    await prober.send(list("xyz"), 0, inf, timed=True)
    assert prober.problems[0] is None and "several" in prober.problems[1]
