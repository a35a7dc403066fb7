"""Targets and drafts in one set of words, whichever tool wrote their configs."""

from dataclasses import dataclass
from typing import Any

from specwatch.serving.preflight.configs import ModelConfig
from specwatch.serving.preflight.context import ContextLengths, context_of
from specwatch.serving.preflight.fields import integers, names, section, size, text_section
from specwatch.serving.preflight.formats import head_methods, model_methods

_ROTATIONS = ("transform_config", "quarot", "spinquant", "hadamard")
_UNSTATED_VOCABULARY = {"muse_glimmer_assistant": 202_048}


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
    context: ContextLengths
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
class TargetSpec:
    name: str | None
    architectures: tuple[str, ...]
    shape: Transformer
    quantisation: Quantisation | None


@dataclass(frozen=True)
class DraftSpec:
    method: str | None
    """A profile's method, `eagle` or another of Speculators' types; None if unknown."""
    shape: Transformer
    target_hidden_size: int | None
    """None for a draft model, which reads only tokens."""
    output_vocabulary: int | None = None
    tapped_layers: tuple[int, ...] | None = None
    """As the config writes them."""
    tap_offset: int = 0
    """Added to a tapped layer, it gives the number of layers that have run before the tap."""
    taps_layers: bool = True
    tap_count: int | None = None
    """Where the config must state it beside the tapped layers."""
    target_layers: int | None = None
    target_name: str | None = None
    target_architectures: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    in_a_model: bool = False
    """Its layers lie in the checkpoint of a model that can itself be served."""

    @property
    def server_limit(self) -> int | None:
        """The length to which vLLM lowers the whole server's max_model_len."""
        context = self.shape.context
        if self.method == "draft_model":
            return context.default
        return None if context.extensible else context.yarn or context.default


def target_of(config: ModelConfig) -> TargetSpec:
    values = config.values
    quantisation = section(values, "quantization_config") or section(
        text_section(values), "quantization_config"
    )
    return TargetSpec(
        config.name,
        names(values.get("architectures")),
        _transformer(values),
        _quantisation(quantisation) if quantisation else None,
    )


def draft_of(config: ModelConfig, wanted: str | None = None) -> DraftSpec:
    """As a draft for the `wanted` method if it can be one, or else for its likeliest."""
    values = config.values
    as_head = head_methods(values)
    methods = as_head or model_methods(values)
    method = wanted if wanted in methods else next(iter(methods), None)
    in_a_model = not as_head and method in ("mtp", "dspark")
    shape = _transformer(section(values, "transformer_layer_config") or values)
    verifier = section(section(values, "speculators_config"), "verifier")
    name = verifier.get("name_or_path")
    tapped, offset = _taps(values | text_section(values))
    reads_last_layer = method in ("eagle", "mtp") or (
        section(values, "eagle_config").get("use_aux_hidden_state") is False
    )
    read_size = size(values, "target_hidden_size", "backbone_hidden_size") or shape.hidden_size
    # Some makers write the target's depth there, and others the number of tapped layers.
    layers = size(values, "num_target_layers")
    must_count = "K3DSparkModel" in names(values.get("architectures"))
    is_count = must_count or layers == len(tapped or ())
    return DraftSpec(
        method=method,
        shape=shape,
        target_hidden_size=None if method == "draft_model" else read_size,
        output_vocabulary=size(values, "draft_vocab_size"),
        tapped_layers=tapped,
        tap_offset=offset,
        taps_layers=not (reads_last_layer or in_a_model or method == "draft_model"),
        tap_count=layers if must_count else None,
        target_layers=size(values, "target_num_hidden_layers") or (None if is_count else layers),
        target_name=name if isinstance(name, str) and name else None,
        target_architectures=names(verifier.get("architectures")),
        architectures=names(values.get("architectures")),
        in_a_model=in_a_model,
    )


def _taps(values: dict[str, Any]) -> tuple[tuple[int, ...] | None, int]:
    """The tapped layers and their offset, from the first place that names any."""
    eagle, dflash = section(values, "eagle_config"), section(values, "dflash_config")
    places = (
        (values, "eagle_aux_hidden_state_layer_ids", 0),
        (values, "aux_hidden_state_layer_ids", 0),
        (eagle, "eagle_aux_hidden_state_layer_ids", 0),
        (dflash, "target_layer_ids", 1),
        (values, "dspark_target_layer_ids", 0 if values.get("model_type") == "deepseek_v41" else 1),
        (values, "target_layer_ids", 1),
        (dflash, "layer_ids", 0),
        (eagle, "layer_ids", 0),
    )
    for place, key, offset in places:
        if layers := integers(place.get(key)):
            return layers, offset
    return None, 0


def _transformer(values: dict[str, Any]) -> Transformer:
    text = text_section(values)
    hidden_size = size(text, "hidden_size", "n_embd", "d_model")
    heads = size(text, "num_attention_heads", "n_head")
    experts = size(text, "num_experts", "num_local_experts", "n_routed_experts") or 0
    layers = size(text, "num_hidden_layers", "n_layer", "num_layers")
    layers = layers or len(names(text.get("layers_block_type"))) or None
    vocabulary = size(text, "vocab_size") or size(values, "vocab_size")
    windowed = [kind != "full_attention" for kind in names(text.get("layer_types"))]
    return Transformer(
        hidden_size=hidden_size,
        layers=layers,
        vocabulary=vocabulary or _UNSTATED_VOCABULARY.get(str(values.get("model_type"))),
        context=context_of(values),
        heads=heads,
        kv_heads=size(text, "num_key_value_heads") or heads,
        head_size=size(text, "head_dim") or (heads and hidden_size and hidden_size // heads),
        mlp_size=(experts and size(text, "moe_intermediate_size"))
        or size(text, "intermediate_size"),
        experts=experts,
        windowed_layers=(layers or 0) * sum(windowed) // max(1, len(windowed)),
        tied_embeddings=text.get("tie_word_embeddings") is True,
        latent_attention=size(text, "kv_lora_rank") is not None,
    )


def _quantisation(stated: dict[str, Any]) -> Quantisation:
    method = str(stated.get("quant_method") or "an unnamed method").lower()
    groups = section(stated, "config_groups")
    weights = next((section(section(groups, name), "weights") for name in groups), stated)
    bits: float | None = size(weights, "bits", "num_bits", "w_bit")
    if bits and (group := size(weights, "group_size")):
        bits += 20 / group  # a 16-bit scale and a 4-bit zero point
    rotated = any(stated.get(word) or word in method for word in _ROTATIONS)
    known = {"fp8": 8.0, "fbgemm_fp8": 8.0, "mxfp4": 4.25}
    return Quantisation(method, bits or known.get(method), method == "mxfp4", rotated)
