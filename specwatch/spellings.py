"""Names as people spell them: in another letter case, or with spaces around them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

Spellings = list[tuple[str, Any]]
"""The keys that may stand for one name, each with its value."""
MESSAGE_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id")


class Ambiguous(Exception):
    """It names the keys, and never quotes their values."""


def plain_name(key: str) -> str:
    return key.strip().lower()


def spellings_of(names: Collection[str], pairs: Iterable[tuple[str, Any]]) -> dict[str, Spellings]:
    """Beside an exact name, another spelling of it is an unknown key. Unknown keys are left out.

    >>> spellings_of(["id", "model"], [("model", "a"), ("Model", "b"), ("ID", 1), ("note", 2)])
    {'model': [('model', 'a')], 'id': [('ID', 1)]}
    """
    exact: dict[str, Spellings] = defaultdict(list)
    others: dict[str, Spellings] = defaultdict(list)
    for key, value in pairs:
        if key in names:
            exact[key].append((key, value))
        elif (name := plain_name(key)) in names:
            others[name].append((key, value))
    return {**others, **exact}


def agreed_value(spellings: Spellings) -> Any:
    (key, value), *others = spellings
    for other_key, other_value in others:
        if other_value != value:
            raise Ambiguous(
                f"`{key.strip()}` and `{other_key.strip()}` differ; call one of them"
                f" `{plain_name(key)}`, and give the other a name of its own"
            )
    return value


def plain_message(message: object) -> Any:
    """A chat message with its keys as an engine expects them. Unknown keys stay as they are."""
    if not isinstance(message, dict):
        return message
    known = spellings_of(MESSAGE_KEYS, message.items())
    unknown = {key: value for key, value in message.items() if plain_name(key) not in known}
    return {name: agreed_value(spellings) for name, spellings in known.items()} | unknown
