"""Start each proxy in front of the engine, and read what all of its processes use."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import psutil

_NGINX_CONF = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 8192; }}
http {{
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp;
  fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  upstream engine {{ server 127.0.0.1:{engine}; keepalive 64; }}
  server {{
    listen 127.0.0.1:{port} backlog=2048;
    location / {{
      proxy_pass http://engine;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_buffering off;
    }}
  }}
}}
"""


@dataclass
class Proxy:
    name: str
    port: int
    processes: list[psutil.Process]
    metrics_url: str | None = None

    def cpu_s(self) -> float:
        """From each process's CPU clock, which is finer than the ticks that `ps` shows."""
        return sum(time.clock_gettime(_cpu_clock(process.pid)) for process in self.processes)

    def memory_bytes(self) -> int:
        """Resident memory. Pages that the processes share count twice."""
        return sum(int(process.memory_info().rss) for process in self.processes)


def _cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3) returns on Linux."""
    return (~pid << 3) | 2


@contextlib.asynccontextmanager
async def nginx(engine_port: int, folder: Path) -> AsyncIterator[Proxy]:
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        sys.exit("this benchmark needs nginx: apt-get install nginx")
    port = _free_port()
    (folder / "nginx.conf").write_text(_NGINX_CONF.format(engine=engine_port, port=port))
    command = [program, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    async with _running(command, f"http://127.0.0.1:{port}/version") as processes:
        yield Proxy("nginx", port, processes)


@contextlib.asynccontextmanager
async def stopwatch(engine_port: int) -> AsyncIterator[Proxy]:
    port = _free_port()
    command = [sys.executable, "-m", "benchmarks.relay.stopwatch", str(port), str(engine_port)]
    async with _running(command, f"http://127.0.0.1:{port}/version") as processes:
        yield Proxy("Python stopwatch", port, processes)


@contextlib.asynccontextmanager
async def relay(engine_port: int) -> AsyncIterator[Proxy]:
    """`specwatch collect`: the relay's process and the collector's."""
    port, admin = _free_port(), f"127.0.0.1:{_free_port()}"
    command = [sys.executable, "-m", "specwatch", "collect", "--config", os.devnull]
    command += ["--upstream", f"127.0.0.1:{engine_port}", "--listen", f"127.0.0.1:{port}"]
    async with _running([*command, "--admin", admin], f"http://{admin}/readyz") as processes:
        yield Proxy("relay", port, processes, f"http://{admin}/metrics")


@contextlib.asynccontextmanager
async def _running(command: list[str], ready_url: str) -> AsyncIterator[list[psutil.Process]]:
    process = await asyncio.create_subprocess_exec(*command, stderr=subprocess.DEVNULL)
    try:
        while await asyncio.to_thread(get, ready_url) is None:
            if process.returncode is not None:
                sys.exit(f"did not start: {' '.join(command)}")
            await asyncio.sleep(0.1)
        parent = psutil.Process(process.pid)
        yield [parent, *parent.children()]
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


def get(url: str) -> str | None:
    try:
        with urllib.request.urlopen(url, timeout=10) as response:
            return str(response.read().decode())
    except OSError:
        return None


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
