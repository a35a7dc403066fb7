"""Rounds of probes as the replay engine would answer them, without a server."""

import itertools
import random
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from specwatch.collector.probes.prompts import OUTPUT_TOKENS, load_prompts
from specwatch.collector.probes.sender import probe_of
from specwatch.features import repetition
from specwatch.record import Record
from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.recording import Ask, K, Recording
from specwatch.serving.replay.wire import ChatBody

BUILT_IN: list[str] = [
    msgspec.convert(prompt.body, ChatBody).text() for prompt in load_prompts(None)
]


class Rounds:
    def __init__(self, seed: int = 0) -> None:
        self.prompts: Sequence[str] = BUILT_IN
        self._recording = Recording(random.Random(seed))
        self._names = itertools.count()

    def use_other_rows(self, run: int) -> None:
        """Prompts choose their recorded rows, so other prompts are another sample of those."""
        self.prompts = [f"{prompt} {run}" for prompt in BUILT_IN]

    def play(
        self,
        replica: str = "pod-0",
        ts: float = 0.0,
        named: Mapping[str, Any] | None = None,
        **switches: Any,
    ) -> list[Record]:
        """`switches` are the replay engine's controls. `named` overrides what the records say."""
        controls, name = Controls(**switches), str(next(self._names))
        identity = {"target": controls.target, "draft": controls.draft, "method": "eagle3", "k": K}
        fields = {"model": "chat", "replica": replica, "ts": ts, **identity, **(named or {})}
        return [self._record(prompt, controls, name, fields) for prompt in self.prompts]

    def _record(self, prompt: str, controls: Controls, name: str, fields: dict[str, Any]) -> Record:
        ask = Ask(
            request_id="", prompt=prompt, prompt_ids=[], temperature=0, max_tokens=OUTPUT_TOKENS
        )
        script = self._recording.script(ask, controls)
        accepted = script.accepted or []
        made = itertools.accumulate((1 + tokens for tokens in accepted), initial=1)
        steps = sum(tokens < len(script.pieces) for tokens in made)
        probe = probe_of(f"{zlib.crc32(prompt.encode()):08x}", "".join(script.pieces))
        return Record(
            **fields,
            accepted=accepted[:steps],
            repetition=repetition(script.pieces),
            probe=msgspec.structs.replace(probe, round=name, round_size=len(self.prompts)),
        )
