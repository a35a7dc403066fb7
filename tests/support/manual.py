"""Takes the examples out of the manual's pages, and follows a page as its reader would.

A block of `sh` is commands. In a block of `console`, a command starts with `$ `, and the lines
under it are what it prints: their numbers may differ, and `…` stands for anything. A block whose
first line is a comment such as `# specwatch.yaml` is saved as that file. A block that is marked
as in `sh needs=gpu` is not run.
"""

import contextlib
import fcntl
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {"gpu", "cluster", "docker", "network", "minutes", "yours"}
"""`minutes` is for what runs long or rewrites the repository, and `yours` for the reader's own
files and servers."""
PATIENCE_S = 90


class Command(NamedTuple):
    text: str
    shown: list[str]


class Block(NamedTuple):
    language: str
    needs: set[str]
    text: str

    @property
    def file_name(self):
        named = re.match(r"# ([\w-]+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        if self.language not in ("sh", "console"):
            return []
        found = []
        for line in re.split(r"(?<!\\)\n", self.text):
            if self.language == "console" and not line.startswith("$ "):
                found[-1].shown.append(line)
            elif line and not line.startswith("#"):
                found.append(Command(line.removeprefix("$ "), []))
        return found


def tokens_of(page):
    """The page's Markdown tokens, with those inside its paragraphs and tables."""
    for token in MarkdownIt().enable("table").parse(page.read_text()):
        yield token
        yield from token.children or ()


def blocks_of(page):
    for token in tokens_of(page):
        if token.type == "fence":
            language, _, needs = token.info.partition(" needs=")
            yield Block(language, set(filter(None, needs.split(","))), token.content)


def not_printed(shown, output):
    """The shown lines that the output lacks, however it is wrapped."""
    output = " ".join(output.split())

    def pattern(line):
        parts = (re.split(r"[-+]?\d+(?:[.,]\d+)*", " ".join(p.split())) for p in line.split("…"))
        return ".*".join(r"[-+]?\d+(?:[.,]\d+)*".join(map(re.escape, part)) for part in parts)

    return [line for line in shown if not re.search(pattern(line), output)]


class Terminal:
    """One bash, so that a command finds the variables and the jobs of those before it."""

    def __init__(self, home):
        self._home = home
        self._count = 0
        self._has_servers = False
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SPECWATCH_", "XDG_"))}
        env |= {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}
        self._bash = subprocess.Popen(
            ["bash", "-o", "pipefail"],
            cwd=home,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )

    def follow(self, command):
        """A reader is slower than a script. So a server is given time to listen, and while servers
        run, a command is typed again until they have caught up with it."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            status, last_job, log = self._type(command.text)
            if re.search(r"&\s*(#.*)?$", command.text):
                self._has_servers = True
                status = 0 if _listens(psutil.Process(last_job), deadline) else "no port"
            output = log.read_text(errors="replace")
            lacking = not_printed(command.shown, output)
            if status == 0 and not lacking:
                return output
            if not self._has_servers or status == "no port" or time.monotonic() > deadline:
                sys.exit(f"$ {command.text}\n{output}\nstatus: {status}; not printed: {lacking}")
            time.sleep(0.3)

    def _type(self, text):
        self._count += 1
        log = self._home / f".{self._count}.log"
        self._bash.stdin.write(f"{{ {text}\n}} >{log} 2>&1 </dev/null; echo $? ${{!:-0}}\n")
        status, last_job = map(int, self._bash.stdout.readline().split())
        return status, last_job, log


def _listens(process, deadline):
    with contextlib.suppress(psutil.NoSuchProcess):
        while time.monotonic() < deadline and process.status() != psutil.STATUS_ZOMBIE:
            if any(each.status == psutil.CONN_LISTEN for each in process.net_connections()):
                return True
            time.sleep(0.1)
    return False


def _switch_loopback_on():
    """As `ip link set lo up` does, which not every machine has."""
    set_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def follow(page):
    """Run this in a network of its own, where the ports that the page prints are free."""
    _switch_loopback_on()
    # Not under pytest's folder, whose path is too long for the tap's socket.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        for name in ("benchmarks", "docs", "serving"):
            (home / name).symlink_to(ROOT / name)
        terminal = Terminal(home)
        for block in blocks_of(page):
            if block.needs:
                continue
            if block.file_name:
                (home / block.file_name).write_text(block.text)
            for command in block.commands:
                print(f"$ {command.text}\n{terminal.follow(command)}", flush=True)


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
