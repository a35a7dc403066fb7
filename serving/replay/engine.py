"""The scheduler: a queue, continuous batches, and steps whose duration is known."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.metrics import EngineMetrics
from specwatch.serving.replay.recording import GenerationRequest, Recording, Script

VERSION = "0.35.0+replay"
MAX_MODEL_LEN = 32_768
_MAX_CATCH_UP_S = 0.05
_CACHE_TOKENS_A_SLOT = 512
_BLOCK_TOKENS, _CACHED_BLOCKS = 16, 4096


@dataclass(slots=True, eq=False)
class Generation:
    """One request in the engine. Times are `time.monotonic()`."""

    request: GenerationRequest
    script: Script
    streamed: bool
    fails: bool
    arrived_at: float
    scheduled_at: float | None = None
    first_token_at: float | None = None
    finished_at: float | None = None
    finish_reason: str | None = None
    output_tokens: int = 0
    accepted: list[int] = field(default_factory=list)
    decode_batches: list[int] = field(default_factory=list)
    progress: asyncio.Event = field(default_factory=asyncio.Event)
    """Set at the end, and for a stream after each step."""

    @property
    def mean_batch(self) -> int | None:
        batches = self.decode_batches
        return round(sum(batches) / len(batches)) if batches else None

    def since_arrival_s(self, moment: float | None) -> float | None:
        return None if moment is None else moment - self.arrived_at


class ReplayEngine:
    def __init__(self, model: str, controls: Controls, seed: int | None = None) -> None:
        self.model = model
        self.metrics = EngineMetrics(model)
        self.controls = self.reported = Controls()
        """`reported` has the target and draft that the engine admits to."""
        self.waiting: dict[Generation, None] = {}
        self.running: dict[Generation, None] = {}
        self.progressed_at = time.monotonic()
        self.on_step: Callable[[int, float], None] = lambda batch, duration_s: None
        self.on_finish: list[Callable[[Generation], None]] = []
        self._rng = random.Random(seed)
        self._recording = Recording(self._rng)
        self._wake = asyncio.Event()
        self._prefixes: dict[int, None] = {}
        self.metrics.kv_cache_used.set_function(self._kv_cache_used)
        self.metrics.running.set_function(self.running.__len__)
        self.metrics.waiting.set_function(self.waiting.__len__)
        self.set_controls(controls)

    def set_controls(self, controls: Controls) -> None:
        """Requests that are already in the engine keep their script."""
        self.controls = controls
        if not controls.silent:
            self.reported = controls
        self._wake.set()

    def submit(
        self, request: GenerationRequest, streamed: bool = False, script: Script | None = None
    ) -> Generation:
        """Without a `script`, it plays one of the engine's own recording."""
        now = time.monotonic()
        if not (self.waiting or self.running):
            self.progressed_at = now
        fails = self._rng.random() < self.controls.error_rate
        script = script or self._recording.script(request, self.controls)
        generation = Generation(request, script, streamed, fails, arrived_at=now)
        self.waiting[generation] = None
        self._wake.set()
        return generation

    def abort(self, generation: Generation) -> None:
        if generation.finish_reason is None:
            self._finish(generation, "abort", time.monotonic())

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            due = time.monotonic()
            while (self.waiting or self.running) and not self.controls.hang:
                started = time.monotonic()
                batch = self._schedule(started)
                # A step that woke late shortens the next, so the mean is exact under load too.
                due = max(due, started - _MAX_CATCH_UP_S) + self.controls.step_s(len(batch))
                await asyncio.sleep(due - started if batch else max(due - started, 0.001))
                self._step(batch, started)

    def _schedule(self, now: float) -> list[Generation]:
        while self.waiting and len(self.running) < self.controls.max_batch:
            generation = next(iter(self.waiting))
            generation.scheduled_at = now
            self.running[generation] = self.waiting.pop(generation)
        ready_at = now - self.controls.latency_ms / 1000
        return [g for g in self.running if g.output_tokens or (g.scheduled_at or 0) <= ready_at]

    def _step(self, batch: list[Generation], started: float) -> None:
        now = self.progressed_at = time.monotonic()
        if not batch:
            return
        self.on_step(len(batch), now - started)
        verified: list[int] = []
        tokens = 0
        for generation in batch:
            if generation.finish_reason is not None:
                continue
            if generation.fails:
                self._finish(generation, "error", now)
                continue
            if generation.output_tokens:
                tokens += self._decode(generation, verified)
                generation.decode_batches.append(len(batch))
                self.metrics.inter_token_s.observe(now - started)
            else:
                tokens += self._prefill(generation, now)
            if generation.output_tokens == len(generation.script.pieces):
                self._finish(generation, generation.script.finish_reason, now)
            elif generation.streamed:
                generation.progress.set()
        self.metrics.generation_tokens.inc(tokens)
        self.metrics.count_verify_steps(verified)

    def _prefill(self, generation: Generation, now: float) -> int:
        generation.first_token_at, generation.output_tokens = now, 1
        self.metrics.prompt_tokens.inc(len(generation.request.prompt_ids))
        self.metrics.first_token_s.observe(now - generation.arrived_at)
        self._look_up(generation.request.prompt_ids)
        return 1

    def _kv_cache_used(self) -> float:
        """It is only a gauge: a full cache preempts nothing here."""
        tokens = sum(len(each.request.prompt_ids) + each.output_tokens for each in self.running)
        return min(1.0, tokens / (_CACHE_TOKENS_A_SLOT * self.controls.max_batch))

    def _look_up(self, prompt_ids: list[int]) -> None:
        """A prefix cache of whole blocks, each named by all that comes before it."""
        prefix = hits = 0
        for end in range(_BLOCK_TOKENS, len(prompt_ids), _BLOCK_TOKENS):
            prefix = hash((prefix, *prompt_ids[end - _BLOCK_TOKENS : end]))
            hits += prefix in self._prefixes
            self._prefixes[prefix] = self._prefixes.pop(prefix, None)
        while len(self._prefixes) > _CACHED_BLOCKS:
            del self._prefixes[next(iter(self._prefixes))]
        self.metrics.prefix_queried.inc(len(prompt_ids))
        self.metrics.prefix_hit.inc(hits * _BLOCK_TOKENS)

    def _decode(self, generation: Generation, verified: list[int]) -> int:
        """As in vLLM, the last step counts as accepted even the tokens past the limit."""
        script, tokens = generation.script, 1
        if script.accepted is not None:
            accepted = script.accepted[len(generation.accepted)]
            generation.accepted.append(accepted)
            verified.append(accepted)
            tokens = min(1 + accepted, len(script.pieces) - generation.output_tokens)
        generation.output_tokens += tokens
        return tokens

    def _finish(self, generation: Generation, reason: str, now: float) -> None:
        generation.finish_reason, generation.finished_at = reason, now
        self.waiting.pop(generation, None)
        self.running.pop(generation, None)
        generation.progress.set()
        for callback in self.on_finish:
            callback(generation)
        if reason == "abort":
            return  # vLLM keeps no stats of a request whose client left.
        self.metrics.finished[reason].inc()
        self.metrics.request_tokens.observe(generation.output_tokens)
        self.metrics.duration_s.observe(now - generation.arrived_at)
        self.metrics.queue_s.observe(generation.since_arrival_s(generation.scheduled_at) or 0)
        if generation.first_token_at is not None and generation.output_tokens > 1:
            decode_s = now - generation.first_token_at
            self.metrics.per_token_s.observe(decode_s / (generation.output_tokens - 1))
