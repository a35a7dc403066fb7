"""Load YAML, with each key and each scalar as it was written, and where."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from specwatch.errors import BadInput
from specwatch.files import read_file

MAX_FILE_BYTES = 2**20
MAX_VALUES = 50_000  # aliases can make a small file stand for a huge one


@dataclass(frozen=True)
class Scalar:
    text: str
    """`target: 1.10` and `deployment: no` are meant as text."""
    value: object = field(compare=False)
    """What YAML takes the text for."""
    origin: str = field(compare=False)
    """A file and line, a variable or a flag."""


def read_yaml(path: Path) -> dict[Scalar, Any]:
    match parse_yaml(read_file(path, MAX_FILE_BYTES).decode(), lambda line: f"{path}:{line}"):
        case dict(values):
            return values
        case None | Scalar(value=None):
            return {}
    raise BadInput(f"{path}:1: expected `key: value` lines")


def parse_yaml(text: str, origin_of_line: Callable[[int], str]) -> object:
    """Dicts and lists of `Scalar`s."""
    try:
        return _Loader(text, origin_of_line).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
    except yaml.reader.ReaderError as error:
        line, cause = text.count("\n", 0, error.position) + 1, error.reason
    except RecursionError:
        line, cause = 1, "it is nested too deeply"
    raise BadInput(f"{origin_of_line(line)}: not valid YAML: {cause}")


class _Loader(yaml.SafeLoader):
    """It also refuses what PyYAML lets pass: a key that is set twice, and any number of values."""

    def __init__(self, text: str, origin_of_line: Callable[[int], str]) -> None:
        super().__init__(text)
        self._origin_of_line = origin_of_line
        self._values = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        before, is_alias = self._values, self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        assert node
        self._values += self._sizes.get(node, MAX_VALUES) if is_alias else 1  # or it holds itself
        self._sizes[node] = self._values - before
        if self._values > MAX_VALUES:
            raise BadInput(f"{self._origin(node)}: there are more than {MAX_VALUES:,} values")
        return node

    def compose_mapping_node(self, anchor: dict[Any, yaml.Node]) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise BadInput(f"{self._origin(key)}: `{key.value}` is set twice")
                seen.add(key.value)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        try:
            value = super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # it only looks like a date or a number
            value = node.value
        is_scalar = isinstance(node, yaml.ScalarNode)
        return Scalar(node.value, value, self._origin(node)) if is_scalar else value

    def _origin(self, node: yaml.Node) -> str:
        return self._origin_of_line(node.start_mark.line + 1)
