"""Rounds of probes without a server: as the replay engine answers them, or from a recording."""

import itertools
import lzma
import random
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from specwatch.collector.probes.prompts import (
    LONG_OUTPUT_TOKENS,
    OUTPUT_TOKENS,
    VARIATIONS,
    load_prompts,
)
from specwatch.collector.probes.sender import probe_of
from specwatch.drift.gate.decision import decide
from specwatch.drift.gate.evidence import GateEvidence, Pair
from specwatch.drift.gate.figures import GateDecision, Limits
from specwatch.features import repetition
from specwatch.record import Probe, Record
from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.recording import GenerationRequest, K, Recording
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

    def gate(
        self,
        limits: Limits,
        traffic: tuple[Sequence[Record], Sequence[Record]] = ((), ()),
        **switches: Any,
    ) -> GateDecision:
        """As between two URLs, with longer probes for as long as the gate wants them."""
        pairs, fields = [], {"model": "chat", "ts": 0, "k": K}
        for variation in range(VARIATIONS):
            tokens = LONG_OUTPUT_TOKENS if variation else OUTPUT_TOKENS
            for prompt in self.prompts:
                varied = prompt + "?" * max(0, variation - 1)
                sides = Controls(), Controls(**switches)
                pairs.append(
                    Pair(prompt, *(self._record(varied, c, "", fields, tokens) for c in sides))
                )
            decision = decide(GateEvidence(pairs, *traffic), limits)
            if not decision.wants_probes:
                break
        return decision

    def _record(
        self,
        prompt: str,
        controls: Controls,
        name: str,
        fields: dict[str, Any],
        tokens: int = OUTPUT_TOKENS,
    ) -> Record:
        ask = GenerationRequest(
            request_id="", prompt=prompt, prompt_ids=[], temperature=0, max_tokens=tokens
        )
        script = self._recording.script(ask, controls)
        probe = probe_of(f"{zlib.crc32(prompt.encode()):08x}", "".join(script.pieces))
        return Record(
            **fields,
            accepted=_steps_for(len(script.pieces), script.accepted or []),
            repetition=repetition(script.pieces),
            output_tokens=len(script.pieces),
            finish_reason=script.finish_reason,
            probe=msgspec.structs.replace(probe, round=name, round_size=len(self.prompts)),
        )


class RecordedPrompts:
    """Greedy prompts that a real engine answered once in each arm, cut to a probe's length.

    Both files are JSON Lines under xz. A row of `arms` has `arm`, `prompt_id`, `k`, `accepted` and
    `output_token_ids`. A row of `prompts` has `prompt_id`, `temperature` and `group`.
    """

    def __init__(self, arms: Path, prompts: Path) -> None:
        groups = {
            row["prompt_id"]: row["group"] for row in _rows(prompts) if not row["temperature"]
        }
        self._records: dict[str, dict[str, Record]] = defaultdict(dict)
        for row in _rows(arms):
            if row["prompt_id"] in groups and row["accepted"]:
                self._records[row["arm"]][row["prompt_id"]] = _as_probe(row)
        self.other_arms = sorted(self._records.keys() - {"aligned"})
        self.ids = sorted(set.intersection(*map(set, self._records.values())))
        by_group = defaultdict(list)
        for prompt_id in self.ids:
            by_group[groups[prompt_id]].append(prompt_id)
        self._groups = list(by_group.values())

    def sample(self, size: int, rng: random.Random) -> list[str]:
        """At most one from a conversation or a passage."""
        return [rng.choice(group) for group in rng.sample(self._groups, size)]

    def play(self, ids: Sequence[str], arm: str) -> list[Record]:
        return [self._records[arm][prompt_id] for prompt_id in ids]


def _as_probe(row: dict[str, Any]) -> Record:
    output = row["output_token_ids"][:OUTPUT_TOKENS]
    start, whole = (str(hash(tuple(tokens))) for tokens in (output[:16], output))
    return Record(
        ts=0,
        model="chat",
        k=row["k"],
        accepted=_steps_for(len(output), row["accepted"]),
        repetition=repetition(output),
        output_tokens=len(output),
        finish_reason="length" if len(output) == OUTPUT_TOKENS else "stop",
        probe=Probe(
            prompt=str(row["prompt_id"]),
            round="",
            round_size=0,
            fingerprint=start,
            output_hash=whole,
        ),
    )


def _steps_for(output_tokens: int, accepted: list[int]) -> list[int]:
    """Those that make so many tokens. The first token comes from the prefill."""
    made = itertools.accumulate((1 + tokens for tokens in accepted), initial=1)
    return accepted[: sum(tokens < output_tokens for tokens in made)]


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    with lzma.open(path) as lines:
        yield from map(msgspec.json.decode, lines)
