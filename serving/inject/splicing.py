"""Changes a document's text as little as will make it hold new data.

A library that writes YAML anew also indents and quotes it anew, which buries the change.
"""

import contextlib
import difflib
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from specwatch.serving.inject.documents import Node, deep_copy, parse, plain_value

_Edit = tuple[int, int, str]
_HARMLESS = re.compile(r"[\w/:,.-]*")
_LINE_END = re.compile(r"[\r\n]|\Z")


def spliced(text: str, root: Node, new: Any) -> str:
    if root.value == new:
        return text
    splicer = _Splicer(text)
    splicer.change(root, new, None)
    result = splicer.result(root)
    with contextlib.suppress(yaml.YAMLError):
        if parse(result).value == new:
            return result
    return dump(new).replace("\n", splicer.newline)  # a layout that cannot be edited in place


def dump(value: Any) -> str:
    return yaml.dump(deep_copy(value), Dumper=_Dumper, sort_keys=False, width=2**20)


def aligned(old: list[Any], new: list[Any]) -> list[int | None]:
    """For each new item, the index of the old one that it is, or that it takes the place of."""
    a, b = ([_identity(item) for item in items] for items in (old, new))
    found: list[int | None] = []
    for _, i, i_end, j, j_end in difflib.SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        found += [i + n if i + n < i_end else None for n in range(j_end - j)]
    return found


def _identity(item: Any) -> str:
    """A variable that is renamed is still known by where its value comes from."""
    return repr(item.get("valueFrom") or item.get("name", item) if isinstance(item, dict) else item)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else None if plain_value(data) == data else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


class _Splicer:
    def __init__(self, text: str) -> None:
        self._text = text
        self._edits: list[_Edit] = []
        self.newline = "\r\n" if "\r\n" in text else "\n"

    def change(self, node: Node, new: Any, key: Node | None, in_flow: bool = False) -> None:
        if node.value == new:
            return
        if node.children and new and type(new) is type(node.value):
            (self._change_mapping if isinstance(new, dict) else self._change_list)(node, new)
        elif (
            key and not in_flow and node.start == node.end and new and isinstance(new, dict | list)
        ):
            end = self._line_end(node.end)
            self._edits.append((end, end, self._lines(new, self._column(key.start) + 2)))
        elif key and node.style == "block":
            colon = self._text.index(":", key.end) + 1
            if new is not None:
                self._edits.append((colon, colon, f" {_flow(new)}"))
            self._edits.append((self._line_end(colon), self._line_end(node.end), ""))
        else:
            gap = " " if node.start == node.end else ""
            source = self._with_new_prefixes(node, new, in_flow) or gap + _flow(new)
            self._edits.append((node.start, node.end, source))

    def result(self, root: Node) -> str:
        """An alias is written out if its anchor changes, as where a selector shares the labels."""
        edits = list(self._edits)
        for alias, anchor in _aliases(root):
            reach = anchor.start, self._line_end(anchor.end)
            changes = any(reach[0] <= start <= reach[1] for start, _, _ in self._edits)
            if changes and not any(start <= alias.start < end for start, end, _ in self._edits):
                edits.append((alias.start, alias.end, _flow(alias.value)))
        pieces, position = [], 0
        for start, end, source in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [self._text[position:start], source]
            position = end
        return "".join(pieces) + self._text[position:]

    def _change_mapping(self, node: Node, new: dict[Any, Any]) -> None:
        pairs = list(zip(node.children[::2], node.children[1::2], strict=True))
        own = {key.value: (key, value) for key, value in pairs}
        for name in own.keys() & new.keys():
            self.change(own[name][1], new[name], own[name][0], node.style == "flow")
        kept = [key.value in new or key.value == "<<" for key, _ in pairs]
        if not any(kept):
            self._edits.append((node.start, node.end, _flow(new)))
            return
        spans = [(key.start, value.end) for key, value in pairs]
        self._delete(node, spans, kept)
        added = {
            name: value
            for name, value in new.items()
            if name not in own and (name not in node.value or node.value[name] != value)
        }
        self._insert_after(node, spans[-1][1], added, self._column(spans[0][0]))

    def _change_list(self, node: Node, new: list[Any]) -> None:
        items, origins = node.children, aligned(node.value, new)
        first = items[0].start
        column = self._column(self._text.rfind("-", 0, first))
        previous = None
        for value, origin in zip(new, origins, strict=True):
            if origin is not None:
                previous = items[origin]
                self.change(previous, value, None, node.style == "flow")
            elif previous:
                self._insert_after(node, previous.end, [value], column)
            else:
                gap = ", " if node.style == "flow" else f"{self.newline}{' ' * column}- "
                self._edits.append((first, first, _flow(value) + gap))
        spans = [(item.start, item.end) for item in items]
        self._delete(node, spans, [index in origins for index in range(len(items))])

    def _insert_after(self, node: Node, end: int, values: Any, column: int) -> None:
        if values and node.style == "flow":
            self._edits.append((end, end, f", {_flow(values)[1:-1]}"))
        elif values:
            end = self._line_end(end)
            self._edits.append((end, end, self._lines(values, column)))

    def _delete(self, node: Node, spans: list[tuple[int, int]], kept: list[bool]) -> None:
        if first := kept.index(True):
            self._edits.append((spans[0][0], spans[first][0], ""))
        for index in range(first + 1, len(spans)):
            if not kept[index]:
                start, end = spans[index - 1][1], spans[index][1]
                if node.style == "block":
                    start, end = self._line_end(start), self._line_end(end)
                self._edits.append((start, end, ""))

    def _with_new_prefixes(self, node: Node, new: Any, in_flow: bool) -> str | None:
        """A text's source, where it only gains or loses words at its start or after an `=`.

        A script so keeps its quotes, its folding and its indentation.
        """
        if node.anchor or not (isinstance(node.value, str) and isinstance(new, str)):
            return None
        quote = node.style if node.style in ("'", '"') else ""
        sources = self._text[node.start + len(quote) : node.end].split("=")
        olds, news = node.value.split("="), new.split("=")
        if not len(sources) == len(olds) == len(news):
            return None
        for index, (source, before, after) in enumerate(zip(sources, olds, news, strict=True)):
            lost, gained = before.removesuffix(after), after.removesuffix(before)
            if after.endswith(before) and _HARMLESS.fullmatch(gained):
                lost = ""
            elif before.endswith(after) and source.startswith(lost):
                gained = ""
            else:
                return None
            at_header = not index and source.startswith(("|", ">", "&", "!"))
            if gained and (at_header or (in_flow and not quote and "," in gained)):
                return None
            sources[index] = gained + source.removeprefix(lost)
        return quote + "=".join(sources)

    def _lines(self, value: Any, column: int) -> str:
        return "".join(self.newline + " " * column + line for line in dump(value).splitlines())

    def _line_end(self, position: int) -> int:
        found = _LINE_END.search(self._text, position)
        assert found
        return found.start()

    def _column(self, position: int) -> int:
        return position - self._text.rfind("\n", 0, position) - 1


def _flow(value: Any) -> str:
    """As JSON, so that a file of JSON stays one."""
    return json.dumps(value, ensure_ascii=False)


def _aliases(node: Node) -> Iterator[tuple[Node, Node]]:
    if node.anchor:
        yield node, node.anchor
    for child in node.children:
        yield from _aliases(child)
