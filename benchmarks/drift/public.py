"""Streams from the `public` trace. No request comes twice, and conversations keep their order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any, Literal
from zlib import crc32

from msgspec.structs import replace

from benchmarks.drift.streams import SPACING_S, START_TS, TRACES
from specwatch.features import TEXT_KIND, TOKEN_KIND, Features
from specwatch.record import Record
from specwatch.serving.replay.public_trace import ARMS, PATH, DraftArm, RecordedPrompt, load

View = Literal["text", "tokens", "labels", "bare"]
"""What the records say of a prompt: features of either sort, its domain as a label, or nothing."""
Part = Literal["tuning", "held-out", "all"]
"""Which groups the traffic after the baseline comes from. Constants were set on `tuning` alone."""
TargetArm = Literal["aligned", "int4", "terse", "looping"]
TARGET_ARMS: tuple[TargetArm, ...] = ("aligned", "int4", "terse", "looping")
NEW_TARGET = TRACES / "new-target.msgpack.xz"
"""The recording that has those arms."""
Mix = Mapping[str, float]
"""A weight for each domain. `foreign` is the RAG application in other languages."""
USUAL: Mix = {
    "chat": 1254, "math": 1000, "code": 998, "tools": 937, "arena": 645, "rag": 588,
    "classify": 298, "summarise": 241,
}  # fmt: skip
"""As they are in the trace."""
BASELINE_REQUESTS = 2500
_CONVERSATIONS = ("chat", "agent")


def domain_of(prompt: RecordedPrompt) -> str:
    return "foreign" if prompt.language not in (None, "en") else prompt.domain


def is_held_out(prompt: RecordedPrompt) -> bool:
    return crc32(b"%d" % prompt.group) % 3 == 0


def with_share(share: float, *domains: str, rest: Mix = USUAL) -> Mix:
    """These domains have that share of the requests between them."""
    others = {name: weight for name, weight in rest.items() if name not in domains}
    scale = (1 - share) / sum(others.values())
    return {n: w * scale for n, w in others.items()} | dict.fromkeys(domains, share / len(domains))


class PublicStream:
    """A deployment's traffic, phase by phase. A phase ends early if a domain runs out."""

    def __init__(
        self,
        view: View,
        seed: int = 0,
        part: Part = "all",
        replicas: int = 1,
        at_once: int = 16,
        recording: Path = PATH,
    ) -> None:
        """`at_once` conversations of a domain go on side by side."""
        self.view, self.random, self.sent = view, Random(seed), 0
        self._part, self._at_once = part, at_once
        self._arms: tuple[str, ...] = TARGET_ARMS if recording == NEW_TARGET else ARMS
        self._replicas = [f"pod-{n}" for n in range(replicas)]
        groups = defaultdict(list)
        for prompt in load(recording):
            # Questions about one passage come apart, and a passage's languages do too.
            together = prompt.domain in _CONVERSATIONS
            groups[domain_of(prompt), prompt.group, together or prompt.as_text.prompt].append(
                prompt
            )
        self._unsent: dict[str, list[list[RecordedPrompt]]] = defaultdict(list)
        for (domain, _, _), turns in groups.items():
            self._unsent[domain].append(turns[::-1])
        for own in self._unsent.values():
            self.random.shuffle(own)
        self._open: dict[str, list[list[RecordedPrompt]]] = defaultdict(list)

    @property
    def now(self) -> float:
        return START_TS + self.sent * SPACING_S

    def baseline(
        self, count: int = BASELINE_REQUESTS, mix: Mix = USUAL, **fields: Any
    ) -> Iterator[Record]:
        """It takes the groups that come after it last."""
        for own in self._unsent.values():
            own.sort(key=lambda turns: not self._is_later(turns[0]))
        yield from self.traffic(count, mix, **fields)
        for own in self._unsent.values():
            own.sort(key=lambda turns: self._is_later(turns[0]))

    def traffic(
        self, count: int, mix: Mix = USUAL, arm: DraftArm | TargetArm = "aligned", **fields: Any
    ) -> Iterator[Record]:
        """`fields` override the records' own. The draft keeps its name unless they give one."""
        return (self.record(prompt, arm, **fields) for prompt in self.prompts(count, mix))

    def prompts(self, count: int, mix: Mix = USUAL) -> Iterator[RecordedPrompt]:
        return islice(self._prompts(mix), count)

    def has_more(self, domain: str) -> bool:
        return bool(self._unsent[domain] or self._open[domain])

    def changing(self, mixes: Iterable[Mix], each: int) -> Iterator[Record]:
        for mix in mixes:
            yield from self.traffic(each, mix)

    def record(
        self, prompt: RecordedPrompt, arm: DraftArm | TargetArm = "aligned", **fields: Any
    ) -> Record:
        answer = prompt.answers[self._arms.index(arm)]
        record = Record(
            ts=self.now,
            model="public",
            request_id=f"request-{self.sent}",
            replica=self.random.choice(self._replicas),
            target="instruct",
            draft="head",
            method="eagle3",
            k=3,
            accepted=list(answer.accepted),
            temperature=prompt.temperature,
            prompt_tokens=prompt.tokens,
            output_tokens=answer.output_tokens,
            workload=prompt.domain if self.view == "labels" else None,
            features=self._features(prompt, answer.output_levels),
            finish_reason="stop" if answer.stopped else "length",
            repetition=answer.repetition_permille / 1000,
        )
        self.sent += 1
        return replace(record, **fields) if fields else record

    def _is_later(self, prompt: RecordedPrompt) -> bool:
        return self._part == "all" or is_held_out(prompt) == (self._part == "held-out")

    def _prompts(self, mix: Mix) -> Iterator[RecordedPrompt]:
        while True:
            (domain,) = self.random.choices(list(mix), list(mix.values()))
            going_on, unsent = self._open[domain], self._unsent[domain]
            while unsent and len(going_on) < (self._at_once if domain in _CONVERSATIONS else 1):
                going_on.append(unsent.pop())
            if not going_on:
                return
            turns = self.random.choice(going_on)
            prompt = turns.pop()
            if not turns:
                going_on.remove(turns)
            yield prompt

    def _features(self, prompt: RecordedPrompt, output: bytes) -> Features | None:
        if self.view not in ("text", "tokens"):
            return None
        is_text = self.view == "text"
        look = prompt.as_text if is_text else prompt.as_tokens
        return Features(
            kind=TEXT_KIND if is_text else TOKEN_KIND,
            vector=tuple(look.vector),
            prompt_hash=str(look.prompt),
            prefix_hash=None if look.prefix is None else str(look.prefix),
            conversation_hash=None if look.conversation is None else str(look.conversation),
            output=() if is_text else tuple(output),
        )
