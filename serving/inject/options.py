"""What the user asks for, by flags for all workloads or by annotations for one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

ANNOTATION = "specwatch.dev/"


class Unplaced(Exception):
    """A pod may hold an engine, but is left as it is. The message says how to settle that."""


class Skipped(Exception):
    """A pod needs nothing, for the reason given."""


@dataclass(frozen=True)
class InjectOptions:
    image: str
    monitor: str
    container: str | None = None
    upstream: str | None = None
    deployment: str | None = None
    skip: tuple[str, ...] = ()
    kserve_standard: bool = False
    tokens: str = "specwatch-tokens"
    settings: str = "specwatch-settings"
    pull_secret: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cpu: str | None = None
    memory: str | None = None


def how_to_say(name: str, value: str) -> str:
    """The two ways to say something, for a message."""
    return f"--{name} {value}, or the annotation {ANNOTATION}{name}"
