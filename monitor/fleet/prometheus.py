"""Range queries against Prometheus, or anything with its HTTP API: Thanos, Mimir, Cortex."""

from collections import defaultdict

import aiohttp
import msgspec

from specwatch.engines.client import describe_error, read_body
from specwatch.engines.metrics import names_pattern
from specwatch.engines.series import Labels, Series, parse_value
from specwatch.errors import BadInput, CannotTell
from specwatch.network import parse_url, without_credentials
from specwatch.settings.scrape import ScrapeSettings

TIMEOUT_S = 60
MAX_ANSWER_BYTES = 128 * 2**20
_HINTS = {
    401: "set scrape.prometheus_token or scrape.prometheus_tenant, or USER:PASSWORD@ in the URL",
    403: "check scrape.prometheus_token and scrape.prometheus_tenant",
    404: "give the URL before /api/v1, which for Mimir ends in /prometheus",
}


class _Result(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []


class _Data(msgspec.Struct):
    result: list[_Result] = []


class _Answer(msgspec.Struct):
    status: str
    data: _Data = msgspec.field(default_factory=_Data)
    error: str = ""


class Prometheus:
    def __init__(self, url: str, settings: ScrapeSettings) -> None:
        self._url = parse_url(url, "--prometheus").removesuffix("/api/v1")
        self.name = without_credentials(self._url)
        self._headers = _headers(settings, has_password=self._url != self.name)
        self._step_s = settings.window_s
        # Latency histograms are most of an engine's series, and rules read them where they are.
        matchers = [f'__name__=~"{names_pattern(histograms=False)}"', settings.selector]
        self._query = f"{{{','.join(filter(None, matchers))}}}"

    async def fetch(self, session: aiohttp.ClientSession, start: int, end: int) -> bytes:
        """The engines' series at each step from `start` to `end`. Raises CannotTell."""
        # Half an answer from Thanos would look like replicas that have gone.
        form = {"query": self._query, "partial_response": "false"}
        form |= {"start": str(start), "end": str(end), "step": str(self._step_s)}
        try:
            async with session.post(
                f"{self._url}/api/v1/query_range",
                data=form,
                headers=self._headers,
                allow_redirects=False,  # one leads to a login page, and would carry the tenant
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
            ) as response:
                body = await read_body(response, MAX_ANSWER_BYTES)
        except TimeoutError:
            raise self._failure(f"no answer in {TIMEOUT_S} s") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise self._failure(describe_error(error)) from None
        if response.status != 200:
            answer = _decode(body)
            detail = _HINTS.get(response.status) or (answer and repr(answer.error[:300]))
            raise self._failure(f"status {response.status}" + (f"; {detail}" if detail else ""))
        return body

    def series_by_time(self, body: bytes) -> dict[int, list[Series]]:
        answer = _decode(body)
        if answer is None or answer.status != "success":
            raise self._failure("its answer is no result of a query; is it Prometheus's URL?")
        by_time = defaultdict(list)
        for result in answer.data.result:
            name = result.metric.pop("__name__", "")
            labels = Labels(result.metric)
            for ts, text in result.values:
                if (value := parse_value(text)) is not None:
                    by_time[round(ts)].append(Series(name, labels, value))
        return by_time

    def _failure(self, cause: str) -> CannotTell:
        return CannotTell(f"cannot query {self.name}: {cause}")


def _decode(body: bytes) -> _Answer | None:
    try:
        return msgspec.json.decode(body, type=_Answer)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _headers(settings: ScrapeSettings, has_password: bool) -> dict[str, str]:
    headers = {}
    if token := settings.prometheus_token:
        if has_password:
            raise BadInput("give Prometheus either scrape.prometheus_token or a password, not both")
        headers["Authorization"] = f"Bearer {token}"
    if tenant := settings.prometheus_tenant:
        headers |= {"X-Scope-OrgID": tenant, "THANOS-TENANT": tenant}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise BadInput("scrape.prometheus_token and prometheus_tenant must be printable ASCII")
    return headers
