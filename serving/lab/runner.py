"""Run experiments side by side. One that fails costs only its own result."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import msgspec

from specwatch.errors import BadInput, CannotTell
from specwatch.serving.lab.experiments import Experiment
from specwatch.serving.lab.lab import Lab, Result, Turns
from specwatch.serving.lab.workspace import Workspace

# vLLM closes a connection that has been idle for 5 s, and a request sent just then would be lost.
_KEEP_ALIVE_S = 2


async def run_experiments(
    experiments: Mapping[str, Experiment], workspace: Workspace, out: Path, vllm: Sequence[str]
) -> dict[str, Result | None]:
    """Each writes to its own folder in `out`. One that did not finish has None for its result."""
    turns = Turns(len(experiments))

    async def run(name: str) -> Result | None:
        (out / name).mkdir(parents=True, exist_ok=True)
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S)
        with TemporaryDirectory(dir=workspace.root) as scratch, TemporaryDirectory() as sockets:
            async with aiohttp.ClientSession(connector=connector) as http:
                lab = Lab(
                    workspace=workspace,
                    results=out / name,
                    scratch=Path(scratch),
                    sockets=Path(sockets),
                    vllm=vllm,
                    http=http,
                    turns=turns,
                    log=logging.getLogger(name),
                )
                return await _attempt(experiments[name], lab)

    async with asyncio.TaskGroup() as group:
        tasks = {name: group.create_task(run(name)) for name in experiments}
    return {name: task.result() for name, task in tasks.items()}


async def _attempt(experiment: Experiment, lab: Lab) -> Result | None:
    path = lab.results / "result.json"
    path.unlink(missing_ok=True)
    result = None
    try:
        result = await experiment(lab)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    except* (BadInput, CannotTell) as group:
        lab.log.error("%s", group.exceptions[0])
    except* Exception:
        lab.log.exception("failed")
    await lab.turns.leave()
    return result
