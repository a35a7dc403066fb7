"""Get a report from afar: a collector runs the round itself, and an engine is probed from here."""

import aiohttp
import msgspec

from specwatch.collector.probes.prompts import Prompt
from specwatch.collector.probes.rounds import PROBES_PATH, Report, run_round
from specwatch.collector.probes.sender import ProbeSender, Unmeasured
from specwatch.engines.client import TIMEOUT_S, EngineClient, describe_error, read_body
from specwatch.engines.responses import stats_hint
from specwatch.errors import BadInput, CannotTell
from specwatch.network import without_credentials
from specwatch.record import Record, inconsistency
from specwatch.settings.model import Settings

ROUND_TIMEOUT_S = 900
_MAX_REPORT_BYTES = 16 * 2**20


async def fetch_report(
    session: aiohttp.ClientSession, url: str, prompts: list[Prompt], settings: Settings
) -> Report:
    """A server that is down gives a report with a problem. A wrong token raises BadInput."""
    try:
        if await _is_collector(session, url):
            return await _ask_collector(session, url, settings.admin_token)
        return await _probe_engine(session, url, prompts, settings.upstream_token)
    except CannotTell as error:
        return Report(problem=str(error))
    except TimeoutError:
        return Report(problem=f"{without_credentials(url)} did not answer in time")
    except (aiohttp.ClientError, ValueError) as error:
        return Report(problem=f"cannot reach {without_credentials(url)}: {describe_error(error)}")


async def _is_collector(session: aiohttp.ClientSession, url: str) -> bool:
    """Asked without a token, so that neither kind of server is sent the other's."""
    timeout = aiohttp.ClientTimeout(total=TIMEOUT_S)
    async with session.get(url + PROBES_PATH, timeout=timeout, allow_redirects=False) as response:
        return response.status == 405 and response.headers.get("Allow") == "POST"


async def _ask_collector(session: aiohttp.ClientSession, url: str, token: str | None) -> Report:
    name = without_credentials(url)
    async with session.post(
        url + PROBES_PATH,
        headers={"Authorization": f"Bearer {token}"} if token and url == name else {},
        timeout=aiohttp.ClientTimeout(total=ROUND_TIMEOUT_S),
        allow_redirects=False,
    ) as response:
        if response.status in (401, 403):
            raise BadInput(f"{name} wants its admin token: set SPECWATCH_ADMIN_TOKEN")
        if response.status != 200:
            raise CannotTell(f"{name}{PROBES_PATH} answered with status {response.status}")
        body = await read_body(response, _MAX_REPORT_BYTES)
    try:
        report = msgspec.json.decode(body, type=Report)
    except (msgspec.DecodeError, RecursionError) as error:
        raise CannotTell(f"cannot read the report of {name}: {error}") from None
    report.probes = [record for record in report.probes if not inconsistency(record)]
    return report


async def _probe_engine(
    session: aiohttp.ClientSession, url: str, prompts: list[Prompt], token: str | None
) -> Report:
    engine = await EngineClient(session, url, token).describe()
    sender = ProbeSender(session, url, token)

    async def measure(prompt: Prompt) -> Record:
        record = await sender.send(prompt, engine)
        if record.tally() is None:
            raise Unmeasured(
                f"{sender.name} gives no per-request stats; "
                f"name its collector's admin port, or {stats_hint(engine.engine)}"
            )
        record.target, record.draft, record.method = engine.target, engine.draft, engine.method
        return record

    return await run_round(prompts, measure)
