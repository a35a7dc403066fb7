"""The prompts that probes send: the built-in ones, or those of the user's file."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from specwatch.errors import BadInput
from specwatch.prompts import read_prompts

BUILT_IN = Path(__file__).with_name("built_in.jsonl")
MIN_PROMPTS, MAX_PROMPTS = 16, 256
MAX_FILE_BYTES = 8 * 2**20
OUTPUT_TOKENS = 96


class Prompt(msgspec.Struct, frozen=True):
    name: str
    """A hash of the request, so an edited prompt is never paired with its former self."""
    path: str
    body: dict[str, Any]

    def as_chat(self) -> "Prompt":
        if "messages" in self.body:
            return self
        return _prompt([{"role": "user", "content": self.body["prompt"]}])


def load_prompts(file: str | None) -> list[Prompt]:
    path = BUILT_IN if file is None else Path(file).expanduser()
    found = (_prompt(prompt.content) for prompt in read_prompts(path, MAX_FILE_BYTES))
    prompts = list({prompt.name: prompt for prompt in found}.values())
    if not MIN_PROMPTS <= len(prompts) <= MAX_PROMPTS:
        raise BadInput(
            f"{path} has {len(prompts)} different prompts; "
            f"probes need {MIN_PROMPTS} to {MAX_PROMPTS}"
        )
    return prompts


def _prompt(content: str | list[dict[str, Any]]) -> Prompt:
    """Plain prompts avoid the chat template, which may be missing or may hold today's date."""
    is_text = isinstance(content, str)
    path, key = ("/v1/completions", "prompt") if is_text else ("/v1/chat/completions", "messages")
    body = {key: content, "temperature": 0, "max_tokens": OUTPUT_TOKENS}
    digest = hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()
    return Prompt(digest[:16], path, body)
