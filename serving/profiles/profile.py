"""What a profile says, and how it is found and read."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from specwatch.errors import BadInput
from specwatch.settings.conversion import convert, override, take
from specwatch.settings.section import Section
from specwatch.settings.yaml_file import read_yaml

EngineName = Literal["vllm", "sglang"]
Method = Literal[
    "eagle3", "p-eagle", "dflash", "dspark", "mtp", "draft_model", "ngram", "suffix", "none"
]
DEFAULT_K = {
    "eagle3": 3,
    "p-eagle": 7,
    "dflash": 7,
    "dspark": 7,
    "mtp": 1,
    "draft_model": 3,
    "ngram": 3,
    "suffix": 8,
    "none": 0,
}
WITHOUT_DRAFT = ("ngram", "suffix", "none")
IN_THE_TARGET = ("mtp", "dspark")
"""Unless a draft is named, the engine looks for these in the target's own checkpoint."""
LARGEST_BATCH = 4096
_BUILT_IN = Path(__file__).parent
_BATCH_RANGE = re.compile(r"(\d{1,4})(?:-(\d{1,4})|(\+))?")
_METHODS_OWN: dict[str, Any] = {"draft": None, "k": None, "k_by_batch": {}, "sample_drafts": False}
"""The keys that are meant for a profile's own method, with their defaults."""
_K = Annotated[int, Meta(ge=0, le=64)]


class Profile(Section, frozen=True, kw_only=True):
    """docs/serving.md describes each key."""

    target: str
    name: str | None = None
    engine: EngineName = "vllm"
    method: Method = "eagle3"
    draft: str | None = None
    drafts: dict[Method, str] = {}
    sglang_drafts: dict[Method, str] = {}
    k: Annotated[int, Meta(ge=1, le=64)] | None = None
    k_by_batch: dict[str, _K] = {}
    sample_drafts: bool = False
    max_model_len: Annotated[int, Meta(ge=1)] | None = None
    gpus: Annotated[int, Meta(ge=1, le=64)] = 1
    memory_share: Annotated[float, Meta(gt=0, le=1)] = 0.9
    quantization: Literal["fp8"] | None = None
    kv_cache: Literal["auto", "fp8"] = "auto"
    arguments: tuple[str, ...] = ()
    target_config: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.method not in WITHOUT_DRAFT + IN_THE_TARGET and not self.draft_model:
            others = ", ".join([*self._drafts, *WITHOUT_DRAFT])
            raise ValueError(
                f"no {self.method} draft is named for {self.engine}; "
                f"set `draft`, or use one of the methods {others}"
            )
        self.k_ranges()
        if self.sample_drafts and (self.engine, self.method) != ("vllm", "eagle3"):
            raise ValueError("`sample_drafts` is for eagle3 on vLLM")
        if self.method == "p-eagle" and set(self.k_by_batch.values()) - {0, self.largest_k}:
            raise ValueError(
                "vLLM starts with P-EAGLE and a varying k, but crashes at the first step with a "
                "smaller one; give `k_by_batch` one k, and 0 where speculation should stop"
            )

    @property
    def draft_model(self) -> str | None:
        if self.method in WITHOUT_DRAFT:
            return None
        return self.draft or self._drafts.get(self.method)

    @property
    def _drafts(self) -> dict[Method, str]:
        return (self.engine == "sglang" and self.sglang_drafts) or self.drafts

    @property
    def largest_k(self) -> int:
        return max(self.k_by_batch.values(), default=0) or self.k or DEFAULT_K[self.method]

    def falling_back_to(self, method: Method) -> "Profile | None":
        """None where there is nothing to fall back from."""
        if self.method in (method, "none"):
            return None
        return replace(self, method=method, **_METHODS_OWN)

    def k_ranges(self) -> list[tuple[int, int, int]]:
        """`k_by_batch` as (first batch, last batch, k)."""
        ranges = []
        for text, k in self.k_by_batch.items():
            if not (match := _BATCH_RANGE.fullmatch(text.replace(" ", ""))):
                raise ValueError(f"`k_by_batch`: `{text}` is no range such as 1, 2-8 or 33+")
            first, last, open_ended = match.groups()
            ranges.append((int(first), LARGEST_BATCH if open_ended else int(last or first), k))
        ranges.sort()
        expected = 1
        for first, last, _ in ranges:
            if first != expected or last < first:
                raise ValueError(f"`k_by_batch` has a gap or an overlap at batch {expected}")
            expected = last + 1
        return ranges


def built_in_profiles() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.yaml"))


def load_profile(source: str, **overrides: object) -> Profile:
    """`source` is a file or a built-in name. An override that is None was not given."""
    path = _BUILT_IN / f"{source.lower()}.yaml"
    if source.lower() not in built_in_profiles() or Path(source).is_file():
        path = Path(source).expanduser()
        if not path.is_file():
            raise BadInput(f"{source} is no file, and none of {', '.join(built_in_profiles())}")
    values = read_yaml(path)
    given = {name: value for name, value in overrides.items() if value is not None}
    if "method" in given:
        own: str = convert(take(values, "method") or "eagle3", Method, source)
        for name in _METHODS_OWN if given["method"] != own else ():
            take(values, name)
    if "k" in given:
        take(values, "k_by_batch")
    for name, value in given.items():
        override(values, (name,), value, f"--{name.replace('_', '-')}")
    return convert(values, Profile, source)
