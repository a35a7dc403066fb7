"""Start and end the child processes of `serve` and `bench`."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import IO

from specwatch.errors import BadInput

GRACE_S = 60.0


def find_engine(name: str) -> str:
    """Look beside this Python first, since its environment need not be activated."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if program := shutil.which(name, path=path):
        return program
    install = 'pip install ".[vllm]" in the checkout' if name == "vllm" else f"pip install {name}"
    raise BadInput(f"{name} is not installed: run {install}, or see the command with --dry-run")


def engine_version(name: str) -> str | None:
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    with contextlib.suppress(BadInput, OSError, subprocess.SubprocessError, IndexError):
        command = [find_engine(name), "--version"]
        run = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
        return run.stdout.split()[-1]
    return None


@contextlib.asynccontextmanager
async def child_process(
    command: Sequence[str], env: Mapping[str, str] | None = None, log: IO[bytes] | None = None
) -> AsyncIterator[asyncio.subprocess.Process]:
    """On leaving, ask it to stop; then kill its whole group, so that no worker keeps the GPU."""
    process = await asyncio.create_subprocess_exec(
        *command,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        try:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                await asyncio.wait_for(process.wait(), GRACE_S)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
