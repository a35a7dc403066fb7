"""Who the engine is: its model, and the versions of target and draft."""

import contextlib
import multiprocessing
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from specwatch.methods import counted_method, with_config, with_settings
from specwatch.serving.tap.configuration import (
    CONFIG_FILES,
    changed_settings,
    checkpoint_config,
    serving_config,
)
from specwatch.serving.tap.journal import describe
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
    with _or_without_config():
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
    version = model_version(model)
    with _or_without_config():
        folder = _place(model)
        config = checkpoint_config(model, folder)
        if config and serving is not None:
            config = {"checkpoint": config, **serving_config(serving, folder)}
        if config:
            return with_config(version, config)
    return version


@contextlib.contextmanager
def _or_without_config() -> Iterator[None]:
    """A name without its configuration still names the weights, so the tap stays on."""
    try:
        yield
    except Exception as error:
        log.warning("Specwatch tap: a change of configuration will not show: %s", describe(error))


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
    if (place := _place(model)) is None:
        return str(model.model)
    # Offline, vLLM puts the snapshot's path in place of the hub name.
    if snapshot := _HUB_SNAPSHOT.search(str(place.absolute())):
        repository, commit, subfolder = snapshot.groups("")
        return f"{repository.replace('--', '/')}{subfolder}@{commit[:DIGEST_CHARS]}"
    digest = digest_weights(place)
    return f"{_architecture(model)}@{digest}" if digest else _architecture(model)


def _place(model: Any) -> Path | None:
    place = Path(model.model)
    return place if place.exists() else _hub_snapshot(model)


def _hub_snapshot(model: Any) -> Path | None:
    """The folder that vLLM read from the hub's cache. This never uses the network."""
    from huggingface_hub import try_to_load_from_cache

    revision = getattr(model.revision, "resolved", model.revision)
    for name in CONFIG_FILES:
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
