"""OpenAI's requests and responses, spelled as vLLM 0.35 spells them."""

import time
import zlib
from typing import Annotated, Any

import msgspec

from specwatch.serving.replay.engine import MAX_MODEL_LEN, VERSION, Generation, ReplayEngine
from specwatch.serving.replay.recording import K
from specwatch.serving.replay.text import token_id

Json = dict[str, Any]
_MaxTokens = Annotated[int, msgspec.Meta(ge=1, le=MAX_MODEL_LEN)] | None


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return " ".join(part.text for part in self.content)
        return self.content or ""


class StreamOptions(msgspec.Struct):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _Body(msgspec.Struct, kw_only=True):
    model: str | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    max_tokens: _MaxTokens = None
    max_completion_tokens: _MaxTokens = None
    n: Annotated[int, msgspec.Meta(ge=1, le=1)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    ignore_eos: bool = False
    return_token_ids: bool | None = None
    vllm_xargs: Json | None = None


class ChatBody(_Body, kw_only=True):
    messages: list[_Message]

    def text(self) -> str:
        return "\n".join(f"{message.role}: {message.text()}" for message in self.messages)


class CompletionBody(_Body, kw_only=True):
    prompt: str | list[str | int]

    def text(self) -> str:
        return self.prompt if isinstance(self.prompt, str) else " ".join(map(str, self.prompt))


def error(message: str, kind: str, code: int, param: str | None = None) -> Json:
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


ENGINE_ERROR = error("The replay engine was told to fail.", "InternalServerError", 500)


class Reply:
    """The response to one request, whole or chunk by chunk."""

    def __init__(
        self,
        engine: ReplayEngine,
        body: ChatBody | CompletionBody,
        generation: Generation,
        reply_id: str,
    ) -> None:
        self._engine, self._body, self._generation = engine, body, generation
        self._chat = isinstance(body, ChatBody)
        self._options = body.stream_options or StreamOptions()
        self._sent_tokens = 0
        chat_kind = "chat.completion.chunk" if body.stream else "chat.completion"
        self._head = {
            "id": reply_id,
            "object": chat_kind if self._chat else "text_completion",
            "created": int(time.time()),
            "model": engine.model,
        }

    def whole(self) -> Json:
        text, choice = self._next_choice()
        content = {"message": {"role": "assistant", "content": text}}
        choice |= content if self._chat else {"text": text}
        return self._head | {"choices": [choice]} | self._ending()

    def chunks(self) -> list[Json]:
        """What the stream has not had yet. Steps merge when the reader is slow, as in vLLM."""
        chunks = []
        if self._chat and not self._sent_tokens:
            role = {"role": "assistant", "content": ""}
            opening = {"index": 0, "delta": role, "logprobs": None, "finish_reason": None}
            chunks.append(self._chunk(opening))
        text, choice = self._next_choice()
        content = {"delta": {"content": text}} if self._chat else {"text": text}
        chunks.append(self._chunk(choice | content))
        if self._generation.finish_reason and self._options.include_usage:
            chunks.append(self._head | {"choices": []} | self._ending())
        elif self._generation.finish_reason:
            chunks[-1]["system_fingerprint"] = self._fingerprint()
        return chunks

    def _next_choice(self) -> tuple[str, Json]:
        generation = self._generation
        pieces = generation.script.pieces[self._sent_tokens : generation.output_tokens]
        self._sent_tokens = generation.output_tokens
        return "".join(pieces), {
            "index": 0,
            "logprobs": None,
            "finish_reason": generation.finish_reason,
            "stop_reason": None,
            "token_ids": list(map(token_id, pieces)) if self._body.return_token_ids else None,
        }

    def _chunk(self, choice: Json) -> Json:
        chunk = self._head | {"choices": [choice]}
        if self._options.include_usage and self._options.continuous_usage_stats:
            chunk["usage"] = self._usage()
        return chunk

    def _ending(self) -> Json:
        ending: Json = {"usage": self._usage(), "system_fingerprint": self._fingerprint()}
        if self._engine.controls.stats:
            ending["metrics"] = _request_metrics(self._generation)
        return ending

    def _usage(self) -> Json:
        prompt_tokens = len(self._generation.request.prompt_ids)
        return {
            "prompt_tokens": prompt_tokens,
            "total_tokens": prompt_tokens + self._sent_tokens,
            "completion_tokens": self._sent_tokens,
        }

    def _fingerprint(self) -> str:
        reported = self._engine.reported
        return f"vllm-{VERSION}-{zlib.crc32(f'{reported.target} {reported.draft}'.encode()):08x}"


def _request_metrics(generation: Generation) -> Json:
    scheduled_ms, first_token_ms, finished_ms = (
        1000 * (generation.since_arrival_s(moment) or 0)
        for moment in (generation.scheduled_at, generation.first_token_at, generation.finished_at)
    )
    tokens, generation_ms = generation.output_tokens, finished_ms - first_token_ms
    metrics: Json = {
        "time_to_first_token_ms": first_token_ms - scheduled_ms,
        "generation_time_ms": generation_ms,
        "queue_time_ms": scheduled_ms,
        "mean_itl_ms": generation_ms / (tokens - 1) if tokens > 1 else None,
        "tokens_per_second": 1000 * tokens / (finished_ms - scheduled_ms),
    }
    if generation.accepted:
        metrics["speculative_decoding"] = _speculation_metrics(generation.accepted)
    return metrics


def _speculation_metrics(per_step: list[int]) -> Json:
    steps, accepted = len(per_step), sum(per_step)
    return {
        "mean_acceptance_length": 1 + accepted / steps,
        "draft_acceptance_rate": accepted / (steps * K),
        "acceptance_histogram": [per_step.count(tokens) for tokens in range(K + 1)],
        "num_spec_steps": steps,
        "num_accepted_draft_tokens": accepted,
        "num_draft_tokens": steps * K,
        "num_spec_tokens": K,
        "num_verified_draft_tokens": steps * K,
        "per_step_accepted": per_step,
        "per_step_drafted": [K] * steps,
        "per_step_verified": [K] * steps,
    }
