"""`specwatch report` on an engine's traffic, and its speed-up beside that of `specwatch bench`."""

import contextlib
import json
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec

from specwatch.errors import CannotTell
from specwatch.finding import Estimate
from specwatch.serving.bench.results import Results
from specwatch.serving.lab.conversations import MAX_OUTPUT_TOKENS, Conversation
from specwatch.serving.lab.engine import MODEL, Engine
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.measuring import GPU_HOUR_DOLLARS, run_bench
from specwatch.serving.lab.sidecar import Sidecar, specwatch
from specwatch.serving.lab.workspace import HeldOutPrompt

CURVE_REQUESTS = {1: 12, 8: 64, 32: 256, 64: 384}
BENCH_REQUESTS = {1: 24, 8: 192, 32: 640}
"""By the number of clients."""
_CURVE = "curve"
_NEVER_S = "86400"


class ReportedSpeedup(msgspec.Struct, frozen=True, kw_only=True):
    clients: int
    measured: Estimate
    reported: float | None

    @property
    def error(self) -> float | None:
        return self.reported and self.reported / self.measured.value - 1


async def measure_curve(lab: Lab, plain: Engine, prompts: Sequence[Conversation]) -> None:
    """Reports that come later know from it how long a step takes without speculation."""
    await _bench(lab, _CURVE, [plain], prompts, CURVE_REQUESTS)


@contextlib.asynccontextmanager
async def watching(lab: Lab, sidecar: Sidecar) -> AsyncIterator[None]:
    """Run it with the curve. It probes only when a gate asks, so that no probe takes time."""
    curve = {"curve": str(lab.results / _CURVE / "results.json")}
    payoff = json.dumps({MODEL: curve | {"gpu_hour_dollars": GPU_HOUR_DOLLARS}})
    async with sidecar.running(payoff=payoff, probes_first_round_s=_NEVER_S):
        await sidecar.wait_for_engine()
        yield


async def report(lab: Lab, sidecar: Sidecar, name: str) -> dict[str, Any]:
    """The deployment's part of its JSON. The page and the records go into the folder `name`."""
    folder = lab.results / name
    folder.mkdir(exist_ok=True)
    await sidecar.save_records(folder / "records.jsonl.xz")
    source = ("--monitor", sidecar.server.url)
    output = await specwatch(lab, "report", *source, "--out", str(folder), "--json")
    if output.status:
        raise CannotTell(f"`specwatch report` exited with {output.status}; see {lab.commands_log}")
    found: dict[str, Any] = msgspec.json.decode(output.stdout)["deployments"][0]
    return found


async def beside_bench(
    lab: Lab, plain: Engine, speculating: Engine, prompts: Sequence[Conversation]
) -> list[ReportedSpeedup]:
    """Each load has a store of its own, and so a report of its own."""
    speedups = []
    for clients, requests in BENCH_REQUESTS.items():
        name = f"bench-{clients}"
        async with watching(lab, sidecar := Sidecar(lab, speculating, name=name)):
            results = await _bench(lab, name, [plain, speculating], prompts, {clients: requests})
            await sidecar.catch_up(requests)
            reported = (await report(lab, sidecar, f"report-{clients}"))["speedup"]
        if (measured := results.cells[1].speedup) is None:
            raise CannotTell(f"`specwatch bench` measured no speed-up; see {lab.results / name}")
        speedups.append(ReportedSpeedup(clients=clients, measured=measured, reported=reported))
        lab.log.info("%s", speedups[-1])
    return speedups


async def _bench(
    lab: Lab, name: str, engines: list[Engine], talks: Sequence[Conversation], loads: dict[int, int]
) -> Results:
    prompts = [HeldOutPrompt(turn.messages, "mixed") for each in talks for turn in each]
    return await run_bench(lab, name, engines, prompts, loads, max_tokens=MAX_OUTPUT_TOKENS)
