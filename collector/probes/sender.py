"""Send one probe to an engine. Its output stops here: only hashes of it go on."""

import hashlib
import secrets
import time

import aiohttp

from specwatch.collector.probes.answers import BrokeOff, EngineAnswer, read_stream, read_whole
from specwatch.collector.probes.prompts import OUTPUT_TOKENS, ProbePrompt
from specwatch.engines.client import EngineClient, describe_error
from specwatch.engines.dialect import Description
from specwatch.engines.responses import request_fields
from specwatch.errors import CannotTell
from specwatch.features import text_repetition
from specwatch.network import without_credentials
from specwatch.record import Probe, Record, fit_name

TIMEOUT_S = 60
"""For each `OUTPUT_TOKENS` that are asked for."""
FINGERPRINT_CHARS = 64
"""About 16 tokens: other weights change most outputs by then, and rounding few."""
MAX_MISSES_IN_A_ROW = 4
"""After so many `Unmeasured` probes, the rest are not sent."""
_FIXED_DATE = {"date_string": "26 Jul 2024"}
"""Llama's chat templates put in today's date unless they are given one."""


class Unmeasured(CannotTell):
    """This probe gave no acceptance, but the next one may."""


class ProbeFailed(CannotTell):
    """The engine gave no answer, so the round ends."""


class EngineFailed(ProbeFailed):
    """The engine took the probe, and answered with an error of its own."""


class PromptRefused(Unmeasured):
    """The engine would not take this prompt."""


class _NoSuchRoute(ProbeFailed):
    pass


class ProbeSender:
    def __init__(self, session: aiohttp.ClientSession, url: str, token: str | None) -> None:
        self._session = session
        self._url = url
        self._client = EngineClient(session, url, token)
        self.name = without_credentials(url)
        self._headers = {"Authorization": f"Bearer {token}"} if token and url == self.name else {}

    async def send(
        self, prompt: ProbePrompt, engine: Description, ticket: str | None = None
    ) -> Record:
        """`ticket` comes back through the tap. The record has counts if the response had."""
        try:
            return await self._send(prompt, engine, ticket)
        except _NoSuchRoute:  # some gateways serve only one of the two routes
            return await self._send(prompt.in_other_form(), engine, ticket)
        except PromptRefused as refusal:
            if not prompt.is_chat:
                raise
            # The model may have no chat template, or one without a system role. A prompt that
            # is too long gets the same status, and is refused again.
            try:
                return await self._send(prompt.in_other_form(), engine, ticket)
            except _NoSuchRoute:
                raise refusal from None

    async def _send(self, prompt: ProbePrompt, engine: Description, ticket: str | None) -> Record:
        body = {**prompt.body, **request_fields(engine.engine)}
        if engine.model:
            body["model"] = engine.model
        if prompt.is_chat and engine.engine in ("vllm", "sglang"):
            body["chat_template_kwargs"] = _FIXED_DATE
        if ticket and engine.engine == "sglang":
            body["rid"] = ticket
        elif ticket:
            body["vllm_xargs"] = {"specwatch_probe": ticket}
        if prompt.timed:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
            if engine.engine in ("vllm", "sglang"):
                body["cache_salt"] = secrets.token_hex(16)
            elif engine.engine == "llama.cpp":
                body["cache_prompt"] = False
        batch = await self._next_batch() if prompt.timed and not ticket else None
        answer = await self._post(prompt, body)
        stats, output = answer.stats, answer.output
        return Record(
            ts=round(time.time(), 3),
            model=engine.model or "",
            k=stats.k,
            accepted=stats.accepted,
            drafted=stats.drafted,
            verified=stats.verified,
            totals=stats.totals if stats.accepted is None else None,
            temperature=0.0,
            prompt_tokens=stats.prompt_tokens,
            output_tokens=stats.output_tokens,
            repetition=text_repetition(output),
            outcome="ok",
            finish_reason=answer.finish_reason and fit_name(answer.finish_reason),
            batch=batch,
            batch_estimated=batch is not None,
            queue_wait_s=stats.queue_wait_s,
            first_token_s=answer.first_token_s,
            duration_s=answer.duration_s,
            probe=probe_of(prompt.name, output),
        )

    async def _next_batch(self) -> int | None:
        """The batch that a request would be in now, by the engine's counters."""
        try:
            ranks = [sample.running for sample in await self._client.samples()]
        except CannotTell:
            return None
        return None if None in ranks else 1 + sum(filter(None, ranks)) // len(ranks)

    async def _post(self, prompt: ProbePrompt, body: dict[str, object]) -> EngineAnswer:
        """An engine's error may quote the prompt, so only its status is passed on."""
        timeout_s = TIMEOUT_S * max(1, prompt.body["max_tokens"] / OUTPUT_TOKENS)
        cannot, sent_at = f"cannot probe {self.name}{prompt.path}", time.monotonic()
        try:
            async with self._session.post(
                self._url + prompt.path,
                json=body,
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=timeout_s),
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise _failure(cannot, response.status)
                is_stream = response.content_type == "text/event-stream"
                answer = await (
                    read_stream(response, sent_at) if is_stream else read_whole(response)
                )
        except BrokeOff:
            raise EngineFailed(f"{cannot}: the answer broke off with an error") from None
        except TimeoutError:
            raise ProbeFailed(f"{cannot}: no answer in {timeout_s:.0f} s") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise ProbeFailed(f"{cannot}: {describe_error(error)}") from None
        if answer is None:
            raise ProbeFailed(f"{self.name}{prompt.path} did not answer with a completion")
        return answer


def _failure(cannot: str, status: int) -> CannotTell:
    if status in (400, 413, 422):
        return PromptRefused(f"the engine refused a prompt with status {status}; is it too long?")
    if status in (401, 403):
        advice = "set SPECWATCH_UPSTREAM_TOKEN to the engine's API key"
        return ProbeFailed(f"{cannot}: status {status}; {advice}")
    # 502 to 504 come from a gateway whose engine is not there.
    kind = {404: _NoSuchRoute, 500: EngineFailed}.get(status, ProbeFailed)
    return kind(f"{cannot}: status {status}")


def probe_of(prompt_name: str, output: str) -> Probe:
    """Its round is filled in when that is over."""
    start, whole = _hash(output[:FINGERPRINT_CHARS]), _hash(output)
    return Probe(prompt=prompt_name, round="", round_size=0, fingerprint=start, output_hash=whole)


def _hash(output: str) -> str | None:
    return hashlib.sha256(output.encode(errors="replace")).hexdigest()[:16] if output else None
