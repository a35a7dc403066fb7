"""The prompts that probes send: the built-in ones, or those of the user's file."""

import hashlib
import logging
from collections.abc import Mapping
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
LONG_OUTPUT_TOKENS = 320
"""An output needs room to fall into a loop."""
_ADDITIONS = (
    "",
    "\n\nAnswer in detail.",
    "\n\nExplain your answer step by step.",
)
VARIATIONS = 1 + len(_ADDITIONS)
_PART_OF_A_CHAT = ("tools", "documents", "continue_final_message", "add_generation_prompt")
"""The chat template puts these into the prompt. How to generate is the probe's own affair."""

log = logging.getLogger(__name__)


class ProbePrompt(msgspec.Struct, frozen=True):
    name: str
    """A hash of the request, so an edited prompt is never paired with its former self."""
    path: str
    body: dict[str, Any]
    timed: bool = False
    """It is streamed, and kept from the prefix cache, which a canary has not yet filled."""

    @property
    def is_chat(self) -> bool:
        return "messages" in self.body

    def in_other_form(self) -> "ProbePrompt":
        """Text as a chat, or a chat as a transcript. It is another probe, with another name."""
        if not self.is_chat:
            return self._saying([{"role": "user", "content": self.body["prompt"]}])
        turns = (
            f"{str(message.get('role', 'user')).capitalize()}: {_text_of(message.get('content'))}"
            for message in self.body["messages"]
            if isinstance(message, dict)
        )
        return self._saying("\n\n".join((*turns, "Assistant:")))

    def for_gate(self, variation: int) -> "ProbePrompt":
        """Variation 0 is the prompt itself. The others give longer outputs, each another one."""
        content = self.body["messages" if self.is_chat else "prompt"]
        if not variation:
            return _prompt(content, self.body, timed=True)
        addition = _ADDITIONS[variation - 1]
        if not self.is_chat:  # text is to be continued, so its end must stay
            content = f"Example {variation}\n\n{content}" if addition else content
        elif isinstance(last := content[-1], dict) and isinstance(last.get("content"), str):
            content = [*content[:-1], last | {"content": last["content"] + addition}]
        return _prompt(content, self.body, LONG_OUTPUT_TOKENS, timed=True)

    def _saying(self, content: str | list[dict[str, Any]]) -> "ProbePrompt":
        return _prompt(content, self.body, self.body["max_tokens"], timed=self.timed)


def load_prompts(file: str | None) -> list[ProbePrompt]:
    path = BUILT_IN if file is None else Path(file).expanduser()
    rows = read_prompts(path, MAX_FILE_BYTES, log.warning)
    if unused := sorted({name for row in rows for name in row.fields} - {*_PART_OF_A_CHAT}):
        log.warning(
            "probes are short, greedy and sent to the base model, so they leave out these fields "
            "of %s: %s",
            path,
            ", ".join(unused),
        )
    found = (_prompt(row.content, row.fields) for row in rows)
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


def _prompt(
    content: str | list[dict[str, Any]],
    fields: Mapping[str, Any],
    tokens: int = OUTPUT_TOKENS,
    *,
    timed: bool = False,
) -> ProbePrompt:
    is_text = isinstance(content, str)
    path, key = ("/v1/completions", "prompt") if is_text else ("/v1/chat/completions", "messages")
    body = {key: content, "temperature": 0, "max_tokens": tokens}
    if not is_text:
        body |= {name: fields[name] for name in _PART_OF_A_CHAT if name in fields}
    if "tools" in body:  # so that the engine needs no parser, and a call stays in the output
        body["tool_choice"] = "none"
    digest = hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()
    return ProbePrompt(digest[:16], path, body, timed)
