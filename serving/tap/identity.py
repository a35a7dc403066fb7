"""Who the engine is: its model, and the versions of target and draft."""

import multiprocessing
import re
import secrets
from pathlib import Path
from typing import Any

from specwatch.serving.tap.sender import log
from specwatch.serving.tap.weights import DIGEST_CHARS, digest_weights
from specwatch.tap_messages import Hello

_HUB_SNAPSHOT = re.compile(r"/models--([^/]+)/snapshots/([0-9a-f]{40})(/.+)?$")
_SAMPLING_DEFAULTS = {"draft_sample_method": "greedy", "rejection_sample_method": "standard"}


def identify(config: Any, engine_version: str) -> Hello:
    """Describe a `VllmConfig`. It reads files, so keep it off the engine's threads."""
    hello = Hello(
        process=secrets.token_hex(8),
        rank=_rank(config.parallel_config),
        model=config.model_config.served_model_name,
        target=model_version(config.model_config),
        engine_version=engine_version,
    )
    if speculation := config.speculative_config:
        hello.method = _method(speculation)
        hello.k = speculation.num_speculative_tokens
        draft = speculation.draft_model_config
        # A method without a model of its own, such as ngram, points at the target's.
        if draft is not None and draft is not config.model_config:
            hello.draft = model_version(draft)
    return hello


def _method(speculation: Any) -> str:
    """With the settings that move acceptance, since a change of those is no skew."""
    parallel = speculation.method == "eagle3" and getattr(speculation, "parallel_drafting", False)
    parts = ["p-eagle" if parallel else speculation.method]
    for setting, default in _SAMPLING_DEFAULTS.items():
        if (value := getattr(speculation, setting, default)) != default:
            parts.append(value)
    return "+".join(map(str, parts))


def model_version(model: Any) -> str:
    """`org/name@commit` from the hub, or `Architecture@digest` from a folder.

    A folder's path is no part of it: a copy of the same weights is the same version.
    """
    try:
        version = _stored_version(model)
    except OSError as error:
        version = _architecture(model)
        log.warning(
            "Specwatch tap: cannot read the weights, so their version is unknown: %s", error
        )
    # A quantised checkpoint is already another version, and vLLM names its method by the GPU.
    at_load = model.quantization and not getattr(model.hf_config, "quantization_config", None)
    return f"{version}+{model.quantization}" if at_load else version


def _stored_version(model: Any) -> str:
    if model.model_weights:
        return str(model.model_weights)  # Streamed from object storage.
    place = Path(model.model)
    if not place.exists():
        cached = _hub_snapshot(model)
        if cached is None:
            return str(model.model)
        place = cached
    # Offline, vLLM puts the snapshot's path in place of the hub name.
    if snapshot := _HUB_SNAPSHOT.search(str(place.absolute())):
        repository, commit, subfolder = snapshot.groups("")
        return f"{repository.replace('--', '/')}{subfolder}@{commit[:DIGEST_CHARS]}"
    digest = digest_weights(place)
    return f"{_architecture(model)}@{digest}" if digest else _architecture(model)


def _hub_snapshot(model: Any) -> Path | None:
    """The folder that vLLM read from the hub's cache. This never uses the network."""
    from huggingface_hub import try_to_load_from_cache

    revision = getattr(model.revision, "resolved", model.revision)
    for name in ("config.json", "params.json"):
        try:
            found = try_to_load_from_cache(model.model, name, revision=revision)
        except ValueError:
            return None  # Not the name of a repository.
        if isinstance(found, str):
            return Path(found).parent
    return None


def _architecture(model: Any) -> str:
    return str(model.architectures[0]) if model.architectures else "model"


def _rank(parallel: Any) -> int | None:
    rank: int = parallel.data_parallel_index
    # The ranks of a dense model are each told that they are alone; only the process's name is left.
    named_as_rank = "_DP" in multiprocessing.current_process().name
    return rank if rank or parallel.data_parallel_size > 1 or named_as_rank else None
