"""Coarse features of a prompt, from which neither its text nor its tokens can be had back."""

import hashlib
from typing import Annotated

import msgspec

_Short = Annotated[str, msgspec.Meta(max_length=32)]


class Features(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: _Short
    """Source and version, such as `text-1` or `token-1`. Kinds never mix in a baseline."""
    vector: Annotated[tuple[int, ...], msgspec.Meta(max_length=256)] = ()
    prompt_hash: _Short | None = None
    prefix_hash: _Short | None = None
    """Of the system prompt, or of the first tokens."""


def keyed_hash(data: bytes, key: bytes | None) -> str | None:
    """A short name for `data` that only the fleet can compute; None while there is no key."""
    if key is None:
        return None
    return hashlib.blake2b(data, key=hashlib.sha256(key).digest(), digest_size=8).hexdigest()
