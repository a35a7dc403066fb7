"""Tell a collector what the tap in a real vLLM would tell it."""

import asyncio
import secrets
import time

import msgspec

from specwatch import tap_messages
from specwatch.serving.replay.engine import VERSION, Generation, ReplayEngine
from specwatch.serving.replay.recording import K
from specwatch.serving.replay.text import token_id
from specwatch.serving.tap.request import finished_request
from specwatch.serving.tap.sender import Sender
from specwatch.tap_messages import Finished, Hello, Pulse


class ReplayTap:
    def __init__(self, engine: ReplayEngine, socket_path: str) -> None:
        self._engine = engine
        self._process = secrets.token_hex(8)
        self._pulse = Pulse()
        self.sender = Sender(socket_path, self._hello())
        engine.on_step = self._add_step
        engine.on_finish.append(self._add_finished)

    async def run(self) -> None:
        try:
            while True:
                self.flush()
                await asyncio.sleep(tap_messages.PULSE_INTERVAL_S)
        finally:
            self.flush()
            self.sender.close()

    def flush(self) -> None:
        """Call it before a change of identity too, so that requests keep the one they ran under."""
        if (hello := self._hello()) != self.sender.hello:
            self.sender.introduce(hello)
        self.sender.send(self._take_pulse())

    def _hello(self) -> Hello:
        reported = self._engine.reported
        return Hello(
            process=self._process,
            model=self._engine.model,
            target=reported.target,
            draft=reported.draft if reported.speculates else None,
            method="eagle3" if reported.speculates else None,
            k=K if reported.speculates else None,
            engine_version=VERSION,
        )

    def _take_pulse(self) -> Pulse:
        engine, now = self._engine, time.monotonic()
        pulse, self._pulse = self._pulse, Pulse()
        pulse.running, pulse.waiting = len(engine.running), len(engine.waiting)
        if engine.waiting:
            pulse.longest_wait_s = now - next(iter(engine.waiting)).arrived_at
        if engine.waiting or engine.running:
            pulse.stalled_s = now - engine.progressed_at
        pulse.unfinished_verify_steps = sum(len(running.accepted) for running in engine.running)
        return pulse

    def _add_step(self, batch: int, duration_s: float) -> None:
        self._pulse.step_batches.append(batch)
        self._pulse.step_durations_s.append(duration_s)

    def _add_finished(self, generation: Generation) -> None:
        self._pulse.finished.append(_finished(generation))


def _finished(generation: Generation) -> Finished:
    request = generation.request
    output = generation.script.pieces[: generation.output_tokens]
    finished = finished_request(
        f"{request.request_id}-{secrets.token_hex(4)}",
        generation.finish_reason or "abort",
        request.prompt_ids,
        list(map(token_id, output)),
        {"specwatch_workload": request.workload, "specwatch_probe": request.probe},
    )
    return msgspec.structs.replace(
        finished,
        accepted=generation.accepted,
        drafted=[K] * len(generation.accepted),
        temperature=request.temperature,
        ignore_eos=request.ignore_eos,
        traceparent=request.traceparent,
        batch=generation.mean_batch,
        queue_wait_s=generation.since_arrival_s(generation.scheduled_at),
        first_token_s=generation.since_arrival_s(generation.first_token_at),
        duration_s=generation.since_arrival_s(generation.finished_at),
    )
