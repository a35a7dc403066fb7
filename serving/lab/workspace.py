"""The folder in which the lab keeps its corpus and its models."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from specwatch.errors import BadInput

WORKLOADS = ("python", "cpp", "prose")
FAMILIES = ("dense", "skewed", "parallel", "moe")
"""What can be trained. `skewed` and `parallel` are made from `dense`, and so include it."""


class Prompt(msgspec.Struct, frozen=True):
    """Text that no model was trained on."""

    prompt: str
    workload: str


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def tokenizer(self) -> Path:
        return self.root / "tokenizer"

    @property
    def tokens(self) -> Path:
        return self.root / "tokens.npz"

    @property
    def prompts(self) -> Path:
        return self.root / "prompts.jsonl"

    @property
    def training_report(self) -> Path:
        return self.root / "training.json"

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

    def read_prompts(self) -> list[Prompt]:
        return msgspec.json.Decoder(Prompt).decode_lines(self.require(self.prompts).read_bytes())
