import asyncio
import json

from specwatch.errors import CannotTell
from specwatch.serving.lab.lab import Result
from specwatch.serving.lab.runner import run_experiments
from specwatch.serving.lab.workspace import Workspace


async def run(tmp_path, **experiments):
    return await run_experiments(experiments, Workspace(tmp_path), tmp_path / "out", ["vllm"])


async def test_an_experiment_that_fails_costs_only_its_own_result(tmp_path, caplog):
    async def broken(lab):
        raise CannotTell("the engine exited")

    async def buggy(lab):
        raise KeyError("batch")

    async def sound(lab):
        await lab.turns.wait_until_alone()
        return Result(checks={"it holds": True})

    results = await run(tmp_path, broken=broken, buggy=buggy, sound=sound)

    assert results == {"broken": None, "buggy": None, "sound": Result(checks={"it holds": True})}
    assert json.loads((tmp_path / "out/sound/result.json").read_text())["checks"]["it holds"]
    assert "the engine exited" in caplog.text and "KeyError" in caplog.text


async def test_experiments_that_measure_time_run_last_and_one_at_a_time(tmp_path):
    events = []

    def experiment(timed):
        async def work(lab):
            if timed:
                await lab.turns.wait_until_alone()
            events.append(("start", timed))
            await asyncio.sleep(0.05)
            events.append(("end", timed))
            return Result(checks={})

        return work

    await run(tmp_path, a=experiment(True), b=experiment(False), c=experiment(True))

    assert events == [(step, timed) for timed in (False, True, True) for step in ("start", "end")]
