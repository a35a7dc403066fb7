"""The shape of the project: who may import whom, and what a command loads."""

import ast
import graphlib
import subprocess
import sys

import pytest

from specwatch.cli.main import COMMANDS
from tests.support.sources import MODULES, PARTS

SHARED = "specwatch"
"""What is in no part, and every part may use."""
MAY_USE = {"cli": PARTS, "monitor": {"drift"}}
pytestmark = pytest.mark.xdist_group("layout")


def imported_by(path):
    """Every name, also those under TYPE_CHECKING and inside functions."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    return {module: set(imported_by(path)) for module, path in MODULES.items()}


def part_of(name):
    """For a name from outside the product, its top-level package."""
    top, second, *_ = f"{name}.".split(".")
    return second if top == "specwatch" and second in PARTS else top


def test_there_is_no_circle_of_imports(imports):
    def module_of(name):
        return name if name in MODULES else name.rpartition(".")[0]

    graph = {module: set(map(module_of, names)) for module, names in imports.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)


@pytest.mark.parametrize("part", [*sorted(PARTS), SHARED])
def test_a_part_stands_only_on_the_floors_below_it(imports, part):
    forbidden = (PARTS | {"tests", "benchmarks"}) - MAY_USE.get(part, set()) - {part}
    found = [
        f"{module} imports {name}"
        for module, names in imports.items()
        if part_of(module) == part and module != "specwatch.__main__"
        for name in sorted(names)
        if part_of(name) in forbidden
    ]
    assert found == []


def test_the_statistics_have_no_io_and_no_clock(imports):
    impure = {"asyncio", "datetime", "logging", "os", "pathlib", "socket", "sqlalchemy", "time"}
    used = {part_of(name) for each in imports if part_of(each) == "drift" for name in imports[each]}
    assert "numpy" in used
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


@pytest.mark.parametrize("command", ["up", "monitor", "replay", "serve"])
def test_numpy_gets_one_thread_but_an_engine_keeps_its_own(command, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    script = (
        "import os, sys; from specwatch.cli.main import main; main([sys.argv[1], '--help']);"
        "print(os.getenv('OPENBLAS_NUM_THREADS'))"
    )
    said = subprocess.check_output([sys.executable, "-c", script, command], text=True)
    assert said.split()[-1] == ("None" if command == "serve" else "1")
