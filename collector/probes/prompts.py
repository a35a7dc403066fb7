"""The prompts that probes send: the built-in ones, or those of the user's file."""

import codecs
import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from specwatch.errors import BadInput

MIN_PROMPTS, MAX_PROMPTS = 16, 256
MAX_FILE_BYTES = 8 * 2**20
OUTPUT_TOKENS = 96
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


class Prompt(msgspec.Struct, frozen=True):
    name: str
    """A hash of the request, so an edited prompt is never paired with its former self."""
    path: str
    body: dict[str, Any]

    def as_chat(self) -> "Prompt":
        if "messages" in self.body:
            return self
        return _prompt(_Line(messages=[{"role": "user", "content": self.body["prompt"]}]))


class _Line(msgspec.Struct):
    prompt: str | None = None
    messages: list[dict[str, Any]] | None = None


def load_prompts(file: str | None) -> list[Prompt]:
    """Errors name the line, and never quote it."""
    if file is None:
        built_in = files("specwatch.collector.probes").joinpath("built_in.jsonl")
        return _parse(built_in.read_text(encoding="utf-8"), "built_in.jsonl")
    prompts = _parse(_read_text(Path(file).expanduser()), file)
    if not MIN_PROMPTS <= len(prompts) <= MAX_PROMPTS:
        raise BadInput(
            f"{file} has {len(prompts)} different prompts; "
            f"probes need {MIN_PROMPTS} to {MAX_PROMPTS}"
        )
    return prompts


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB")
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_utf16 else "utf-8")
    except OSError as error:
        raise BadInput(f"cannot read the probes' prompts in {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as that") from None


def _parse(text: str, file: str) -> list[Prompt]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = [line.lstrip("\ufeff").strip() for line in text.split("\n")]
    first = next(filter(None, lines), "")
    is_json = file.lower().endswith(_JSON_SUFFIXES) or first.startswith('{"')
    prompts = [
        _prompt(_decode(line, f"{file}, line {number}") if is_json else _Line(prompt=line))
        for number, line in enumerate(lines, 1)
        if line
    ]
    return list({prompt.name: prompt for prompt in prompts}.values())


def _decode(text: str, place: str) -> _Line:
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
        line = msgspec.convert({key.strip().lower(): v for key, v in fields.items()}, _Line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{place}: expected one JSON object a line: {error}") from None
    if bool(line.prompt) == bool(line.messages):
        raise BadInput(f"{place}: give either `prompt` or `messages`")
    return line


def _prompt(line: _Line) -> Prompt:
    """Plain prompts avoid the chat template, which may be missing or may hold today's date."""
    path = "/v1/chat/completions" if line.messages else "/v1/completions"
    body: dict[str, Any] = {"messages": line.messages} if line.messages else {"prompt": line.prompt}
    body |= {"temperature": 0, "max_tokens": OUTPUT_TOKENS}
    digest = hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()
    return Prompt(digest[:16], path, body)
