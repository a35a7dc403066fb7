"""Range queries against Prometheus, or anything with its HTTP API: Thanos, Mimir, Cortex."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import aiohttp
import msgspec

from specwatch.engines.client import describe_error, read_body
from specwatch.engines.dialects import DIALECTS
from specwatch.engines.series import Labels, Series, parse_value
from specwatch.errors import BadInput, CannotTell
from specwatch.network import parse_url, without_credentials
from specwatch.settings.scrape import ScrapeSettings

TIMEOUT_S = 60
MAX_ANSWER_BYTES = 128 * 2**20
_SAMPLED_AT = "specwatch_sampled_at"
"""The label by which the query marks the times of samples."""
_NAME = "specwatch_name"
_NAMES = frozenset(
    f"{dialect.prefix}{separator}{name}{suffix}"
    for dialect in DIALECTS.values()
    for separator in ":_"
    for name in dialect.counters
    for suffix in ("", "_total")
)
"""Latency histograms are most of an engine's series, and rules read them where they are."""
_SEARCH_EVERY_STEPS = 10
"""Asking for all of those names is slow, so most queries ask for the ones that were found."""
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


@dataclass
class FleetReading:
    """What a query shows at one time. Prometheus repeats a series' last sample for 5 minutes."""

    series: list[Series] = field(default_factory=list)
    sampled_at: dict[Labels, float] = field(default_factory=dict)
    """When the oldest sample with these labels was taken."""


class Prometheus:
    def __init__(self, url: str, settings: ScrapeSettings) -> None:
        self._url = parse_url(url, "--prometheus").removesuffix("/api/v1")
        self.name = without_credentials(self._url)
        self._headers = _headers(settings, has_password=self._url != self.name)
        self._step_s = settings.window_s
        self._selector = settings.selector
        self._names: set[str] = set()
        """Those that the fleet has been seen to use, of the many that an engine may."""
        self._searched_at = 0

    async def read(
        self, session: aiohttp.ClientSession, start: int, end: int
    ) -> dict[int, FleetReading]:
        """The engines' series at each step from `start` to `end`. Raises CannotTell."""
        searches = not self._names or end >= self._searched_at + _SEARCH_EVERY_STEPS * self._step_s
        while True:
            body = await self._fetch(session, self._query(searches), start, end)
            readings, names = await asyncio.to_thread(self._readings, body)
            self._searched_at, searches = end if searches else self._searched_at, False
            if names <= self._names:
                return readings
            self._names |= names  # and ask again, for the times of their samples too

    def _query(self, searches: bool) -> str:
        """Values and their times come in one answer, or samples could arrive between the two.

        It names each metric, since Google's managed Prometheus refuses a pattern of names.
        """
        values = self._each(_NAMES if searches else self._names, "{}")
        if not self._names:
            return values
        oldest = f"min without ({_NAME}) ({self._each(self._names, 'timestamp({})')})"
        return f'{values} or label_replace({oldest}, "{_SAMPLED_AT}", "1", "", "")'

    def _each(self, names: Iterable[str], form: str) -> str:
        """`or` keeps one of the series that differ only in their name, so a label repeats that."""
        selector = f"{{{self._selector}}}" if self._selector else ""
        return _union(
            [
                f'label_replace({form.format(name + selector)}, "{_NAME}", "{name}", "", "")'
                for name in sorted(names)
            ]
        )

    async def _fetch(
        self, session: aiohttp.ClientSession, query: str, start: int, end: int
    ) -> bytes:
        # Half an answer from Thanos would look like replicas that have gone.
        form = {"query": query, "partial_response": "false"}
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

    def _readings(self, body: bytes) -> tuple[dict[int, FleetReading], set[str]]:
        answer = _decode(body)
        if answer is None or answer.status != "success":
            raise self._failure("its answer is no result of a query; is it Prometheus's URL?")
        readings: dict[int, FleetReading] = defaultdict(FleetReading)
        names = set()
        for result in answer.data.result:
            name = result.metric.pop("__name__", "")
            name = result.metric.pop(_NAME, name)
            names.add(name)
            holds_times = result.metric.pop(_SAMPLED_AT, None)
            labels = Labels(result.metric)
            for ts, text in result.values:
                if (value := parse_value(text)) is None:
                    continue
                if holds_times:
                    readings[round(ts)].sampled_at[labels] = value
                else:
                    readings[round(ts)].series.append(Series(name, labels, value))
        return readings, names & _NAMES

    def _failure(self, cause: str) -> CannotTell:
        return CannotTell(f"cannot query {self.name}: {cause}")


def _union(terms: list[str]) -> str:
    """In halves, since a chain of `or` would copy the first terms' series hundreds of times."""
    half = len(terms) // 2
    return f"({_union(terms[:half])} or {_union(terms[half:])})" if half else terms[0]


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
