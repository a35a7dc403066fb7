"""Reads YAML as Kubernetes does, and keeps where in the text each value stands."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import yaml

from specwatch.errors import BadInput

MAX_DEPTH = 200
MAX_VALUES = 1_000_000  # in one document; aliases can make a small one stand for a huge one
Object = dict[str, Any]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SEPARATOR = re.compile(r"(^\ufeff?---(?:[ \t]*(?:#.*)?\r?(?:\n|\Z))\ufeff?|\A\ufeff)", re.M)
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes on true", True), ("n no off false", False), ("~ null ", None))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][\da-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9]\d{0,30})")
_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?")


@dataclass(eq=False)
class Node:
    start: int
    end: int
    value: Any = None
    """As plain data. Aliases share theirs with the anchor."""
    style: str = ""
    """`block` or `flow` for a collection, `alias`, or how a scalar is quoted."""
    children: list["Node"] = field(default_factory=list)
    """A list's items, or a mapping's keys and values in turn."""
    anchor: "Node | None" = None
    size: int = 1


@dataclass(frozen=True)
class Document:
    separator: str
    text: str
    root: Node


def read_documents(text: str, source: str) -> Iterator[Document]:
    """Their separators and texts add up to `text`. Like kubectl, it splits before it parses."""
    parts, line = ["", *_SEPARATOR.split(text)], 1
    for separator, body in zip(parts[::2], parts[1::2], strict=True):
        line += separator.count("\n")
        try:
            yield Document(separator, body, parse(body))
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            cause = getattr(error, "problem", None) or getattr(error, "reason", error)
            where = f"{source}:{line + (mark.line if mark else 0)}"
            raise BadInput(f"{where}: not valid YAML: {cause}") from None
        line += body.count("\n")


def parse(text: str) -> Node:
    """One document. Raises YAMLError."""
    stream = Node(0, len(text))
    unfinished: list[tuple[Node, str | None]] = [(stream, None)]
    anchors: dict[str | None, Node] = {}
    for event in yaml.parse(text, _LOADER):
        span = _span(event)
        if isinstance(event, yaml.CollectionStartEvent):
            if len(unfinished) > MAX_DEPTH:
                raise _error(event, f"it is nested over {MAX_DEPTH} deep")
            unfinished.append(
                (Node(*span, style="flow" if event.flow_style else "block"), event.anchor)
            )
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node, name = unfinished.pop()
            anchors[name] = _finish(node, event)
        elif isinstance(event, yaml.ScalarEvent):
            node = anchors[event.anchor] = _scalar(event, text)
        elif isinstance(event, yaml.AliasEvent):
            if not (anchor := anchors.get(event.anchor)):
                raise _error(event, f"no anchor &{event.anchor} is complete before this alias")
            node = Node(*span, anchor.value, "alias", anchor=anchor, size=anchor.size)
        else:
            if isinstance(event, yaml.DocumentStartEvent) and stream.children:
                raise _error(event, "put `---` on a line of its own between documents")
            continue
        unfinished[-1][0].children.append(node)
    return stream.children[0] if stream.children else stream


def plain_value(word: str) -> object:
    """What Kubernetes takes a scalar without quotes for. Dates and `1:30` are text to it.

    >>> [plain_value(word) for word in ("n", "0644", "1e3", "1:30", "2026-01-02")]
    [False, 420, 1000.0, '1:30', '2026-01-02']
    """
    if word in _WORDS:
        return _WORDS[word]
    digits = word.replace("_", "") if word[0] != "_" else word
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.match(r"[-+]?0\d", digits) else 0)
    return float(digits) if _FLOAT.fullmatch(digits) else word


def deep_copy(value: Any) -> Any:
    """A copy in which a change to what was an alias leaves its anchor alone."""
    if isinstance(value, dict):
        return {key: deep_copy(each) for key, each in value.items()}
    return [deep_copy(each) for each in value] if isinstance(value, list) else value


def at(value: Any, *keys: str | int) -> Any:
    """None where the way ends early, as it does at a key that a chart left empty."""
    for key in keys:
        if isinstance(value, list) and isinstance(key, int):
            value = value[key]
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def entries(value: Any, *keys: str | int) -> list[Object]:
    found = at(value, *keys)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def named(items: list[Object], name: str | None) -> Object | None:
    """The last, since a variable that is set twice has its last value."""
    return next((each for each in reversed(items) if each.get("name") == name), None)


def _scalar(event: yaml.ScalarEvent, text: str) -> Node:
    start, end = _span(event)
    is_text = event.style or (event.tag or "").endswith((":str", "!"))
    value = event.value if is_text else plain_value(event.value)
    return Node(start, start + len(text[start:end].rstrip()), value, event.style or "")


def _finish(node: Node, event: yaml.CollectionEndEvent) -> Node:
    node.end = _span(event)[1] if node.style == "flow" else node.children[-1].end
    node.size += sum(child.size for child in node.children)
    if node.size > MAX_VALUES:
        raise _error(event, f"it holds more than {MAX_VALUES:,} values")
    node.value = values = [child.value for child in node.children]
    if isinstance(event, yaml.MappingEndEvent):
        node.value = {}
        for key, value in zip(values[::2], values[1::2], strict=True):
            merged = (value if isinstance(value, list) else [value]) if key == "<<" else None
            if isinstance(key, dict | list) or not all(isinstance(m, dict) for m in merged or ()):
                raise _error(event, "a key is no text, or `<<` has no mapping; is it a template?")
            for part in reversed(merged or [{key: value}]):
                node.value.update(part)
    return node


def _span(event: yaml.Event) -> tuple[int, int]:
    assert event.start_mark and event.end_mark
    return event.start_mark.index, event.end_mark.index


def _error(event: yaml.Event, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=cast(yaml.Mark, event.start_mark))
