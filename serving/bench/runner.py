"""Run the plan: every arm gets the same requests, in rounds that take turns."""

import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import aiohttp

from specwatch import __version__
from specwatch.errors import BadInput
from specwatch.methods import NO_METHOD
from specwatch.prompts import Prompt
from specwatch.serving.bench import acceptance, statistics
from specwatch.serving.bench.arms import ArmSpec, reached
from specwatch.serving.bench.machine import name_gpus
from specwatch.serving.bench.models import check_models, require_same_models
from specwatch.serving.bench.plan import Load, Plan
from specwatch.serving.bench.requests import describe_traffic
from specwatch.serving.bench.results import Acceptance, Arm, Cell, Results
from specwatch.serving.bench.rounds import Round, run_round
from specwatch.serving.bench.server import Answer, Ask, Server

MAX_WARM_UP = 256
_SIDE_LOAD = Load(concurrency=8)
_AS_CHAT = "A server has no /v1/completions, so every arm got its prompts as chat messages."


class Progress(Protocol):
    def begin(self, what: str, requests: int) -> Callable[[], None]:
        """Return what to call for each answer."""

    def finished(self, cell: Cell) -> None: ...


def empty_results(plan: Plan, gpu_hour_dollars: float | None, note: str | None) -> Results:
    return Results(
        specwatch_version=__version__,
        started_at=time.time(),
        prompts=len(plan.prompts),
        max_tokens=plan.max_tokens,
        temperature=plan.temperature,
        ignore_eos=plan.ignore_eos,
        seed=plan.seed,
        gpu_hour_dollars=gpu_hour_dollars,
        goal=plan.goal,
        traffic=describe_traffic(plan),
        note=note,
    )


class Benchmark:
    """Fills `results` as it goes, so that an interruption loses only the cells in progress."""

    def __init__(self, plan: Plan, results: Results, progress: Progress) -> None:
        self._plan = plan
        self._results = results
        self._progress = progress
        self._prompts = plan.prompts
        self._rounds: dict[tuple[str, Load], list[Round]] = {}
        self._reference: list[Answer] = []

    async def run(self, arms: Sequence[ArmSpec], logs: Path) -> None:
        """Engines that we start each fill the GPU, so they cannot take turns."""
        interleaved = self._results.interleaved = all(isinstance(a.source, str) for a in arms)
        # vLLM closes a connection after 5 s of idleness, and a request must not race with that.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        async with aiohttp.ClientSession(connector=connector) as session:
            for group in [arms] if interleaved else [[arm] for arm in arms]:
                async with contextlib.AsyncExitStack() as stack:
                    servers = []
                    for arm in group:
                        self._progress.begin(f"{arm.name}: connecting", 0)
                        url = await stack.enter_async_context(reached(arm, session, logs))
                        servers.append(await self._introduce(arm, url, session))
                    await self._measure(servers)
        self._results.complete = True

    async def _introduce(self, spec: ArmSpec, url: str, session: aiohttp.ClientSession) -> Server:
        arm = Arm(name=spec.name, source=spec.label, model=self._plan.model or "")
        server = Server(arm, url, self._plan, session)
        described = await server.introduce()
        profile = None if isinstance(spec.source, str) else spec.source
        arm.gpu = spec.gpu or name_gpus(url, profile.gpus if profile else None)
        arm.method = (profile and profile.method) or described.method or spec.method
        arm.k = (profile.largest_k or None) if profile else described.k
        self._results.arms.append(arm)
        await check_models(server, self._plan)
        require_same_models(self._results.arms)
        return server

    async def _measure(self, servers: list[Server]) -> None:
        start = 0
        for load in self._plan.loads:
            for server in servers:
                await self._warm_up(server, load)
            for number, size in enumerate(self._plan.round_sizes(load)):
                prompts = self._take(start, size)
                turn = number % len(servers)  # no arm is always first
                for server in servers[turn:] + servers[:turn]:
                    what = f"round {number + 1} at {load.concurrency or f'{load.rate:g}/s'}"
                    one = await self._send(server, prompts, load, what, seed=start)
                    self._rounds.setdefault((server.arm.name, load), []).append(one)
                start += size
            for server in servers:
                await self._learn_speculation(server, load)
                self._finish_cell(server.arm.name, load)
        for server in servers:
            await self._break_down_acceptance(server)
            await self._match_quality(server)

    async def _learn_speculation(self, server: Server, load: Load) -> None:
        """Some engines show their k, or that they have no draft, only once they have generated."""
        arm, rounds = server.arm, self._rounds[server.arm.name, load]
        samples, answers = await server.counters(), [a for one in rounds for a in one.answers]
        depths = [sample.k for sample in samples] + [answer.stats.k for answer in answers]
        arm.k = max(filter(None, (arm.k, *depths)), default=None)
        arm.method = arm.method or next((s.method for s in samples if s.method), None)
        if acceptance.from_responses(answers) or acceptance.from_counters(rounds):
            arm.method = None if arm.method == NO_METHOD else arm.method
        elif not arm.k and {sample.speculation for sample in samples} == {False}:
            arm.method = NO_METHOD

    async def _warm_up(self, server: Server, load: Load) -> None:
        """With the last prompts, which the rounds reach last."""
        count = min(MAX_WARM_UP, max(2, load.clients))
        one = await self._send(server, self._take(-count, count), Load(load.clients), "warming up")
        if not self._rounds and any(answer.lacks_completions for answer in one.answers):
            self._prompts = [prompt.as_chat() for prompt in self._prompts]
            self._results.note = " ".join(filter(None, (self._results.note, _AS_CHAT)))
            await self._warm_up(server, load)
        elif all(answer.error for answer in one.answers) and not self._results.cells:
            # A few failures may be chance, and a failing arm is a result worth having.
            one = await self._send(server, self._take(0, 8), Load(1), "warming up")
            if all(answer.error for answer in one.answers):
                hint = "" if server.arm.model else "; it names no model, so try --model"
                cause = one.answers[0].error
                raise BadInput(f"arm {server.arm.name} fails every request: {cause}{hint}")

    def _finish_cell(self, arm: str, load: Load) -> None:
        rounds, first, seed = self._rounds[arm, load], self._results.arms[0].name, self._plan.seed
        baseline = None if arm == first else self._rounds[first, load]
        cell = statistics.summarise(arm, load, rounds)
        cell.by_workload = statistics.split_by_workload(baseline, rounds, seed)
        if baseline:
            cell.speedup, cell.e2e_p99_ratio = statistics.compare(baseline, rounds, load, seed)
        self._results.cells.append(cell)
        self._progress.finished(cell)

    async def _break_down_acceptance(self, server: Server) -> None:
        """Counters know no workloads, so there each workload is run once more, alone."""
        arm = server.arm
        rounds = [one for load in self._plan.loads for one in self._rounds[arm.name, load]]
        answers = [answer for one in rounds for answer in one.answers]
        workloads = statistics.workloads_in(rounds)
        if acceptance.from_responses(answers):
            arm.acceptance_from = "responses"
        elif acceptance.from_counters(rounds):
            arm.acceptance_from = "counters"
        else:
            return
        for workload in workloads:
            if arm.acceptance_from == "responses":
                found = acceptance.from_responses(a for a in answers if a.workload == workload)
            elif len(workloads) == 1:
                found = acceptance.from_counters(rounds)
            else:
                found = await self._count_alone(server, workload)
            if found:
                arm.acceptance_by_workload[workload] = found

    async def _count_alone(self, server: Server, workload: str) -> Acceptance | None:
        prompts = [p for p in self._prompts if p.workload == workload]
        if not (prompts := prompts[: self._plan.workload_prompts]):
            return None
        load = Load(max(_SIDE_LOAD.clients, *(load.clients for load in self._plan.loads)))
        return acceptance.from_counters([await self._send(server, prompts, load, workload)])

    async def _match_quality(self, server: Server) -> None:
        """The baseline answers twice, in other batches, which shows how much rounding explains."""
        prompts = self._prompts[: self._plan.quality_prompts]
        if not prompts:
            return
        if not self._reference:
            first = await self._send(server, prompts, Load(2), "greedy reference", greedy=True)
            self._reference = first.answers
        again = await self._send(server, prompts, _SIDE_LOAD, "greedy outputs", greedy=True)
        server.arm.agreement = statistics.agreement(self._reference, again.answers)

    def _take(self, start: int, count: int) -> list[Prompt]:
        return [self._prompts[n % len(self._prompts)] for n in range(start, start + count)]

    async def _send(
        self,
        server: Server,
        prompts: list[Prompt],
        load: Load,
        what: str,
        *,
        seed: int = 0,
        greedy: bool = False,
    ) -> Round:
        """A round starts on a cold prefix cache, and so does each further pass over the prompts."""
        salt, known = secrets.token_hex(8), len(self._prompts)
        asks = [Ask(prompt, f"{salt}-{n // known}", greedy) for n, prompt in enumerate(prompts)]
        on_answer = self._progress.begin(f"{server.arm.name}: {what}", len(asks))
        return await run_round(server, asks, load, self._plan.seed + seed, on_answer)
