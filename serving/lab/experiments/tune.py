"""How near to 2.5x does EAGLE-3 come on each workload by itself, and where does a step go?

Two values of k run at every load, each on a server of its own, since before vLLM 0.32 one server
cannot vary k at full speed. Both sample their drafts and have the lab's CUDA graphs. On the
unpadded target a further server, with vLLM's defaults for those, shows what they are worth.
"""

from dataclasses import replace

from specwatch.serving.lab import measuring, step_profile
from specwatch.serving.lab.engine import NEWER_RUNNER, Setup, eagle3
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.measuring import as_one_workload, run_bench
from specwatch.serving.lab.traffic import WARM, RequestStream, send
from specwatch.serving.lab.workspace import by_workload
from specwatch.serving.profiles.command import SAMPLED_DRAFTS

_KS = {True: (3, 6), False: (2, 4)}
"""By whether the target is padded. A short step leaves time for fewer drafts."""
_REQUESTS = {1: 12, 8: 96, 32: 384}
_QUALITY_PROMPTS = 8


class TuneResult(Result, frozen=True, kw_only=True):
    """Each workload's benchmark is in the folder of its number, in this order."""

    workloads: list[str]
    steps: list[step_profile.Steps]


async def run(lab: Lab, target: str, padded: bool) -> TuneResult:
    arms, prompts = _arms(lab, target, padded), lab.workspace.read_prompts()
    workloads, traffic, steps = by_workload(prompts), RequestStream(prompts), []
    async with measuring.alone_with(lab, arms) as engines:
        none, shallow, deep, *defaults = engines
        for engine in engines:  # vLLM compiles some kernels when it first needs them
            await send(engine.server, traffic.requests(WARM, 32), 32)
        reports = [
            await run_bench(
                lab,
                str(n),
                [none, shallow, deep],
                each,
                _REQUESTS,
                quality_prompts=_QUALITY_PROMPTS,
            )
            for n, each in enumerate(workloads.values(), 1)
        ]
        if defaults:
            pair, mixed = [*defaults, deep], as_one_workload(prompts)
            reports.append(await run_bench(lab, "settings", pair, mixed, {32: _REQUESTS[32]}))
        for engine in (none, deep):
            for clients in _REQUESTS:
                requests = traffic.requests(WARM, 10_000)
                steps += await step_profile.profile(engine.name, engine.server, requests, clients)
    checks = measuring.check_requests(*reports)
    return TuneResult(checks=checks, workloads=list(workloads), steps=steps)


def _arms(lab: Lab, target: str, padded: bool) -> dict[str, Setup]:
    plain = replace(
        measuring.PLAIN,
        target=target,
        padded=padded,
        tapped=False,
        flags=step_profile.FLAGS,
        env=NEWER_RUNNER | step_profile.ENVIRONMENT,
    )
    arms = {"none": plain}
    for k in _KS[padded]:
        arms[f"k{k}"] = replace(plain, speculation=eagle3(lab, k, target) | SAMPLED_DRAFTS)
    if not padded:
        arms[f"k{k}-defaults"] = replace(plain, speculation=eagle3(lab, k, target), timed=False)
    return arms
