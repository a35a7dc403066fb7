"""Reduce a request to the few kilobytes that its record needs, so that no body leaves here.

Images, audio, tools and token ids are skipped by the parser, and never become objects.
"""

import re
from typing import Annotated, Any, TypedDict, TypeVar

import msgspec
from msgspec.json import Decoder

from specwatch.collector.relay.events import NULL, UNREADABLE, Fields
from specwatch.collector.relay.messages import RequestSummary
from specwatch.features import Excerpt, excerpt_of
from specwatch.record import Count, fit_name
from specwatch.roles import Role

MAX_OBJECTS = 2**16
"""Messages and their parts. To build more would hold up the other requests."""
MAX_CHOICES = 2**16
_LEAST_OBJECT_BYTES = 16
_USER_CHARS = 1024
_FILLED = re.compile(rb"[\[{]\s*[^\]}\s]")
_LIST_OF_PROMPTS = re.compile(rb'\[\s*["\[]')
_GRAMMARS = ("json_schema", "regex", "ebnf", "structural_tag")
_GENERATE_NAMES = {"input_ids": "prompt", "text": "prompt", "max_new_tokens": "max_tokens"}
_T = TypeVar("_T")


class _Part(TypedDict, total=False):
    text: Any


class _Turn(TypedDict, total=False):
    role: Any
    content: str | list[_Part | str] | _Part | None


_TEXT: Decoder[str] = Decoder(str)
_FLAG: Decoder[bool] = Decoder(bool, strict=False)
_TEMPERATURE: Decoder[float] = Decoder(Annotated[float, msgspec.Meta(ge=0, le=1e6)], strict=False)
_NUMBER: Decoder[float] = Decoder(float, strict=False)
_COUNT: Decoder[int] = Decoder(Count, strict=False)
_PROMPT: Decoder[str | list[Any]] = Decoder(str | list[_Turn | str])
_SYSTEM: Decoder[str | list[Any]] = Decoder(str | list[_Part | str])
_OBJECT: Decoder[Fields] = Decoder(Fields)


def summarize_request(body: bytes, request: Fields) -> RequestSummary:
    """`request` is the top level of `body`. A field of an odd type costs only itself."""
    model = _read(request, _TEXT, "model")
    extras = _read(request, _OBJECT, "vllm_xargs", "custom_params") or {}
    crowded = len(body) > MAX_OBJECTS * _LEAST_OBJECT_BYTES and _has_too_many_objects(body)
    return RequestSummary(
        model=model and fit_name(model),
        user=(_read(request, _TEXT, "user") or "")[:_USER_CHARS],
        workload=fit_name(_read(extras, _TEXT, "specwatch_workload") or ""),
        temperature=_read(request, _TEMPERATURE, "temperature"),
        top_p=_read(request, _NUMBER, "top_p"),
        max_tokens=_read(
            request, _COUNT, "max_completion_tokens", "max_tokens", "max_output_tokens"
        ),
        structured=_is_structured(request),
        ignore_eos=bool(_read(request, _FLAG, "ignore_eos")),
        role=_role(request),
        bootstrapped=request.get("bootstrap_room", NULL) != NULL,
        tools=_is_filled(request, "tools"),
        prompt=None if crowded else _excerpt(request),
    )


def count_choices(request: Fields) -> int:
    """How many outputs the engine makes side by side: `n` for each prompt."""
    n = bytes(request.get("n", NULL))
    count = int(n) if n.isdigit() and len(n) < 6 else 1
    if "prompt" in request and _LIST_OF_PROMPTS.match(request["prompt"]):
        count *= len(msgspec.json.decode(request["prompt"], type=list[msgspec.Raw]))
    return min(max(count, 1), MAX_CHOICES)


def generate_as_completion(request: Fields) -> Fields:
    """SGLang's `/generate` in the words of `/v1/completions`. The engine gets it as it came."""
    sampling = _read(request, _OBJECT, "sampling_params") or {}
    given = {name: value for name, value in (*request.items(), *sampling.items()) if value != NULL}
    given |= {ours: given[theirs] for theirs, ours in _GENERATE_NAMES.items() if theirs in given}
    if not given.keys().isdisjoint(_GRAMMARS):
        given["response_format"] = msgspec.Raw(b'{"type":"grammar"}')
    return given


def _read(request: Fields, decoder: Decoder[_T], *names: str) -> _T | None:
    """The first of them that is there, and is not empty unless all are."""
    value = None
    for name in names:
        if name in request:
            try:
                value = decoder.decode(request[name])
            except UNREADABLE:
                continue
            if value:
                break
    return value


def _role(request: Fields) -> Role:
    """By vLLM's fields and TensorRT-LLM's."""
    transfer = _read(request, _OBJECT, "kv_transfer_params") or {}
    part = _read(_read(request, _OBJECT, "disaggregated_params") or {}, _TEXT, "request_type")
    if _read(transfer, _FLAG, "do_remote_prefill") or part == "generation_only":
        return "decode"
    prefills = _read(transfer, _FLAG, "do_remote_decode") or part == "context_only"
    return "prefill" if prefills else "both"


def _excerpt(request: Fields) -> Excerpt | None:
    prompt = _read(request, _PROMPT, "messages", "input", "prompt")  # None for token ids
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str):
        prompt = prompt[0]
    if not prompt:
        return None
    if system := _read(request, _SYSTEM, "system", "instructions"):
        turns = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
        prompt = [{"role": "system", "content": system}, *turns]
    return excerpt_of(prompt)


def _has_too_many_objects(body: bytes) -> bool:
    """By braces. `find` runs through an image many times faster than `count` does."""
    at = 0
    return all(at := body.find(b"{", at) + 1 for _ in range(MAX_OBJECTS))


def _is_structured(request: Fields) -> bool:
    """Whether a grammar constrains the output."""
    formatted = _type_of(request, "response_format") not in (None, "text")
    forces_tool = _type_of(request, "tool_choice") not in (None, "auto", "none")
    return formatted or forces_tool or _is_filled(request, "structured_outputs")


def _type_of(request: Fields, name: str) -> str | None:
    """Of a field that is a word, or an object with a `type`."""
    fields = _read(request, _OBJECT, name)
    return _read(fields, _TEXT, "type") if fields else _read(request, _TEXT, name)


def _is_filled(request: Fields, name: str) -> bool:
    return name in request and _FILLED.match(request[name]) is not None
