"""Can this draft serve this target, as far as their configs tell?"""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from specwatch.serving.preflight.shapes import DraftSpec, TargetSpec, Transformer

_QUANTISED_SUFFIX = re.compile(
    r"[-_.](fp8|fp4|nvfp4|mxfp4|awq|gptq|int4|int8|w\d+a\d+|bnb|quantized|bf16)\b.*"
)


class Problem(msgspec.Struct, frozen=True):
    severity: Literal["error", "warning"]
    message: str


class Compatibility(msgspec.Struct, frozen=True):
    verdict: Literal["compatible", "incompatible", "unknown"]
    problems: list[Problem]
    method: str | None = None
    """The one for which the draft was checked."""


def check(
    target: TargetSpec,
    draft: DraftSpec,
    max_model_len: int | None = None,
    wanted: str | None = None,
) -> Compatibility:
    """`wanted` is the method with which the draft is to be served, where that is known."""
    errors = list(_errors(target, draft, max_model_len))
    if wanted and draft.method not in (None, wanted):
        errors.insert(0, f"method: the draft is made for {draft.method}, not {wanted}")
    gaps = list(_gaps(target, draft))
    warnings = [
        *_layer_warnings(target, draft),
        *_context_warnings(target, draft, max_model_len),
        *(_model_warnings if draft.method == "draft_model" else _origin_warnings)(target, draft),
    ]
    return Compatibility(
        "incompatible" if errors else "unknown" if gaps else "compatible",
        [Problem("error", text) for text in errors]
        + [Problem("warning", text) for text in gaps + warnings],
        draft.method,
    )


def _errors(target: TargetSpec, draft: DraftSpec, max_model_len: int | None) -> Iterator[str]:
    shape = target.shape
    if draft.method and _differ(draft.target_hidden_size, shape.hidden_size):
        yield (
            f"hidden size: the draft reads hidden states of size {draft.target_hidden_size}, "
            f"but the target's are {shape.hidden_size}"
        ) + (f". Only its {draft.method} layers would be loaded" if draft.in_a_model else "")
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
    if _differ(draft.tap_count, taps := len(draft.tapped_layers or ())):
        yield f"tapped layers: the draft names {taps}, but num_target_layers is {draft.tap_count}"
    if _exceeds(max_model_len, longest := shape.context.longest):
        yield f"context length: {max_model_len} is more than the target's own {longest}" + (
            f". YaRN's factor does not count: set max_position_embeddings to {shape.context.yarn}"
            if _exceeds(shape.context.yarn, longest)
            else ""
        )


def _gaps(target: TargetSpec, draft: DraftSpec) -> Iterator[str]:
    """What would have to be known to call the pair compatible."""
    if draft.method is None:
        yield "cannot tell: the draft's config is of no known kind of head, and no language model's"
        return
    needed = {
        "the target's vocabulary": target.shape.vocabulary,
        "the draft's vocabulary": draft.shape.vocabulary,
    }
    if draft.method != "draft_model":
        needed["the target's hidden size"] = target.shape.hidden_size
        needed["the draft's hidden size"] = draft.target_hidden_size
    if draft.taps_layers:
        needed["the target's number of layers"] = target.shape.layers
    if missing := [name for name, value in needed.items() if value is None]:
        yield f"cannot tell: the configs do not give {', '.join(missing)}"


def _layer_warnings(target: TargetSpec, draft: DraftSpec) -> Iterator[str]:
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


def _context_warnings(
    target: TargetSpec, draft: DraftSpec, max_model_len: int | None
) -> Iterator[str]:
    served, own = max_model_len or target.shape.context.default, draft.shape.context.longest
    if _exceeds(served, limit := draft.server_limit):
        yield (
            f"context length: the draft reaches {limit} tokens, so vLLM from 0.33 lowers the whole "
            f"server's max_model_len from {served} to {limit}, and refuses longer requests"
        )
    elif limit is None and _exceeds(served, own):
        yield (
            f"context length: the draft's is {own}, but requests may reach {served} tokens. Past "
            "its length acceptance falls, and vLLM before 0.27 can crash. SGLang starts only with "
            "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1"
        )


def _model_warnings(target: TargetSpec, draft: DraftSpec) -> Iterator[str]:
    """A draft model was trained for no target, and needs only the same tokens."""
    ours, theirs = draft.architectures, target.architectures
    if ours and theirs and _family(ours[0]) != _family(theirs[0]):
        yield (
            f"vocabulary: the draft is a {ours[0]} and the target a {theirs[0]}. "
            "Unless they have the same tokenizer, next to nothing will be accepted"
        )
    if (bulk := _bulk(target.shape)) and _bulk(draft.shape) >= bulk:
        yield "size: the draft is no smaller than the target; are the two swapped?"


def _origin_warnings(target: TargetSpec, draft: DraftSpec) -> Iterator[str]:
    named = draft.target_name
    if named and target.name and _base_name(named) != _base_name(target.name):
        yield (
            f"named target: the draft was trained for {named}, not {target.name}. "
            "A fine-tune of the same shape loads, but accepts less"
        )
    made_for, served = draft.target_architectures, target.architectures
    if made_for and served and not set(made_for) & set(served):
        yield f"named target: the draft was trained for a {made_for[0]}, not a {served[0]}"
    if (quantisation := target.quantisation) and not draft.in_a_model:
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


def _family(architecture: str) -> str:
    """The same for Qwen2ForCausalLM and Qwen3MoeForCausalLM."""
    return re.split(r"\d|(?<=[a-z])[A-Z]", architecture)[0].lower()


def _bulk(shape: Transformer) -> int:
    """Roughly in proportion to the work for one token; 0 if unknown."""
    return (shape.layers or 0) * (shape.hidden_size or 0) ** 2


def _last_part(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()


def _base_name(name: str) -> str:
    """The same for a model, its mirrors and its quantised copies."""
    return _QUANTISED_SUFFIX.sub("", _last_part(name)).removeprefix("meta-")


def _differ(one: int | None, other: int | None) -> bool:
    return one is not None and other is not None and one != other


def _exceeds(value: int | None, limit: int | None) -> bool:
    return value is not None and limit is not None and value > limit
