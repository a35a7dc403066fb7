"""What a gate's URL leads to: a collector, which sends each probe itself, or a bare engine."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import aiohttp
import msgspec

from specwatch.collector.probes.api import PROBES_PATH, ProbeResult, ReplicaOverview, result_of
from specwatch.collector.probes.prompts import ProbePrompt
from specwatch.collector.probes.sender import ProbeSender, Unmeasured
from specwatch.engines.client import TIMEOUT_S, EngineClient, describe_error, read_body
from specwatch.engines.responses import stats_hint
from specwatch.errors import BadInput, CannotTell
from specwatch.network import without_credentials
from specwatch.record import Record, inconsistency
from specwatch.settings.model import Settings

_COLLECTOR_TIMEOUT_S = 300
"""It may wait for room, for a routine probe, and for a long output."""
_MAX_ANSWER_BYTES = 16 * 2**20
_Answer = TypeVar("_Answer")


class CollectorClient:
    def __init__(self, session: aiohttp.ClientSession, url: str, token: str | None) -> None:
        self._session, self._url, self._name = session, url, without_credentials(url)
        self._headers = {"Authorization": f"Bearer {token}"} if token and url == self._name else {}

    async def overview(self) -> ReplicaOverview:
        """Raises CannotTell, or BadInput for a wrong token."""
        overview = await self._ask({"overview": 1}, ReplicaOverview)
        if not overview.prompts:
            raise CannotTell(f"the collector at {self._name} is older than this gate; upgrade it")
        overview.traffic = [record for record in overview.traffic if not inconsistency(record)]
        return overview

    async def probe(self, prompt: str, variation: int) -> ProbeResult:
        try:
            tried = await self._ask({"prompt": prompt, "variation": variation}, ProbeResult)
        except CannotTell as error:
            return ProbeResult("down", problem=str(error))
        if tried.record and (cause := inconsistency(tried.record)):
            return ProbeResult("unmeasured", problem=f"{self._name} sent a faulty probe: {cause}")
        return tried

    async def _ask(self, query: dict[str, str | int], kind: type[_Answer]) -> _Answer:
        with _reaching(self._url):
            async with self._session.post(
                self._url + PROBES_PATH,
                params=query,
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=_COLLECTOR_TIMEOUT_S),
                allow_redirects=False,
            ) as response:
                status, body = response.status, await read_body(response, _MAX_ANSWER_BYTES)
        if status in (401, 403):
            raise BadInput(f"{self._name} wants its admin token: set SPECWATCH_ADMIN_TOKEN")
        if status != 200:
            raise CannotTell(f"{self._name}{PROBES_PATH} answered with status {status}")
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise CannotTell(f"cannot read the answer of {self._name}: {error}") from None


class BareEngine:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: str,
        token: str | None,
        prompts: list[ProbePrompt],
    ) -> None:
        self._client = EngineClient(session, url, token)
        self._sender = ProbeSender(session, url, token)
        self._prompts = {prompt.name: prompt for prompt in prompts}

    async def overview(self) -> ReplicaOverview:
        return ReplicaOverview(prompts=list(self._prompts))

    async def probe(self, prompt: str, variation: int) -> ProbeResult:
        return await result_of(self._measure(self._prompts[prompt].for_gate(variation)))

    async def _measure(self, prompt: ProbePrompt) -> Record:
        engine = await self._client.describe()
        record = await self._sender.send(prompt, engine)
        if record.tally() is None:
            raise Unmeasured(
                f"{self._sender.name} gives no per-request stats; "
                f"name its collector's admin port, or {stats_hint(engine.engine)}"
            )
        record.target, record.draft, record.method = engine.target, engine.draft, engine.method
        return record


ProbedReplica = CollectorClient | BareEngine


async def reach(
    session: aiohttp.ClientSession, url: str, prompts: list[ProbePrompt], settings: Settings
) -> ProbedReplica:
    """It is first asked without a token, so that neither kind of server is sent the other's."""
    timeout = aiohttp.ClientTimeout(total=TIMEOUT_S)
    with _reaching(url):
        async with session.get(url + PROBES_PATH, timeout=timeout, allow_redirects=False) as reply:
            if reply.status == 405 and reply.headers.get("Allow") == "POST":
                return CollectorClient(session, url, settings.admin_token)
    return BareEngine(session, url, settings.upstream_token, prompts)


@contextlib.contextmanager
def _reaching(url: str) -> Iterator[None]:
    name = without_credentials(url)
    try:
        yield
    except TimeoutError:
        raise CannotTell(f"{name} did not answer in time") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise CannotTell(f"cannot reach {name}: {describe_error(error)}") from None
