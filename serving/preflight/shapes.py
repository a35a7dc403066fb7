"""Targets and drafts in one set of words, whichever tool wrote their configs."""

import re
from dataclasses import dataclass
from typing import Any

from specwatch.record import fit_name
from specwatch.serving.preflight.configs import Config

_TEXT_SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")
_ROTATIONS = ("transform_config", "quarot", "spinquant", "hadamard")
_INTEGER = re.compile(r" *-?[0-9]{1,15}(\.0)? *")


@dataclass(frozen=True)
class Quantisation:
    method: str
    bits: float | None
    """For each weight, with its scales."""
    experts_only: bool = False
    rotated: bool = False


@dataclass(frozen=True)
class Transformer:
    """What a config does not say is None."""

    hidden_size: int | None
    layers: int | None
    vocabulary: int | None
    context: int | None
    heads: int | None = None
    kv_heads: int | None = None
    head_size: int | None = None
    mlp_size: int | None = None
    experts: int = 0
    windowed_layers: int = 0
    """Layers whose cache does not grow with the context."""
    tied_embeddings: bool = False
    latent_attention: bool = False


@dataclass(frozen=True)
class Target:
    name: str | None
    architectures: tuple[str, ...]
    shape: Transformer
    quantisation: Quantisation | None


@dataclass(frozen=True)
class Draft:
    method: str | None
    """`eagle`, `eagle3`, `p-eagle`, `dflash` or another of Speculators' types; None if unknown."""
    shape: Transformer
    target_hidden_size: int | None
    output_vocabulary: int | None = None
    tapped_layers: tuple[int, ...] | None = None
    """As the config writes them."""
    tap_offset: int = 0
    """Added to a tapped layer, it gives the number of layers that have run before the tap."""
    taps_layers: bool = True
    target_layers: int | None = None
    target_name: str | None = None
    target_architectures: tuple[str, ...] = ()


def target_of(config: Config) -> Target:
    values = config.values
    quantisation = _section(values, "quantization_config") or _section(
        _text_section(values), "quantization_config"
    )
    return Target(
        config.name,
        _names(values.get("architectures")),
        _transformer(values),
        _quantisation(quantisation) if quantisation else None,
    )


def draft_of(config: Config) -> Draft:
    values = config.values
    shape = _transformer(_section(values, "transformer_layer_config") or values)
    verifier = _section(_section(values, "speculators_config"), "verifier")
    eagle, dflash = _section(values, "eagle_config"), _section(values, "dflash_config")
    before_layer = (
        _integers(values.get("eagle_aux_hidden_state_layer_ids"))
        or _integers(values.get("aux_hidden_state_layer_ids"))
        or _integers(eagle.get("eagle_aux_hidden_state_layer_ids"))
    )
    after_layer = _integers(dflash.get("target_layer_ids"))
    name = verifier.get("name_or_path")
    return Draft(
        method=(method := _method(values)),
        shape=shape,
        target_hidden_size=_size(values, "target_hidden_size") or shape.hidden_size,
        output_vocabulary=_size(values, "draft_vocab_size"),
        tapped_layers=before_layer or after_layer,
        tap_offset=0 if before_layer else 1,
        taps_layers=method != "eagle" and eagle.get("use_aux_hidden_state") is not False,
        target_layers=_size(values, "num_target_layers"),
        target_name=name if isinstance(name, str) and name else None,
        target_architectures=_names(verifier.get("architectures")),
    )


def _method(values: dict[str, Any]) -> str | None:
    if isinstance(kind := values.get("speculators_model_type"), str):
        return {"peagle": "p-eagle"}.get(kind.lower(), kind.lower())
    architectures = " ".join(_names(values.get("architectures"))).lower()
    if "dflash" in architectures or "dflash_config" in values:
        return "dflash"
    if "peagle" in architectures or "ptd_token_id" in values:
        return "p-eagle"
    # The first EAGLE-3 heads call themselves LlamaForCausalLM, but no other model has this key.
    if "eagle3" in architectures or "draft_vocab_size" in values:
        return "eagle3"
    # EAGLE-1 and -2 have no mark at all but their single layer.
    if "eagle" in architectures or (architectures and _size(values, "num_hidden_layers") == 1):
        return "eagle"
    return None


def _transformer(values: dict[str, Any]) -> Transformer:
    text = _text_section(values)
    hidden_size = _size(text, "hidden_size", "n_embd", "d_model")
    heads = _size(text, "num_attention_heads", "n_head")
    experts = _size(text, "num_experts", "num_local_experts", "n_routed_experts") or 0
    layers = _size(text, "num_hidden_layers", "n_layer", "num_layers")
    windowed = [kind != "full_attention" for kind in _names(text.get("layer_types"))]
    return Transformer(
        hidden_size=hidden_size,
        layers=layers,
        vocabulary=_size(text, "vocab_size") or _size(values, "vocab_size"),
        context=_context(text),
        heads=heads,
        kv_heads=_size(text, "num_key_value_heads") or heads,
        head_size=_size(text, "head_dim") or (heads and hidden_size and hidden_size // heads),
        mlp_size=(experts and _size(text, "moe_intermediate_size"))
        or _size(text, "intermediate_size"),
        experts=experts,
        windowed_layers=(layers or 0) * sum(windowed) // max(1, len(windowed)),
        tied_embeddings=text.get("tie_word_embeddings") is True,
        latent_attention=_size(text, "kv_lora_rank") is not None,
    )


def _context(text: dict[str, Any]) -> int | None:
    positions = _size(text, "max_position_embeddings", "n_positions")
    rope = _section(text, "rope_scaling") or _section(text, "rope_parameters")
    kind = rope.get("rope_type", rope.get("type"))
    # As vLLM has it: the factors of Llama 3, LongRoPE and Gemma 3 are in the positions already.
    is_gemma = "gemma3" in str(text.get("model_type"))
    is_scaled = kind in ("yarn", "linear", "dynamic") and not is_gemma
    if not (positions and is_scaled and _is_size(rope.get("factor"))):
        return positions
    original = _size(rope, "original_max_position_embeddings") if kind == "yarn" else None
    return max(positions, int((original or positions) * rope["factor"]))


def _quantisation(section: dict[str, Any]) -> Quantisation:
    method = str(section.get("quant_method") or "an unnamed method").lower()
    groups = _section(section, "config_groups")
    weights = next((_section(_section(groups, name), "weights") for name in groups), section)
    bits: float | None = _size(weights, "bits", "num_bits", "w_bit")
    if bits and (group := _size(weights, "group_size")):
        bits += 20 / group  # a 16-bit scale and a 4-bit zero point
    rotated = any(section.get(word) or word in method for word in _ROTATIONS)
    known = {"fp8": 8.0, "fbgemm_fp8": 8.0, "mxfp4": 4.25}
    return Quantisation(method, bits or known.get(method), method == "mxfp4", rotated)


def _text_section(values: dict[str, Any]) -> dict[str, Any]:
    for name in _TEXT_SECTIONS:
        values = _section(values, name) or values
    return values


def _section(values: dict[str, Any], key: str) -> dict[str, Any]:
    section = values.get(key)
    return section if isinstance(section, dict) else {}


def _size(values: dict[str, Any], *keys: str) -> int | None:
    for key in keys:
        value = _as_integer(values.get(key))
        if value is not None and _is_size(value):
            return int(value)
    return None


def _as_integer(value: Any) -> Any:
    """`"17"` and `17.0` are 17."""
    is_whole = isinstance(value, str | float) and _INTEGER.fullmatch(str(value))
    return int(float(value)) if is_whole else value


def _is_size(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 1 <= value < 2**40


def _integers(value: object) -> tuple[int, ...] | None:
    items = tuple(map(_as_integer, value)) if isinstance(value, list) else ()
    return items if items and all(isinstance(item, int) for item in items) else None


def _names(value: object) -> tuple[str, ...]:
    return tuple(fit_name(str(item)) for item in value) if isinstance(value, list) else ()
