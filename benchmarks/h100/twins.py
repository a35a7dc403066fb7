"""Does being watched cost an engine tokens a second? Four servers with Specwatch, four without.

    python -m benchmarks.h100.twins MODELS OUT SECONDS

Two equal servers can differ by more than the tap costs, so here a server is the unit of the
interval. They take turns in a random order, with the same few requests. To start quickly they have
random weights and no `torch.compile`, so MODELS needs only the lab's prompts and configurations.
"""

import asyncio
import json
import logging
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import msgspec
import numpy as np
from scipy.stats import ttest_ind

from specwatch.catalogue.collector import REQUESTS
from specwatch.finding import Estimate
from specwatch.serving.lab.engine import NEWER_RUNNER, Setup, eagle3
from specwatch.serving.lab.fleet import together
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.measuring import alone_with
from specwatch.serving.lab.runner import run_experiments
from specwatch.serving.lab.sidecar import Sidecar
from specwatch.serving.lab.traffic import WARM, RequestStream, send
from specwatch.serving.lab.workspace import MOE, Workspace

SERVERS = 4
CLIENTS = (1, 8)
STEPS = 54
"""As many as the trained head needs for 128 tokens. With random weights a step gives one token."""
_WARM_UP_ROUNDS = 2
_GRAPHS = {
    "mode": 0,
    "cudagraph_mode": "FULL_DECODE_ONLY",
    "cudagraph_capture_sizes": [4, 8, 16, 32],
}

Turns = dict[str, list[float]]
"""How long each server took in each round."""


class Twins(Result, frozen=True, kw_only=True):
    turns_ms: dict[int, Turns]
    """By the number of clients."""


def with_over_without(turns_ms: Turns, average: Callable[[list[float]], float]) -> Estimate:
    """The ratio of their speeds, with Student's 95% interval over the servers."""
    watched, alone = (
        np.log([average(turns) for name, turns in turns_ms.items() if name.startswith(arm)])
        for arm in ("with-", "without-")
    )
    low, high = ttest_ind(alone, watched).confidence_interval()
    return Estimate(*np.exp([alone.mean() - watched.mean(), low, high]).tolist())


def describe(twins: Twins) -> Iterator[str]:
    for clients, turns_ms in twins.turns_ms.items():
        for average in (mean, median):
            value, low, high = msgspec.structs.astuple(with_over_without(turns_ms, average))
            yield f"{clients} at once, {average.__name__} turn: {value:.3f} ({low:.3f}–{high:.3f})"


async def run(lab: Lab, until: float) -> Twins:
    setup = Setup(
        target=MOE,
        speculation=eagle3(lab, head=MOE),
        max_batch=max(CLIENTS),
        cache_bytes=2**30,
        flags=("--load-format", "dummy", "--compilation-config", json.dumps(_GRAPHS)),
        env=NEWER_RUNNER,
    )
    arms: dict[str, Setup] = {}
    for number in range(SERVERS):
        arms |= {f"with-{number}": setup, f"without-{number}": replace(setup, tapped=False)}
    traffic, rng = RequestStream(lab.workspace.read_prompts()), random.Random(0)
    turns_ms: dict[int, Turns] = {n: {arm: [] for arm in arms} for n in CLIENTS}
    async with alone_with(lab, arms) as engines:
        sidecars = [Sidecar(lab, engine) for engine in engines if arms[engine.name].tapped]
        async with together(sidecar.running(probes_enabled="false") for sidecar in sidecars):
            for sidecar in sidecars:
                await sidecar.wait_for_engine()
            rounds = -_WARM_UP_ROUNDS
            while time.monotonic() < until:
                for clients in CLIENTS:
                    drawn = traffic.requests(WARM, clients)
                    requests = [msgspec.structs.replace(each, max_tokens=STEPS) for each in drawn]
                    for engine in rng.sample(engines, len(engines)):
                        began = time.perf_counter()
                        await send(engine.server, requests, clients)
                        if rounds >= 0:
                            took_ms = round(1e3 * (time.perf_counter() - began), 1)
                            turns_ms[clients][engine.name].append(took_ms)
                rounds += 1
            stored = [(await each.server.totals())[REQUESTS.name] for each in sidecars]
    lab.log.info("%d rounds; the collectors saw %s requests", rounds, stored)
    return Twins(checks={"each collector saw requests": all(stored)}, turns_ms=turns_ms)


def main(models: Path, out: Path, seconds: float) -> None:
    logging.basicConfig(level="INFO", format="%(asctime)s %(message)s", datefmt="%X")
    chosen = {"twins": partial(run, until=time.monotonic() + seconds)}
    vllm = [sys.executable, "-m", "vllm.entrypoints.cli.main"]
    result = asyncio.run(run_experiments(chosen, Workspace(models), out, vllm))["twins"]
    if not isinstance(result, Twins):
        sys.exit(f"it did not finish; its logs are in {out}")
    if not all(result.checks.values()):
        sys.exit(f"a collector saw no request, so this compares nothing; its logs are in {out}")
    print(*describe(result), sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), float(sys.argv[3]))
