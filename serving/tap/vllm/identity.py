"""Who the engine is: its model, and the versions of target and draft."""

import multiprocessing
from typing import Any

from specwatch.methods import counted_method, with_config, with_settings
from specwatch.serving.tap.checkpoint import Checkpoint, or_without_config
from specwatch.serving.tap.vllm.configuration import (
    changed_settings,
    checkpoint_config,
    serving_config,
)
from specwatch.tap_messages import Hello

_SAMPLING_DEFAULTS = {"draft_sample_method": "greedy", "rejection_sample_method": "standard"}


def identify(config: Any, engine_version: str) -> Hello:
    """Describe a `VllmConfig`. It reads files, so keep it off the engine's threads."""
    hello = Hello(
        process="",  # the reporter's to fill
        rank=_rank(config.parallel_config),
        model=config.model_config.served_model_name,
        target=_configured_version(config.model_config, config),
        engine_version=engine_version,
    )
    if speculation := config.speculative_config:
        hello.method = _configured_method(config, engine_version)
        hello.k = speculation.num_speculative_tokens
        draft = speculation.draft_model_config
        # A method without a model of its own, such as ngram, points at the target's.
        if draft is not None and draft is not config.model_config:
            hello.draft = _configured_version(draft)
    return hello


def _configured_method(config: Any, engine_version: str) -> str:
    """With the settings that move acceptance, since a change of those is no skew."""
    speculation = config.speculative_config
    method = _method(speculation)
    with or_without_config():
        settings = changed_settings(speculation)
        # vLLM 0.32 and 0.33 can still be made to count as the releases before them did.
        has_older_runner = not getattr(config, "use_v2_model_runner", True)
        if has_older_runner and counted_method(method, engine_version) != method:
            settings["runner"] = "v1"
        return with_settings(method, settings)
    return method


def _method(speculation: Any) -> str:
    parallel = speculation.method == "eagle3" and getattr(speculation, "parallel_drafting", False)
    parts = ["p-eagle" if parallel else speculation.method]
    for setting, default in _SAMPLING_DEFAULTS.items():
        if (value := getattr(speculation, setting, default)) != default:
            parts.append(value)
    return "+".join(map(str, parts))


def _configured_version(model: Any, serving: Any = None) -> str:
    """`serving` is the `VllmConfig`, for the target. Its settings are no part of the draft."""
    checkpoint = checkpoint_of(model)
    version = checkpoint.version()
    with or_without_config():
        folder = checkpoint.place()
        config = checkpoint_config(model, folder)
        if config and serving is not None:
            config = {"checkpoint": config, **serving_config(serving, folder)}
        if config:
            return with_config(version, config)
    return version


def checkpoint_of(model: Any) -> Checkpoint:
    # A quantised checkpoint is already another version, and vLLM names its method by the GPU.
    stored_quantized = getattr(model.hf_config, "quantization_config", None)
    return Checkpoint(
        str(model.model),
        getattr(model.revision, "resolved", model.revision),
        str(model.architectures[0]) if model.architectures else "model",
        str(model.model_weights or "") or None,
        None if stored_quantized else model.quantization,
    )


def _rank(parallel: Any) -> int | None:
    rank: int = parallel.data_parallel_index
    # The ranks of a dense model are each told that they are alone; only the process's name is left.
    named_as_rank = "_DP" in multiprocessing.current_process().name
    return rank if rank or parallel.data_parallel_size > 1 or named_as_rank else None
