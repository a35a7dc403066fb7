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
"""Longer outputs show a loss no more clearly: prompts differ in it far more than steps do."""


class Prompt(msgspec.Struct, frozen=True):
    name: str
    """A hash of the request, so an edited prompt is never paired with its former self."""
    path: str
    body: dict[str, Any]

    @property
    def is_chat(self) -> bool:
        return "messages" in self.body

    def in_other_form(self) -> "Prompt":
        """Text as a chat, or a chat as a transcript. It is another probe, with another name."""
        if not self.is_chat:
            return _prompt([{"role": "user", "content": self.body["prompt"]}])
        turns = (
            f"{str(message.get('role', 'user')).capitalize()}: {_text_of(message.get('content'))}"
            for message in self.body["messages"]
            if isinstance(message, dict)
        )
        return _prompt("\n\n".join((*turns, "Assistant:")))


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


def _text_of(content: object) -> str:
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return str(content or "")


def _prompt(content: str | list[dict[str, Any]]) -> Prompt:
    is_text = isinstance(content, str)
    path, key = ("/v1/completions", "prompt") if is_text else ("/v1/chat/completions", "messages")
    body = {key: content, "temperature": 0, "max_tokens": OUTPUT_TOKENS}
    digest = hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()
    return Prompt(digest[:16], path, body)
