"""Can this draft serve this target, as far as their configs tell?"""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from specwatch.serving.preflight.shapes import Draft, Target

_QUANTISED_SUFFIX = re.compile(
    r"[-_.](fp8|fp4|nvfp4|mxfp4|awq|gptq|int4|int8|w\d+a\d+|bnb|quantized|bf16)\b.*"
)


class Problem(msgspec.Struct, frozen=True):
    severity: Literal["error", "warning"]
    message: str


class Report(msgspec.Struct, frozen=True):
    verdict: Literal["compatible", "incompatible", "unknown"]
    problems: list[Problem]


def check(target: Target, draft: Draft, max_model_len: int | None = None) -> Report:
    errors = list(_errors(target, draft, max_model_len))
    gaps = list(_gaps(target, draft))
    warnings = [
        *_layer_warnings(target, draft),
        *_context_warnings(target, draft, max_model_len),
        *_origin_warnings(target, draft),
    ]
    return Report(
        "incompatible" if errors else "unknown" if gaps else "compatible",
        [Problem("error", text) for text in errors]
        + [Problem("warning", text) for text in gaps + warnings],
    )


def _errors(target: Target, draft: Draft, max_model_len: int | None) -> Iterator[str]:
    shape = target.shape
    if draft.method and _differ(draft.target_hidden_size, shape.hidden_size):
        yield (
            f"hidden size: the draft reads hidden states of size {draft.target_hidden_size}, "
            f"but the target's are {shape.hidden_size}"
        )
    if _differ(draft.shape.vocabulary, shape.vocabulary):
        yield (
            f"vocabulary: the draft was made for {draft.shape.vocabulary} tokens, "
            f"but the target has {shape.vocabulary}"
        )
    elif _exceeds(draft.output_vocabulary, shape.vocabulary):
        yield (
            f"vocabulary: the draft proposes from {draft.output_vocabulary} tokens, "
            f"but the target has only {shape.vocabulary}"
        )
    if outside := [
        layer
        for layer in draft.tapped_layers or ()
        if layer + draft.tap_offset < 0 or _exceeds(layer + draft.tap_offset, shape.layers)
    ]:
        yield f"tapped layers: {outside} are out of range for a target of {shape.layers} layers"
    elif _differ(draft.target_layers, shape.layers):
        yield (
            f"tapped layers: the draft was made for a target of {draft.target_layers} layers, "
            f"not {shape.layers}"
        )
    if _exceeds(max_model_len, shape.context):
        yield f"context length: {max_model_len} is more than the target's own {shape.context}"


def _gaps(target: Target, draft: Draft) -> Iterator[str]:
    """What would have to be known to call the pair compatible."""
    if draft.method is None:
        yield ("cannot tell: the draft's config is none of Speculators, SpecForge, EAGLE or DFlash")
        return
    needed = {
        "the target's hidden size": target.shape.hidden_size,
        "the target's vocabulary": target.shape.vocabulary,
        "the target's number of layers": target.shape.layers,
        "the draft's hidden size": draft.target_hidden_size,
        "the draft's vocabulary": draft.shape.vocabulary,
    }
    if missing := [name for name, value in needed.items() if value is None]:
        yield f"cannot tell: the configs do not give {', '.join(missing)}"


def _layer_warnings(target: Target, draft: Draft) -> Iterator[str]:
    layers = target.shape.layers
    if not (draft.method and draft.taps_layers and layers):
        return
    if draft.tapped_layers is None:
        yield (
            f"tapped layers: the draft names none, so vLLM guesses 2, {layers // 2} and "
            f"{layers - 3}. If it was trained on others, next to nothing will be accepted"
        )
    elif layers in draft.tapped_layers and not draft.tap_offset:
        yield (
            f"tapped layers: {layers} is the output of the target's last layer. vLLM can tap it; "
            "check that the draft was not made for a deeper target"
        )


def _context_warnings(target: Target, draft: Draft, max_model_len: int | None) -> Iterator[str]:
    served = max_model_len or target.shape.context
    if _exceeds(served, draft.shape.context):
        yield (
            f"context length: the draft's max_position_embeddings is {draft.shape.context}, but "
            f"requests may reach {served} tokens. Past its length acceptance falls, and vLLM "
            "before 0.27 can crash"
        )


def _origin_warnings(target: Target, draft: Draft) -> Iterator[str]:
    named = draft.target_name
    if named and target.name and _base_name(named) != _base_name(target.name):
        yield (
            f"named target: the draft was trained for {named}, not {target.name}. "
            "A fine-tune of the same shape loads, but accepts less"
        )
    made_for, served = draft.target_architectures, target.architectures
    if made_for and served and not set(made_for) & set(served):
        yield f"named target: the draft was trained for a {made_for[0]}, not a {served[0]}"
    if quantisation := target.quantisation:
        if quantisation.rotated:
            yield (
                f"quantisation: {quantisation.method} with rotations can change the target's "
                "hidden states, so that a draft trained without them accepts nothing"
            )
        elif not (named and target.name and _last_part(named) == _last_part(target.name)):
            yield (
                f"quantisation: the target is quantised ({quantisation.method}), and the draft "
                "may have been trained on other weights. Measure acceptance before a rollout"
            )


def _last_part(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()


def _base_name(name: str) -> str:
    """The same for a model, its mirrors and its quantised copies."""
    return _QUANTISED_SUFFIX.sub("", _last_part(name)).removeprefix("meta-")


def _differ(one: int | None, other: int | None) -> bool:
    return one is not None and other is not None and one != other


def _exceeds(value: int | None, limit: int | None) -> bool:
    return value is not None and limit is not None and value > limit
