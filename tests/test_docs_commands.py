"""The manual's commands work as they are printed. tests/support/manual.py has the conventions."""

import importlib.util
import itertools
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from specwatch.cli.main import COMMANDS
from tests.support.manual import NEEDS, PAGES, ROOT, blocks_of, not_printed, tokens_of
from tests.support.processes import missing, require

WITH_STEPS = [p for p in PAGES if any(b.commands and not b.needs for b in blocks_of(p))]


def name_of(page):
    return page.name


@pytest.mark.servers
@pytest.mark.parametrize("page", WITH_STEPS, ids=name_of)
def test_a_page_can_be_followed(page, processes):
    own_network = (require("unshare", "apt-get install util-linux"), "--net", "--map-root-user")
    if subprocess.run([*own_network, "true"], capture_output=True, check=False).returncode:
        missing("user namespaces", "sysctl kernel.unprivileged_userns_clone=1")
    follow = (sys.executable, "-m", "tests.support.manual", page)
    status = processes.start("page", *own_network, *follow, cwd=ROOT).wait()
    assert status == 0, processes.log("page")[-4000:]


def simple_commands(line):
    """The words of each command in a line of shell, also of those inside `sh -c '...'`."""
    words = shlex.shlex(line.replace("\\\n", " "), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    for is_operator, group in itertools.groupby(words, lambda word: word[:1] in "|&;<>"):
        command = list(itertools.dropwhile(lambda word: re.match(r"[A-Z_]+=", word), group))
        if command and not is_operator:
            yield command
            if "sh" in command and "-c" in command:
                yield from simple_commands(command[-1])


def unknown_to_specwatch(words):
    name, *words = words
    if name not in COMMANDS:
        return [] if name in ("COMMAND", "--help") else [name]
    command = importlib.import_module(f"specwatch.cli.{name}").command
    if isinstance(command, click.Group) and words and not words[0].startswith("-"):
        if words[0] not in command.commands:
            return [words[0]]
        command = command.commands[words[0]]
    known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
    return [flag for flag in flags_among(words) if flag not in known]


def unknown_to_module(name, words):
    """Some benchmarks start when they are imported, so their flags are looked for in the source."""
    if not (found := importlib.util.find_spec(name)):
        return [name]
    path = Path(found.origin)
    files = path.parent.rglob("*.py") if found.submodule_search_locations else [path]
    source = "".join(file.read_text() for file in files)
    return [flag for flag in flags_among(words) if f'"{flag}' not in source]


def flags_among(words):
    own = itertools.takewhile(lambda word: word != "--", words)
    return [word.partition("=")[0] for word in own if word.startswith("--") and word != "--help"]


def unknown_in(line):
    unknown = []
    for words in simple_commands(line):
        match words:
            case ["specwatch", _, *_]:
                unknown += unknown_to_specwatch(words[1:])
            case ["python", "-m", module, *rest]:
                unknown += unknown_to_module(module, rest)
            case ["make", target, *_] if f"\n{target}:" not in (ROOT / "Makefile").read_text():
                unknown.append(target)
    return unknown


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_what_is_not_run_names_only_commands_and_flags_that_exist(page):
    blocks = list(blocks_of(page))
    assert {need for block in blocks for need in block.needs} <= NEEDS
    lines = [command.text for block in blocks if block.needs for command in block.commands]
    for token in tokens_of(page):
        if token.type == "code_inline" and " " in token.content:
            first = token.content.split()[0]
            if first in ("specwatch", "python", "make"):
                lines.append(token.content)
            elif first in COMMANDS:
                lines.append(f"specwatch {token.content}")
    assert {line: unknown for line in lines if (unknown := unknown_in(line))} == {}


@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ("specwatch audit findings --since 7d --sinse=1d | head --lines 1", ["--sinse"]),
        ("cat x | A=b specwatch audit findingz", ["findingz"]),
        ("kubectl exec pod -- sh -c 'true && specwatch stor backup'", ["stor"]),
        ("specwatch serve qwen3-8b -- --max-num-seqs 64", []),
        ("python -m benchmarks.drift \\\n --plot x --plop", ["--plop"]),
        ("python -m benchmarks.none", ["benchmarks.none"]),
        ("make quack", ["quack"]),
    ],
)
def test_a_wrong_command_or_flag_is_found(line, unknown):
    assert unknown_in(line) == unknown


def test_output_may_differ_in_its_numbers_and_wrapping_but_not_in_its_words():
    shown = ["PASS  down 8.8% … of 1,500 requests", "FAIL  down 8.8%"]
    assert not_printed(shown, "PASS down 12% (a lot)\n  of 98 requests") == shown[1:]
