"""Rounds of probes as the replay engine would answer them, without a server."""

import itertools
import random

from specwatch.collector.probes.prompts import OUTPUT_TOKENS, load_prompts
from specwatch.features import repetition
from specwatch.record import Probe, Record
from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.recording import Ask, K, Recording

BUILT_IN = [prompt.body["prompt"] for prompt in load_prompts(None)]


class Rounds:
    def __init__(self, seed=0, prompts=BUILT_IN):
        self.prompts = prompts
        self._recording = Recording(random.Random(seed))
        self._names = itertools.count()

    def play(self, replica="pod-0", ts=0.0, named=None, **controls):
        """`controls` are the replay engine's. `named` overrides what the records say."""
        controls, name = Controls(**controls), str(next(self._names))
        identity = {"target": controls.target, "draft": controls.draft, "method": "eagle3"}
        identity |= {"model": "chat", "replica": replica, "ts": ts, "k": K} | (named or {})
        return [self._record(prompt, controls, name, identity) for prompt in self.prompts]

    def _record(self, prompt, controls, name, identity):
        ask = Ask(
            request_id="", prompt=prompt, prompt_ids=[], temperature=0, max_tokens=OUTPUT_TOKENS
        )
        script = self._recording.script(ask, controls)
        made = itertools.accumulate((1 + tokens for tokens in script.accepted), initial=1)
        steps = sum(1 for _ in itertools.takewhile(lambda n: n < len(script.pieces), made))
        fingerprint = "".join(script.pieces)[:64]
        return Record(
            **identity,
            accepted=script.accepted[:steps],
            repetition=repetition(script.pieces),
            probe=Probe(
                prompt=prompt, round=name, round_size=len(self.prompts), fingerprint=fingerprint
            ),
        )
