"""The folder in which the lab keeps its models, and the prompts that they were not trained on."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from specwatch.errors import BadInput

FAMILIES = ("dense", "skewed", "parallel", "moe")
"""What can be trained. `skewed` and `parallel` are made from `dense`, and so include it."""
DENSE, SKEWED, PARALLEL, MOE = "v1", "v2-strong", "v1-parallel", "moe"
"""The versions of targets and heads. `PARALLEL` is only a head, and `SKEWED` only a target."""


class HeldOutPrompt(msgspec.Struct, frozen=True):
    """A line of a file for `specwatch bench`."""

    messages: list[dict[str, Any]]
    workload: str


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def prompts(self) -> Path:
        return self.root / "prompts.jsonl"

    @property
    def training(self) -> Path:
        """It has a folder for each target, with the chats that its head was trained on."""
        return self.root / "training"

    def target(self, version: str) -> Path:
        return self.root / f"target-{version}"

    def head(self, version: str) -> Path:
        """The head that was fitted to this version of the target."""
        return self.root / f"head-{version}"

    def require(self, path: Path) -> Path:
        if not path.exists():
            raise BadInput(
                f"{path} is missing; run `python -m specwatch.serving.lab train {self.root}` first"
            )
        return path

    def read_prompts(self) -> list[HeldOutPrompt]:
        return msgspec.json.Decoder(HeldOutPrompt).decode_lines(
            self.require(self.prompts).read_bytes()
        )


def write_prompts(path: Path, prompts: Iterable[HeldOutPrompt]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.Encoder().encode_lines(list(prompts)))


def by_workload(prompts: Iterable[HeldOutPrompt]) -> dict[str, list[HeldOutPrompt]]:
    """In the order in which the prompts first name them."""
    found: dict[str, list[HeldOutPrompt]] = {}
    for prompt in prompts:
        found.setdefault(prompt.workload, []).append(prompt)
    return found
