"""The product's source files, each under the name by which it is imported."""

import os
from pathlib import Path

from tests.support.processes import ROOT

PACKAGE = ROOT / "specwatch"
PARTS = {path.name for path in PACKAGE.iterdir() if path.is_symlink()}
"""The top-level folders, which the package links to."""


def _module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


# Whether Path.rglob follows links depends on the pattern and on the release of Python.
MODULES = {
    _module_name(path): path
    for folder, _, names in sorted(os.walk(PACKAGE, followlinks=True))
    for name in sorted(names)
    if (path := Path(folder, name)).suffix == ".py"
}
