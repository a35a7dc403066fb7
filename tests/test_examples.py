import doctest
import importlib

import pytest

from tests.support.processes import ROOT
from tests.test_layout import PARTS

MODULES = sorted(
    ".".join(["specwatch", *path.relative_to(ROOT).with_suffix("").parts]).replace(
        "specwatch.specwatch.", "specwatch."
    )
    for folder in [*PARTS, "specwatch"]
    for path in (ROOT / folder).rglob("*.py")
    if ">>> " in path.read_text()
)


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_hold(name):
    result = doctest.testmod(importlib.import_module(name))
    assert (result.failed, result.attempted > 0) == (0, True)
