"""The demo from start to end: the story, what to try next, and serving on."""

import asyncio
import logging
import os
import shlex
import shutil
import signal
import socket
import sys
from pathlib import Path

import click

from specwatch.cli.demo.screen import Screen
from specwatch.cli.demo.story import Story, WentOtherwise
from specwatch.cli.demo.system import DemoSystem, running_system
from specwatch.cli.lifetime import run_until_signalled
from specwatch.cli.output import start_logging, utc
from specwatch.collector.tasks import in_background
from specwatch.finding import Finding

_INTERRUPTED = 130
_LIGHT_PAUSE_S = 0.25
_COLOURS = {"page": "red", "ticket": "yellow", "info": "blue"}


def play(listener: socket.socket, screen: Screen, exit_after: bool) -> int:
    """Return the exit status."""
    start_logging(logging.WARNING)
    told = asyncio.Event()

    async def perform(system: DemoSystem) -> None:
        ticket, page = await Story(system, screen).tell()
        told.set()
        if exit_after:
            screen.heading("Other languages did not page, and a stale draft did.")
            screen.to_copy("Without --exit it goes on serving, with pages to look at.", "dim")
        else:
            _invite(system, screen, ticket, page)
            await _serve_on(system, screen)

    async def until_stopped(stop: asyncio.Event) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, stop.set)
        async with running_system(listener, stop) as system:
            performance = asyncio.create_task(perform(system))
            performance.add_done_callback(lambda _: stop.set())
            await stop.wait()
            performance.cancel()
            await asyncio.wait([performance])
        if not performance.cancelled():
            performance.result()

    try:
        run_until_signalled(until_stopped)
    except WentOtherwise as error:
        click.echo(f"specwatch: the demo did not go as it should: {error}", err=True)
        return 1
    return 0 if told.is_set() else _INTERRUPTED


def _invite(system: DemoSystem, screen: Screen, ticket: Finding, page: Finding) -> None:
    specwatch, monitor = _own_command(), f"--monitor {system.monitor_url.removeprefix('http://')}"
    screen.heading("Look")
    screen.to_copy(f"{system.monitor_url}/", "cyan underline")
    for finding in (ticket, page):
        screen.to_copy(f"{system.monitor_url}/findings/{finding.id}", "cyan underline")
    screen.heading("Try, in another terminal")
    screen.to_copy(f"{specwatch} audit explain {page.id} {monitor}")
    screen.to_copy(f"{specwatch} audit compare aligned stale {monitor}")
    screen.heading("Serving light traffic. Findings appear here; Ctrl-C stops.")


async def _serve_on(system: DemoSystem, screen: Screen) -> None:
    async def traffic() -> None:
        for prompt in system.prompt_stream.prompts():
            await system.playback.serve([prompt])
            await asyncio.sleep(_LIGHT_PAUSE_S)
        screen.heading("The recording has no more requests. The pages stay up until Ctrl-C.")

    shown = {(f.id, f.verdict, f.state) for f in await system.findings()}
    async with in_background("the demo's traffic", traffic):
        while True:
            await asyncio.sleep(1)
            for finding in await system.findings():
                if (news := (finding.id, finding.verdict, finding.state)) not in shown:
                    shown.add(news)
                    _announce(screen, finding)


def _announce(screen: Screen, finding: Finding) -> None:
    words = f"{finding.verdict} {finding.id}"
    if finding.resolved_at is None:
        badge, colour = finding.severity.upper(), _COLOURS[finding.severity]
        screen.fact(utc(finding.opened_at).split()[1], words, badge, colour)
        screen.quote(finding.summary)
    else:
        screen.fact(utc(finding.resolved_at).split()[1], words, "resolved", "green")


def _own_command() -> str:
    """After `make demo`, `specwatch` is in a virtual environment that is not on the path."""
    script = Path(sys.executable).with_name("specwatch")
    if shutil.which("specwatch") or not script.exists():
        return "specwatch"
    return shlex.quote(
        os.path.relpath(script) if script.is_relative_to(Path.cwd()) else str(script)
    )
