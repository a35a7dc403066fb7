"""The base of every group of settings."""

import msgspec


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Give each field a `msgspec.Meta(description=...)`: the schema and the docs are made from it.

    A `__post_init__` may raise ValueError; its message is shown with the section's line.
    """
