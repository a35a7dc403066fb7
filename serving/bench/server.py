"""One arm's server, as a client: send it a request, and read its counters."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec

from specwatch.engines.client import EngineClient, EngineDown, NoMetrics, describe_error
from specwatch.engines.dialect import Description
from specwatch.engines.responses import ResponseStats, merge_stats, read_response, request_fields
from specwatch.engines.sample import EngineSample
from specwatch.prompts import Prompt
from specwatch.serving.bench.plan import Plan
from specwatch.serving.bench.requests import fields_for
from specwatch.serving.bench.results import Arm

MAX_RESPONSE_BYTES = 64 * 2**20
_CACHE_CONTROL = ("vllm", "sglang", "llama.cpp")
_BAD_ENDINGS = ("error", "abort")


@dataclass(frozen=True)
class Ask:
    prompt: Prompt
    cache_salt: str
    """Requests share a prefix cache only if they share this."""
    greedy: bool = False


@dataclass
class Answer:
    workload: str
    first_token_s: float | None = None
    duration_s: float = 0.0
    status: int | None = None
    error: str | None = None
    lacks_completions: bool = False
    stream: bytearray = field(default_factory=bytearray)
    text: str = ""
    """Of the first output, where the request asked for several."""
    outputs: int = 1
    finish_reason: str | None = None
    stats: ResponseStats = field(default_factory=ResponseStats)

    def read_stream(self) -> None:
        """Parse what came. It is done between rounds, so that it takes no time from them."""
        payloads = _payloads(self.stream)
        is_whole = not payloads and bool(_event(bytes(self.stream)).choices)  # it does not stream
        payloads, self.stream = [bytes(self.stream)] if is_whole else payloads, bytearray()
        events = [_event(payload) for payload in payloads]
        choices = [choice for event in events for choice in event.choices or ()]
        self.text = "".join(choice.said for choice in choices if not choice.index)
        self.outputs = len({choice.index or 0 for choice in choices}) or 1
        found = []
        for payload in payloads[-4:]:
            with contextlib.suppress(ValueError):
                found.append(read_response(payload))
        self.stats = merge_stats(found)
        endings = {choice.finish_reason for choice in choices}
        self.finish_reason = min(filter(None, endings), default=None)
        if self.error:
            return
        if failure := next(filter(None, (event.complaint for event in events)), None):
            self.error = f"the stream failed: {failure}"
        elif bad := [ending for ending in _BAD_ENDINGS if ending in endings]:
            self.error = f"the server ended it with `{bad[0]}`"
        elif not (is_whole or any(endings) or b"[DONE]" in payloads[-1:]):
            self.error = "the stream was cut off" if events else "the answer was no completion"


class _Choice(msgspec.Struct):
    index: int | None = None
    text: str | None = None
    delta: dict[str, Any] | None = None
    message: dict[str, Any] | None = None
    finish_reason: str | None = None

    @property
    def said(self) -> str:
        """A tool call's id is random, and its chunks differ with the draft, so neither counts."""
        message = self.delta or self.message or {}
        parts = [self.text, *map(message.get, _TEXT_KEYS)]
        for call in calls if isinstance(calls := message.get("tool_calls"), list) else ():
            match call:
                case {"function": dict(function)}:
                    parts += [function.get("name"), function.get("arguments")]
        return "".join(str(part) for part in parts if part)


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    error: Any = None
    # Where SGLang, older vLLM and FastAPI put an error.
    message: Any = None
    detail: Any = None

    @property
    def text(self) -> str:
        return "".join(choice.said for choice in self.choices or ())

    @property
    def complaint(self) -> str:
        error = self.error or (None if self.choices else self.message or self.detail) or ""
        if isinstance(error, dict):
            error = error.get("message") or "no cause given"
        return " ".join(str(error).split())[:120]


_TEXT_KEYS = ("reasoning", "reasoning_content", "content")
_decode_event = msgspec.json.Decoder(_Event).decode


class Server:
    def __init__(self, arm: Arm, url: str, plan: Plan, session: aiohttp.ClientSession) -> None:
        self.arm = arm
        self.url = url
        self.client = EngineClient(session, url, plan.token)
        self._plan = plan
        self._session = session

    async def introduce(self) -> Description:
        """Ask the server what it is, and note in `arm` what requests to it depend on."""
        arm = self.arm
        try:
            if not (await self.client.describe()).engine:
                await self.counters()  # they may tell what /v1/models does not
            description = await self.client.describe()
        except EngineDown as error:
            raise EngineDown(f"arm {arm.name}: {error}") from None
        arm.model = arm.model or description.model or ""
        arm.engine, arm.engine_version = description.engine, description.version
        arm.cache_isolated = arm.engine in _CACHE_CONTROL
        return description

    async def counters(self) -> list[EngineSample]:
        """Empty where the server has none."""
        try:
            return await self.client.samples()
        except (EngineDown, NoMetrics):
            return []

    async def ask(self, ask: Ask, due_at: float | None = None) -> Answer:
        """Times count from `due_at`, so that a late generator hides no waiting."""
        path = "completions" if isinstance(ask.prompt.content, str) else "chat/completions"
        body, answer = msgspec.json.encode(self._body(ask)), Answer(ask.prompt.workload)
        began = due_at or time.perf_counter()
        try:
            async with self._session.post(
                f"{self.url}/v1/{path}",
                data=body,
                headers=self._headers(ask),
                timeout=aiohttp.ClientTimeout(total=self._plan.timeout_s),
            ) as response:
                answer.status = response.status
                if response.status == 200:
                    await _receive(response, answer, began)
                else:
                    await _note_refusal(response, answer, path)
        except TimeoutError:
            answer.error = f"no end within {self._plan.timeout_s:g} s"
        except (aiohttp.ClientError, ValueError) as error:
            answer.error = describe_error(error)
        answer.duration_s = time.perf_counter() - began
        return answer

    def _headers(self, ask: Ask) -> dict[str, str]:
        headers = {
            "Content-Type": "application/json",
            "X-Specwatch-Workload": quote(ask.prompt.workload),
        }
        if self._plan.token and self.url == self.client.name:  # else the URL has a password
            headers["Authorization"] = f"Bearer {self._plan.token}"
        return headers

    def _body(self, ask: Ask) -> dict[str, object]:
        engine, content = self.arm.engine, ask.prompt.content
        fields = fields_for(ask.prompt, self._plan, greedy=ask.greedy)
        if fields.get("model") in self.arm.refused_models:
            del fields["model"]
        body: dict[str, object] = {
            **({"model": self.arm.model} if self.arm.model else {}),
            "prompt" if isinstance(content, str) else "messages": content,
            **fields,
            "stream": True,
            "stream_options": {"include_usage": True},
            **request_fields(engine),
        }
        if engine == "llama.cpp":
            body["cache_prompt"] = False
        elif self.arm.cache_isolated:
            body["cache_salt"] = ask.cache_salt
        if engine == "vllm":
            ours = {"specwatch_workload": ask.prompt.workload}
            body["vllm_xargs"] = fields.get("vllm_xargs", {}) | ours
        return body


async def _receive(response: aiohttp.ClientResponse, answer: Answer, began: float) -> None:
    """Only until the first token is anything parsed. A chat's first chunk has just the role."""
    stream, parsed = answer.stream, 0
    async for chunk in response.content.iter_any():
        stream += chunk
        if answer.first_token_s is None:
            arrived, complete = time.perf_counter(), stream.rfind(b"\n", parsed) + 1 or parsed
            if any(_event(payload).text for payload in _payloads(stream[parsed:complete])):
                answer.first_token_s = arrived - began
            parsed = complete
        if len(stream) > MAX_RESPONSE_BYTES:
            raise ValueError(f"the stream is larger than {MAX_RESPONSE_BYTES // 2**20} MiB")


async def _note_refusal(response: aiohttp.ClientResponse, answer: Answer, path: str) -> None:
    complaint = _event(await response.content.read(2**16)).complaint
    answer.error = f"status {response.status} from /v1/{path}" + (complaint and f": {complaint}")
    answer.lacks_completions = path == "completions" and response.status in (404, 405, 501)
    if response.status in (401, 403):
        answer.error += "; set SPECWATCH_UPSTREAM_TOKEN to its API key"


def _payloads(stream: bytearray) -> list[bytes]:
    return [line[5:].strip() for line in bytes(stream).splitlines() if line.startswith(b"data:")]


def _event(payload: bytes) -> _Event:
    try:
        return _decode_event(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _Event()
