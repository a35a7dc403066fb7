"""Does `specwatch gate` stop a skewed canary, and let an equal one through?"""

import time
from typing import Any

import msgspec

from specwatch.serving.lab.engine import Setup, eagle3
from specwatch.serving.lab.fleet import fleet
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.sidecar import Sidecar, specwatch
from specwatch.serving.lab.workspace import DENSE, SKEWED

_CANARIES = {SKEWED: 1, DENSE: 0}
"""The target of each canary, and the exit status that it deserves."""


class Gated(msgspec.Struct, frozen=True, kw_only=True):
    canary: str
    status: int
    seconds: float
    report: Any


class GateResult(Result, frozen=True, kw_only=True):
    gates: list[Gated]


async def run(lab: Lab) -> GateResult:
    targets = {"stable": DENSE} | {f"canary-{target}": target for target in _CANARIES}
    setups = {
        name: Setup(target=target, speculation=eagle3(lab), max_batch=32)
        for name, target in targets.items()
    }
    async with fleet(lab, setups) as replicas:
        stable = replicas["stable"].sidecar
        gates = [
            await gate_canary(lab, target, stable, replicas[f"canary-{target}"].sidecar)
            for target in _CANARIES
        ]
    checks = {
        f"{gate.canary} beside v1 exits with {_CANARIES[gate.canary]}": (
            gate.status == _CANARIES[gate.canary]
        )
        for gate in gates
    }
    return GateResult(checks=checks, gates=gates)


async def gate_canary(lab: Lab, name: str, stable: Sidecar, canary: Sidecar) -> Gated:
    began = time.monotonic()
    urls = ("--stable", stable.server.url, "--canary", canary.server.url)
    output = await specwatch(lab, "gate", *urls, "--json")
    return Gated(
        canary=name,
        status=output.status,
        seconds=round(time.monotonic() - began, 1),
        report=msgspec.json.decode(output.stdout or b"null"),
    )
