"""Put a profile through the preflight: is its draft compatible, and does it all fit?"""

import os
from dataclasses import replace

from specwatch.errors import BadInput, CannotTell
from specwatch.serving.launch import engine_version
from specwatch.serving.preflight import memory
from specwatch.serving.preflight.compatibility import Compatibility, Problem, check
from specwatch.serving.preflight.configs import ModelConfig, read_config
from specwatch.serving.preflight.formats import draft_subfolder, own_methods
from specwatch.serving.preflight.shapes import (
    DraftSpec,
    Quantisation,
    TargetSpec,
    draft_of,
    target_of,
)
from specwatch.serving.profiles.command import has_older_runner, may_scale_by_yarn
from specwatch.serving.profiles.profile import IN_THE_TARGET, WITHOUT_DRAFT, Profile

_OLDEST_VLLM = "0.26"
_ALLOWS_LONGER = {
    "vllm": "VLLM_ALLOW_LONG_MAX_MODEL_LEN",
    "sglang": "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN",
}
_OVERRIDES_CONFIG = ("--hf-overrides", "--json-model-override-args")
_TYPICAL_DRAFT_LAYERS = {"eagle3": 1, "p-eagle": 4, "dflash": 5}


def check_profile(profile: Profile, version: str | None, *, download: bool) -> Compatibility | None:
    """None for a method without a draft."""
    if profile.method in WITHOUT_DRAFT:
        return None
    try:
        config = read_config(profile.target, download=download)
        draft_config = _draft_config(profile, config, download)
    except CannotTell as error:
        return Compatibility("unknown", [Problem("warning", f"cannot tell: {error}")])
    if draft_config is None:
        message = f"method: the target's config shows no {profile.method} layers; set `draft`"
        return Compatibility("incompatible", [Problem("error", message)], profile.method)
    target = _target(profile, config)
    if _may_exceed_context(profile, target, version):
        context = replace(target.shape.context, longest=None)
        target = replace(target, shape=replace(target.shape, context=context))
    draft = draft_of(draft_config, profile.method)
    return check(target, draft, profile.max_model_len, profile.method)


def _draft_config(profile: Profile, target: ModelConfig, download: bool) -> ModelConfig | None:
    if profile.draft_model:
        return read_config(profile.draft_model, download=download)
    if subfolder := draft_subfolder(target.values, profile.method):
        return read_config(profile.target, download=download, subfolder=subfolder)
    return target if profile.method in own_methods(target.values) else None


def _may_exceed_context(profile: Profile, target: TargetSpec, version: str | None) -> bool:
    """Whether this engine, as it will be started, may take a length past the config's."""
    context, length = target.shape.context, profile.max_model_len
    if not (length and context.longest and length > context.longest):
        return False
    if os.environ.get(_ALLOWS_LONGER[profile.engine], "").lower() in ("1", "true"):
        return True
    if any(word.replace("_", "-").startswith(_OVERRIDES_CONFIG) for word in profile.arguments):
        return True
    is_within_yarn = profile.engine == "vllm" and length <= (context.yarn or 0)
    return is_within_yarn and may_scale_by_yarn(version or engine_version("vllm"))


def estimate_memory(profile: Profile, version: str | None = None) -> list[memory.Fit]:
    """Downloads nothing: without local configs it uses the profile's, and a typical draft."""
    try:
        config = read_config(profile.target, download=False)
    except CannotTell:
        if not profile.target_config:
            raise
        config = ModelConfig(profile.target, profile.target_config)
    target = _target(profile, config)
    models = [memory.target_footprint(target.shape, target.quantisation)]
    if profile.method in IN_THE_TARGET:
        raise CannotTell(f"the size of a {profile.method} draft is not known")
    if profile.method == "draft_model" and profile.draft_model:
        draft = target_of(read_config(profile.draft_model, download=False))
        models.append(memory.target_footprint(draft.shape, draft.quantisation))
    elif profile.draft_model:
        models.append(memory.draft_footprint(_draft(profile.draft_model, profile.method, target)))
    if not (context := profile.max_model_len or target.shape.context.default):
        raise CannotTell("neither the profile nor the config gives a context length")
    sampler_bytes = 0.0
    if has_older_runner(profile, version, mixture=bool(target.shape.experts)):
        speculating = profile.method != "none"
        sampler_bytes = memory.older_sampler_bytes(target.shape, speculating=speculating)
    return memory.fits(
        target.shape,
        models,
        gpus=profile.gpus,
        memory_share=profile.memory_share,
        context=context,
        cache_value_bytes=1 if profile.kv_cache == "fp8" else 2,
        sampled_k=profile.largest_k if profile.sample_drafts else 0,
        sampler_bytes=sampler_bytes,
    )


def memory_depends_on_version(profile: Profile) -> bool:
    try:
        return estimate_memory(profile, _OLDEST_VLLM) != estimate_memory(profile)
    except (CannotTell, BadInput):
        return False


def _target(profile: Profile, config: ModelConfig) -> TargetSpec:
    target = target_of(config)
    if profile.quantization and not target.quantisation:
        return replace(target, quantisation=Quantisation(profile.quantization, bits=8))
    return target


def _draft(source: str, method: str, target: TargetSpec) -> DraftSpec:
    try:
        return draft_of(read_config(source, download=False))
    except CannotTell:
        hidden_size = target.shape.hidden_size or 0
        shape = replace(
            target.shape,
            layers=_TYPICAL_DRAFT_LAYERS[method],
            mlp_size=4 * hidden_size,
            windowed_layers=0,
        )
        return DraftSpec(method, shape, hidden_size, None if method == "dflash" else 32_000)
