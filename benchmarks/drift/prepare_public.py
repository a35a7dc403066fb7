"""Make a trace like `public` from a full recording. Prompts and outputs become features.

    python -m benchmarks.drift.prepare_public ANSWERS PROMPTS TOKENS OUT [ARM...]

All three are xz-compressed JSON Lines with the fields of the structs below, joined by `prompt_id`.
A prompt is kept if it has an answer in each arm; by default those are all three.
"""

import lzma
import sys
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from specwatch.features import Features, text_features, token_id_features
from specwatch.serving.replay.public_trace import (
    ARMS,
    RecordedFeatures,
    RecordedOutput,
    RecordedPrompt,
    save,
)

_KEY = b"evaluation"
_Line = TypeVar("_Line")


class _Answer(msgspec.Struct):
    prompt_id: int
    arm: str
    prompt_tokens: int
    output_tokens: int
    finish_reason: str
    repetition: float
    accepted: list[int]
    output_token_ids: list[int]


class _Prompt(msgspec.Struct):
    prompt_id: int
    domain: str
    sub: str | None
    """For `rag`, the language."""
    group: str
    turn: int
    temperature: float
    messages: list[Any]


class _Tokens(msgspec.Struct):
    prompt_id: int
    prompt_token_ids: list[int]


class _Serials(dict[str | None, int]):
    def __missing__(self, name: str | None) -> int:
        return self.setdefault(name, len(self))

    def look(self, features: Features) -> RecordedFeatures:
        prefix, conversation = features.prefix_hash, features.conversation_hash
        return RecordedFeatures(
            bytes(features.vector),
            self[features.prompt_hash],
            None if prefix is None else self[prefix],
            None if conversation is None else self[conversation],
        )


def _read(path: str, kind: type[_Line]) -> list[_Line]:
    return msgspec.json.Decoder(kind).decode_lines(lzma.decompress(Path(path).read_bytes()))


def _reduced(answer: _Answer) -> RecordedOutput:
    levels = token_id_features([0], answer.output_token_ids, None).output
    stopped, permille = answer.finish_reason == "stop", round(1000 * answer.repetition)
    return RecordedOutput(
        bytes(answer.accepted), answer.output_tokens, stopped, permille, bytes(levels)
    )


def prepare(answers: str, prompts: str, tokens: str, out: str, *arms: str) -> None:
    served = {(answer.prompt_id, answer.arm): answer for answer in _read(answers, _Answer)}
    ids = {line.prompt_id: line.prompt_token_ids for line in _read(tokens, _Tokens)}
    groups, as_text, as_tokens, kept = _Serials(), _Serials(), _Serials(), []
    for prompt in sorted(_read(prompts, _Prompt), key=lambda p: (p.domain, p.group, p.turn)):
        own = [answer for arm in arms or ARMS if (answer := served.get((prompt.prompt_id, arm)))]
        if len(own) == len(arms or ARMS):
            kept.append(
                RecordedPrompt(
                    domain=prompt.domain,
                    language=prompt.sub if prompt.domain == "rag" else None,
                    group=groups[prompt.group],
                    turn=prompt.turn,
                    temperature=prompt.temperature,
                    tokens=own[0].prompt_tokens,
                    as_text=as_text.look(text_features(prompt.messages, _KEY)),
                    as_tokens=as_tokens.look(token_id_features(ids[prompt.prompt_id], [], _KEY)),
                    answers=tuple(map(_reduced, own)),
                )
            )
    save(kept, Path(out))


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    prepare(*sys.argv[1:])
