"""Ask a running engine what it is, and read its counters."""

import contextlib

import aiohttp
import msgspec

from specwatch.engines import tensorrt_llm
from specwatch.engines.dialect import Description, Dialect, Weights
from specwatch.engines.dialects import DIALECTS
from specwatch.engines.metrics import read_metrics
from specwatch.engines.sample import EngineSample
from specwatch.errors import CannotTell
from specwatch.network import without_credentials

MAX_PAGE_BYTES = 32 * 2**20
TIMEOUT_S = 10


class EngineDown(CannotTell):
    """The server does not answer, or is not ready."""


class NoMetrics(CannotTell):
    """The server answers, but without counters that Specwatch knows."""


class _Model(msgspec.Struct):
    id: str
    owned_by: str | None = None
    root: str | None = None
    parent: str | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


class EngineClient:
    """It asks what the engine is before it reads `/metrics`, which TensorRT-LLM would drain."""

    def __init__(self, session: aiohttp.ClientSession, url: str, token: str | None = None) -> None:
        self._session = session
        self._url = url
        self.name = without_credentials(url)
        self._headers = {"Authorization": f"Bearer {token}"} if token and url == self.name else {}
        self._description: Description | None = None
        self._drains_metrics = False
        self._names_weights = True

    def forget(self) -> None:
        """Call this when the engine has restarted: it may now be another."""
        self._description = None
        self._names_weights = True

    async def describe(self) -> Description:
        """Raises EngineDown. The answer is kept until the engine is found down."""
        if self._description is None:
            model = next((each for each in await self._models() if not each.parent), None)
            owner = (model and model.owned_by) or ""
            dialect = next((d for d in DIALECTS.values() if owner.startswith(d.owner)), None)
            self._description = await self._description_of(dialect, model)
        return self._description

    async def samples(self) -> list[EngineSample]:
        """One sample for each rank. Raises EngineDown or NoMetrics."""
        description = await self.describe()
        dialect = DIALECTS.get(description.engine or "")
        page = await self._get(dialect.metrics_path) if dialect else await self._find_metrics()
        samples = read_metrics(page or b"")
        if not samples:
            if dialect is None:
                self.forget()
            hint = dialect.metrics_hint if dialect else "is it the engine's own port?"
            raise NoMetrics(f"{self.name} has no metrics of a known engine; {hint}")
        if dialect is None:  # /v1/models wants a key that we lack, or a gateway answers for it
            found = await self._description_of(DIALECTS[samples[0].engine], None)
            model = description.model or samples[0].model
            description = self._description = msgspec.structs.replace(found, model=model)
        k, role, depth_unknown = description.k, description.role, description.depth_unknown
        return [
            msgspec.structs.replace(s, k=s.k or k, role=role or s.role, depth_unknown=depth_unknown)
            for s in samples
        ]

    async def weights(self) -> Weights:
        """Raises EngineDown. An engine that lacks the page is asked once, to spare its log."""
        dialect = DIALECTS.get((await self.describe()).engine or "")
        if not (dialect and dialect.weights_path and self._names_weights):
            return Weights()
        try:
            return msgspec.json.decode(await self._get(dialect.weights_path) or b"", type=Weights)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            self._names_weights = False
            return Weights()

    async def model_names(self) -> set[str]:
        """Adapters among them. Raises EngineDown."""
        return {model.id for model in await self._models()}

    async def _find_metrics(self) -> bytes | None:
        """For an engine that does not give its name, TensorRT-LLM must be ruled out first."""
        page = await self._get(tensorrt_llm.DIALECT.metrics_path)
        if page is not None and not page.lstrip().startswith((b"<", b"{")):  # no catch-all page
            return page
        if self._drains_metrics:
            return None
        page = await self._get("/metrics") or b""
        self._drains_metrics = page.startswith(b"[")  # one without its other page; never again
        return page

    async def _models(self) -> list[_Model]:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.json.decode(await self._get("/v1/models") or b"", type=_Models).data
        return []

    async def _description_of(self, dialect: Dialect | None, model: _Model | None) -> Description:
        info = Description()
        if dialect:
            with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError, EngineDown):
                info = dialect.read_info(await self._first_of(dialect.info_paths))
        return msgspec.structs.replace(
            info,
            engine=dialect.name if dialect else None,
            model=model.id if model else None,
            target=info.target or (model.root if model else None),
        )

    async def _first_of(self, paths: tuple[str, ...]) -> bytes:
        for path in paths:
            if page := await self._get(path):
                return page
        return b""

    async def _get(self, path: str) -> bytes | None:
        """None where the server has no such page for us."""
        try:
            async with self._session.get(
                self._url + path,
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
            ) as response:
                if response.status == 200:
                    return await read_body(response, MAX_PAGE_BYTES)
                if response.status < 500 or response.status == 501:  # llama.cpp's "switched off"
                    return None
                cause = f"status {response.status}"
        except TimeoutError:
            cause = f"no answer in {TIMEOUT_S} s"
        except (aiohttp.ClientError, ValueError) as error:
            cause = describe_error(error)
        self.forget()
        raise EngineDown(f"cannot read {self.name}{path}: {cause}")


async def read_body(response: aiohttp.ClientResponse, limit_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit_bytes:
            raise ValueError(f"the answer is larger than {limit_bytes // 2**20} MiB")
    return bytes(body)


def describe_error(error: Exception) -> str:
    """A few words, and never the URL, which may hold a password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({error.certificate_error})"
    if isinstance(error, aiohttp.ClientConnectorError):
        refused = isinstance(error.os_error, ConnectionRefusedError)
        return "connection refused" if refused else str(error.os_error.strerror or error.os_error)
    return type(error).__name__ if isinstance(error, aiohttp.ClientError) else str(error)
