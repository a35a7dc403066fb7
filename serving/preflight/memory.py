"""Estimate a GPU's memory for weights and KV cache, from the shapes of target and draft."""

from dataclasses import dataclass

import msgspec

from specwatch.errors import CannotTell
from specwatch.serving.preflight.shapes import DraftSpec, Quantisation, Transformer

GIB = 2**30
GPUS_GIB = {"H100": 79.2, "H200": 139.8}
"""What CUDA offers a process, which is a little less than the card's name says."""
_HALF_BYTES, _FLOAT_BYTES = 2, 4
_STEP_TOKENS, _REQUESTS = 8192, 1024  # the most that vLLM puts in a step on these cards
# These two are fitted to vLLM's log for Llama 3.3 70B on an H200.
_GRAPH_BYTES_PER_LAYER = 0.025 * GIB
_FIXED_OVERHEAD_BYTES = 0.37 * GIB  # library workspaces, and vLLM's own margin
# vLLM's older model runner samples a full batch once. These are its bytes for each logit.
_SAMPLER_BYTES, _SPECULATING_SAMPLER_BYTES = 14.5, 30.5


class Fit(msgspec.Struct, frozen=True, kw_only=True):
    """For each GPU of a tensor-parallel group."""

    gpu: str
    budget_gib: float
    weights_gib: float
    overhead_gib: float
    kv_cache_gib: float
    """What is left for the cache; negative if the weights alone do not fit."""
    kv_cache_tokens: int
    full_requests: float
    """How many requests of the longest context fit at once."""
    fits: bool


@dataclass(frozen=True)
class Footprint:
    """Of a whole model, over all its GPUs."""

    weights_bytes: float
    cache_values_per_token: int


@dataclass(frozen=True)
class _Sizes:
    hidden: int
    layers: int
    vocabulary: int
    query: int
    key_value: int
    mlp: int


def target_footprint(shape: Transformer, quantisation: Quantisation | None) -> Footprint:
    size = _sizes(shape)
    if quantisation and not quantisation.bits:
        raise CannotTell(f"the size of {quantisation.method} weights is not known")
    mlp_bytes = quantisation.bits / 8 if quantisation and quantisation.bits else _HALF_BYTES
    attention_bytes = _HALF_BYTES if quantisation and quantisation.experts_only else mlp_bytes
    attention = 2 * size.hidden * (size.query + size.key_value)
    mlp = 3 * size.hidden * size.mlp * max(1, shape.experts)
    embeddings = size.vocabulary * size.hidden * (1 if shape.tied_embeddings else 2)
    return Footprint(
        size.layers * (attention * attention_bytes + mlp * mlp_bytes) + embeddings * _HALF_BYTES,
        2 * size.key_value * (size.layers - shape.windowed_layers),
    )


def draft_footprint(draft: DraftSpec) -> Footprint:
    """The embedding is the target's own; a DFlash draft shares the output layer too."""
    size = _sizes(draft.shape)
    attention = 2 * size.hidden * (size.query + size.key_value)
    parameters = size.layers * (attention + 3 * size.hidden * size.mlp)
    taps = len(draft.tapped_layers) if draft.tapped_layers else 3
    parameters += taps * (draft.target_hidden_size or size.hidden) * size.hidden
    if draft.method != "dflash":  # its first layer reads the embedding beside the hidden state
        parameters += size.hidden * (size.query + 2 * size.key_value)
    if draft.output_vocabulary or draft.method != "dflash":
        parameters += (draft.output_vocabulary or size.vocabulary) * size.hidden
    return Footprint(parameters * _HALF_BYTES, 2 * size.key_value * size.layers)


def fits(
    target: Transformer,
    models: list[Footprint],
    *,
    gpus: int,
    memory_share: float,
    context: int,
    cache_value_bytes: int,
    sampled_k: int = 0,
    sampler_bytes: float = 0,
) -> list[Fit]:
    """With sampled drafts, vLLM keeps the logits of `sampled_k` of them for every request."""
    size = _sizes(target)
    weights = sum(model.weights_bytes for model in models) / gpus
    # With more GPUs than key-value heads, each GPU keeps a copy of one head.
    cache_shards = min(gpus, target.kv_heads or gpus)
    token_bytes = sum(m.cache_values_per_token for m in models) * cache_value_bytes / cache_shards
    overhead = _overhead_bytes(size, gpus, sampler_bytes)
    overhead += _REQUESTS * sampled_k * size.vocabulary * _FLOAT_BYTES

    def fit(gpu: str) -> Fit:
        budget = GPUS_GIB[gpu] * GIB * memory_share
        room = budget - weights - overhead
        tokens = max(0, int(room / token_bytes))
        return Fit(
            gpu=gpu,
            budget_gib=round(budget / GIB, 1),
            weights_gib=round(weights / GIB, 1),
            overhead_gib=round(overhead / GIB, 1),
            kv_cache_gib=round(room / GIB, 1),
            kv_cache_tokens=tokens,
            full_requests=round(tokens / context, 1),
            fits=tokens >= context,
        )

    return [fit(gpu) for gpu in GPUS_GIB]


def older_sampler_bytes(target: Transformer, *, speculating: bool) -> float:
    """What vLLM's older model runner reserves for sampling. Each GPU has all the logits."""
    per_logit = _SPECULATING_SAMPLER_BYTES if speculating else _SAMPLER_BYTES
    return _REQUESTS * _sizes(target).vocabulary * per_logit


def _overhead_bytes(size: _Sizes, gpus: int, sampler_bytes: float) -> float:
    step = _STEP_TOKENS * (4 * size.hidden + 3 * size.mlp / gpus)
    # vLLM reserves the peak of its first step, in which the compiler may copy the embedding.
    compiling = size.hidden * (size.vocabulary / gpus + 2 * _STEP_TOKENS)
    graphs = size.layers * _GRAPH_BYTES_PER_LAYER
    peak = max(step * _HALF_BYTES, compiling * _HALF_BYTES, sampler_bytes)
    return peak + graphs + _FIXED_OVERHEAD_BYTES


def _sizes(shape: Transformer) -> _Sizes:
    if shape.latent_attention or shape.windowed_layers >= (shape.layers or 1):
        raise CannotTell("the estimate knows only models with ordinary full-attention layers")
    head_size = shape.head_size or 0
    query, key_value = (shape.heads or 0) * head_size, (shape.kv_heads or 0) * head_size
    sizes = (shape.hidden_size, shape.layers, shape.vocabulary, query, key_value, shape.mlp_size)
    if not all(sizes):
        raise CannotTell("the config does not give the sizes of all layers")
    return _Sizes(*filter(None, sizes))
