"""`python -m benchmarks.monitor`. It starts its own PostgreSQL, and takes about four minutes."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import click
import psutil

from benchmarks.monitor import history, ingest
from benchmarks.postgres import Postgres
from specwatch.cli.output import print_table
from specwatch.network import Address, bound_address, listen_on


def _free_address() -> Address:
    with listen_on(Address("127.0.0.1", 0), "benchmark") as listener:
        return bound_address(listener)


@contextlib.contextmanager
def _monitor(db_url: str) -> Iterator[tuple[str, psutil.Process]]:
    """Held to one core, with retention that keeps all of the long history."""
    address = _free_address()
    command = [sys.executable, "-m", "specwatch", "monitor", f"--admin={address}", f"--db={db_url}"]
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


@click.command()
@click.option("--seconds", default=40, show_default=True, help="Of traffic, paced and flat out.")
@click.option("--history/--no-history", "with_history", default=True, help="Time audit queries.")
def main(seconds: int, with_history: bool) -> None:
    with Postgres(_free_address().port) as postgres:
        db_url = postgres.new_database()
        with _monitor(db_url) as (url, monitor):
            rows = asyncio.run(ingest.measure(url, monitor, psutil.Process(postgres.pid), seconds))
            rows.append(ingest.row_for_each_record(postgres))
            print_table(ingest.HEADER, rows)
            print()
            if with_history:
                history.lengthen(postgres, db_url)
                print_table(history.HEADER, history.time_queries(url))
                print()
            print_table(("table", "rows", "MB", "bytes a row"), history.sizes(postgres, db_url))


main()
