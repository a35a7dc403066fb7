"""The shape of the project: who may import whom, and what a command loads."""

import ast
import subprocess
import sys

import pytest

from specwatch.cli.main import COMMANDS
from tests.support.processes import ROOT

PARTS = {path.name for path in (ROOT / "specwatch").iterdir() if path.is_symlink()}
MAY_USE = {"cli": PARTS, "monitor": {"drift"}, "alerts": {"drift"}}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", [*sorted(PARTS), "specwatch"])
def test_a_part_stands_only_on_the_floors_below_it(folder):
    forbidden = PARTS - MAY_USE.get(folder, set()) - {folder}
    prefixes = tuple(f"specwatch.{part}." for part in forbidden)
    found = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in (ROOT / folder).rglob("*.py")
        if path != ROOT / "specwatch/__main__.py"
        for name in imports(path)
        if f"{name}.".startswith((*prefixes, "tests.", "benchmarks."))
    ]
    assert found == []


def test_alerts_take_only_the_table_of_verdicts_from_the_statistics():
    used = {name for path in (ROOT / "alerts").rglob("*.py") for name in imports(path)}
    assert {name for name in used if name.startswith("specwatch.drift")} == {
        "specwatch.drift.verdicts.VERDICTS"
    }
    script = "import sys, specwatch.drift.verdicts; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_statistics_have_no_io_and_no_clock():
    impure = {"asyncio", "datetime", "logging", "os", "pathlib", "socket", "sqlalchemy", "time"}
    used = {name.split(".")[0] for path in (ROOT / "drift").rglob("*.py") for name in imports(path)}
    assert used & impure == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_loads_nothing_heavy(command):
    script = (
        "import sys; from specwatch.cli.main import main; main([sys.argv[1], '--help']);"
        "print(*sys.modules, file=sys.stderr)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, command], capture_output=True, text=True, check=True
    )
    assert f"specwatch {command} " in run.stdout.partition("Example")[2].replace("\n", " ") + " "
    heavy = {"aiohttp", "fastapi", "numpy", "scipy", "sqlalchemy", "starlette"}
    assert heavy & set(run.stderr.split()) == set()
