"""`python -m benchmarks.monitor`. It starts its own PostgreSQL, and takes about ten minutes."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence

import click
import psutil

from benchmarks.monitor import history, ingest, steady
from benchmarks.postgres import Postgres
from specwatch.cli.output import print_table
from specwatch.network import Address, bound_address, listen_on

SOAK_SHARE = 0.8
_EMPTY_SERVER = "benchmarks.monitor.empty_server"


def _free_address() -> Address:
    with listen_on(Address("127.0.0.1", 0), "benchmark") as listener:
        return bound_address(listener)


@contextlib.contextmanager
def _monitor(db_url: str | None) -> Iterator[tuple[str, psutil.Process]]:
    """Held to one core, with retention that keeps all of the long history.

    Without a store it is only the HTTP server.
    """
    address = _free_address()
    module = ["specwatch", "monitor", f"--admin={address}", f"--db={db_url}"]
    command = [sys.executable, "-m", *(module if db_url else [_EMPTY_SERVER, str(address)])]
    settings = {
        "SPECWATCH_CONFIG": os.devnull,
        "SPECWATCH_STORE_MINUTES_DAYS": str(history.MINUTES_DAYS + 1),
        "SPECWATCH_STORE_HOURS_DAYS": str(history.DAYS + 1),
    }
    with subprocess.Popen(command, env=os.environ | settings) as child:
        try:
            process = psutil.Process(child.pid)
            process.cpu_affinity(process.cpu_affinity()[:1])
            yield address.url, process
        finally:
            child.terminate()


async def _measure(postgres: Postgres, seconds: int, soak_minutes: int, with_history: bool) -> None:
    server, db_url = psutil.Process(postgres.pid), postgres.new_database()
    rows = list[ingest.Row]()
    for name, store in (("monitor", postgres.new_database()), ("peer: only answer", None)):
        with _monitor(store) as (url, monitor):
            async with ingest.session_with(url) as session:
                rows.append((name, *await steady.idle(session, monitor, server)))
                if store:
                    await steady.check_that_all_were_seen(session)
    _print(steady.IDLE_HEADER, rows)
    with _monitor(db_url) as (url, monitor):
        async with ingest.session_with(url) as session:
            rows, best_rate = await ingest.measure(session, monitor, server, seconds)
            _print(ingest.HEADER, [*rows, ingest.row_for_each_record(postgres)])
            if soak_minutes:
                rows = await steady.soak(session, monitor, SOAK_SHARE * best_rate, soak_minutes)
                _print(steady.SOAK_HEADER, rows)
        if with_history:
            history.lengthen(postgres, db_url)
            _print(history.HEADER, history.time_queries(url))
        _print(("table", "rows", "MB", "bytes a row"), history.sizes(postgres, db_url))


def _print(header: Sequence[str], rows: Iterable[ingest.Row]) -> None:
    print_table(header, rows)
    print(flush=True)


@click.command()
@click.option("--seconds", default=40, show_default=True, help="Of traffic, paced and flat out.")
@click.option("--soak-minutes", default=5, show_default=True, help="At 4/5 of the best rate.")
@click.option("--no-history", is_flag=True, help="Leave out the long history and its queries.")
def main(seconds: int, soak_minutes: int, no_history: bool) -> None:
    with Postgres(_free_address().port) as postgres:
        asyncio.run(_measure(postgres, seconds, soak_minutes, not no_history))


if __name__ == "__main__":
    main()
