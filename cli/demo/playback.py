"""Stands where the engine and the tap would: it gives the collector the `public` trace's requests.

Steps, lengths, repetition and features are as recorded. The trace has no text or token ids, so
nothing here computes a feature. Only the timing is made up, by the replay engine's scheduler.
"""

import asyncio
import time
from collections.abc import Iterable
from itertools import count

from specwatch.cli.demo.threshold import ServedRequest
from specwatch.collector.observation import Observation
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.state import Identity, ReplicaLoad
from specwatch.features import TEXT_KIND, Features
from specwatch.record import Record
from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.engine import ReplayEngine
from specwatch.serving.replay.public_trace import (
    ARMS,
    TARGET,
    DraftArm,
    K,
    RecordedFeatures,
    RecordedPrompt,
)
from specwatch.serving.replay.recording import GenerationRequest, Script

SOURCE = "replay"
_REPLICA = "replay-0"
_REPORT_EVERY_S = 0.5
_HASTE = Controls(step_ms=1.2, step_ms_per_request=0.02)


class Playback:
    def __init__(self, pipeline: Pipeline) -> None:
        self.engine = ReplayEngine(SOURCE, _HASTE)
        self.served: list[ServedRequest] = []
        self._pipeline = pipeline
        self._numbers = count(1)
        self.roll_out("aligned")

    def roll_out(self, draft: DraftArm) -> None:
        """Call it while nothing is being served."""
        self._draft = draft
        self._pipeline.identify(_REPLICA, Identity(SOURCE, TARGET, draft, "eagle3"))

    async def report_load(self) -> None:
        """Until cancelled, as the scraper and the tap would."""
        engine, state = self.engine, self._pipeline.state
        while True:
            is_busy = engine.running or engine.waiting
            stalled_s = time.monotonic() - engine.progressed_at if is_busy else 0.0
            state.loads[_REPLICA] = ReplicaLoad(
                len(engine.running), len(engine.waiting), None, stalled_s
            )
            state.engine_up = True
            await asyncio.sleep(_REPORT_EVERY_S)

    async def serve(self, prompts: Iterable[RecordedPrompt], clients: int = 1) -> None:
        """Each client sends the next prompt once its last one is answered."""
        waiting = iter(prompts)

        async def client() -> None:
            for prompt in waiting:
                record = await self._answer(prompt)
                self._pipeline.emit(Observation(record, response_id=record.request_id))
                steps = record.accepted or []
                self.served.append(ServedRequest(record.ts, K * len(steps), sum(steps)))

        await asyncio.gather(*(client() for _ in range(clients)))

    async def _answer(self, prompt: RecordedPrompt) -> Record:
        answer = prompt.answers[ARMS.index(self._draft)]
        ask = GenerationRequest(
            request_id=f"request-{next(self._numbers)}", prompt="", prompt_ids=[]
        )
        ending = "stop" if answer.stopped else "length"
        script = Script([""] * answer.output_tokens, list(answer.accepted), ending)
        generation = self.engine.submit(ask, script=script)
        await generation.progress.wait()
        return Record(
            ts=time.time(),
            model=SOURCE,
            request_id=ask.request_id,
            replica=_REPLICA,
            k=K,
            accepted=generation.accepted,
            temperature=prompt.temperature,
            prompt_tokens=prompt.tokens,
            output_tokens=generation.output_tokens,
            repetition=answer.repetition_permille / 1000,
            features=_recorded_features(prompt.as_text),
            outcome="ok",
            finish_reason=ending,
            batch=generation.mean_batch,
            queue_wait_s=generation.since_arrival_s(generation.scheduled_at),
            first_token_s=generation.since_arrival_s(generation.first_token_at),
            duration_s=generation.since_arrival_s(generation.finished_at),
        )


def _recorded_features(look: RecordedFeatures) -> Features:
    """Findings quote hashes, so these say what they are."""
    prompt, prefix, conversation = (
        None if serial is None else f"replayed-{serial}"
        for serial in (look.prompt, look.prefix, look.conversation)
    )
    return Features(
        kind=TEXT_KIND,
        vector=tuple(look.vector),
        prompt_hash=prompt,
        prefix_hash=prefix,
        conversation_hash=conversation,
    )
