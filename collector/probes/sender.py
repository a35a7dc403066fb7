"""Send one probe to an engine. Its output stops here: only hashes of it go on."""

import hashlib
import re
import time

import aiohttp
import msgspec

from specwatch.collector.probes.prompts import Prompt
from specwatch.engines.client import describe_error, read_body
from specwatch.engines.dialect import Description
from specwatch.engines.responses import read_response, request_fields
from specwatch.errors import CannotTell
from specwatch.features import repetition
from specwatch.network import without_credentials
from specwatch.record import Probe, Record

TIMEOUT_S = 60
_MAX_RESPONSE_BYTES = 2**20
FINGERPRINT_CHARS = 64
"""About 16 tokens: other weights change most outputs by then, and rounding few."""
_FIXED_DATE = {"date_string": "26 Jul 2024"}
"""Llama's chat templates put in today's date unless they are given one."""
_PIECE = re.compile(r"\w{1,4}|\S")


class Unmeasured(CannotTell):
    """This probe gave no acceptance, but the next one may."""


class ProbeFailed(CannotTell):
    """The engine gave no answer, so the round ends."""


class _NoSuchRoute(ProbeFailed):
    pass


class _Refused(Unmeasured):
    pass


class _Message(msgspec.Struct):
    reasoning: str | None = None
    reasoning_content: str | None = None
    content: str | None = None


class _Choice(msgspec.Struct):
    text: str | None = None
    message: _Message = msgspec.field(default_factory=_Message)

    def output(self) -> str:
        said = self.message
        return self.text or (said.reasoning or said.reasoning_content or "") + (said.content or "")


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class ProbeSender:
    def __init__(self, session: aiohttp.ClientSession, url: str, token: str | None) -> None:
        self._session = session
        self._url = url
        self.name = without_credentials(url)
        self._headers = {"Authorization": f"Bearer {token}"} if token and url == self.name else {}

    async def send(self, prompt: Prompt, engine: Description, ticket: str | None = None) -> Record:
        """`ticket` comes back through the tap. The record has counts if the response had."""
        try:
            return await self._send(prompt, engine, ticket)
        except _NoSuchRoute:  # some gateways serve only one of the two routes
            return await self._send(prompt.in_other_form(), engine, ticket)
        except _Refused as refusal:
            if not prompt.is_chat:
                raise
            # The model may have no chat template, or one without a system role. A prompt that
            # is too long gets the same status, and is refused again.
            try:
                return await self._send(prompt.in_other_form(), engine, ticket)
            except _NoSuchRoute:
                raise refusal from None

    async def _send(self, prompt: Prompt, engine: Description, ticket: str | None) -> Record:
        body = {**prompt.body, **request_fields(engine.engine)}
        if engine.model:
            body["model"] = engine.model
        if prompt.is_chat and engine.engine in ("vllm", "sglang"):
            body["chat_template_kwargs"] = _FIXED_DATE
        if ticket:
            body["vllm_xargs"] = {"specwatch_probe": ticket}
        answer = await self._post(prompt.path, body)
        try:
            stats = read_response(answer)
            output = msgspec.json.decode(answer, type=_Completion).choices[0].output()
        except (ValueError, IndexError, RecursionError, msgspec.DecodeError):
            raise ProbeFailed(
                f"{self.name}{prompt.path} did not answer with a completion"
            ) from None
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
            repetition=repetition(_PIECE.findall(output)),
            outcome="ok",
            probe=probe_of(prompt.name, output),
        )

    async def _post(self, path: str, body: dict[str, object]) -> bytes:
        """An engine's error may quote the prompt, so only its status is passed on."""
        try:
            async with self._session.post(
                self._url + path,
                json=body,
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
                allow_redirects=False,
            ) as response:
                if response.status == 200:
                    return await read_body(response, _MAX_RESPONSE_BYTES)
                cause = f"status {response.status}"
                if response.status in (400, 413, 422):
                    raise _Refused(f"the engine refused a prompt with {cause}; is it too long?")
                if response.status == 404:
                    raise _NoSuchRoute(f"cannot probe {self.name}{path}: {cause}")
                if response.status in (401, 403):
                    cause += "; set SPECWATCH_UPSTREAM_TOKEN to the engine's API key"
        except TimeoutError:
            cause = f"no answer in {TIMEOUT_S} s"
        except (aiohttp.ClientError, ValueError) as error:
            cause = describe_error(error)
        raise ProbeFailed(f"cannot probe {self.name}{path}: {cause}")


def probe_of(prompt_name: str, output: str) -> Probe:
    """Its round is filled in when that is over."""
    start, whole = _hash(output[:FINGERPRINT_CHARS]), _hash(output)
    return Probe(prompt=prompt_name, round="", round_size=0, fingerprint=start, output_hash=whole)


def _hash(output: str) -> str | None:
    return hashlib.sha256(output.encode(errors="replace")).hexdigest()[:16] if output else None
