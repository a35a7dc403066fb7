"""Find and read a model's config.json: in a folder, as a file, or on the Hugging Face hub."""

import json
import os
import re
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from specwatch.errors import BadInput, CannotTell
from specwatch.files import read_file
from specwatch.record import fit_name

MAX_CONFIG_BYTES = 16 * 2**20  # quantised models list every module, which takes a few MiB
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
_RENEW = "set HF_TOKEN to a new one, or unset it and run `hf auth login`"


@dataclass(frozen=True)
class ModelConfig:
    name: str | None
    """The model's name, as far as its place or its config gives one."""
    values: dict[str, Any]
    folder: Path | None = None
    """Where its weights may lie."""


def is_hub_name(source: str) -> bool:
    """A mistyped relative path is not sent to the hub if its first folder exists."""
    looks_so = _HUB_NAME.fullmatch(source) and not source.endswith(".json")
    return bool(looks_so) and not os.path.exists(Path(source).parent)  # noqa: PTH110


def read_config(source: str, *, download: bool = True, subfolder: str | None = None) -> ModelConfig:
    """Raise CannotTell where the hub is out of reach, or not to be asked and nothing is cached."""
    if is_hub_name(source):
        return ModelConfig(source, _parse(_from_hub(source, subfolder, download)))
    # Unlike Path's methods, these do not raise where a path is forbidden or names no user.
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    file = path / "config.json" if os.path.isdir(path) else path  # noqa: PTH112
    if subfolder:
        file = file.parent / subfolder / "config.json"
    values = _parse(file)
    folder = file.parent.resolve() if file.name == "config.json" else None
    return ModelConfig(_local_name(folder, values), values, folder)


def _local_name(folder: Path | None, values: dict[str, Any]) -> str | None:
    for part in folder.parts if folder else ():
        if part.startswith("models--"):  # the hub's cache
            return part.removeprefix("models--").replace("--", "/")
    stated = values.get("_name_or_path")
    if isinstance(stated, str) and stated:
        return stated
    return folder.name if folder else None


def _parse(file: Path) -> dict[str, Any]:
    data = read_file(file, MAX_CONFIG_BYTES)
    if data.startswith(b"version https://git-lfs"):
        raise BadInput(f"{file} is a Git LFS pointer; run `git lfs pull`")
    try:
        # The standard library, as Transformers uses it: it takes `Infinity`.
        values = json.loads(data, object_pairs_hook=_plain_object)
    except json.JSONDecodeError as error:
        raise BadInput(f"{file}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise BadInput(f"{file} is not a model's config.json") from None
    if not isinstance(values, dict):
        raise BadInput(f"{file}: expected a JSON object")
    return values


def _plain_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An exact key wins over another spelling of it."""
    return {
        key.strip().lower(): fit_name(value) if isinstance(value, str) else value
        for key, value in sorted(pairs, key=lambda pair: pair[0] == pair[0].strip().lower())
    }


def _from_hub(name: str, subfolder: str | None, download: bool) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(
            hf_hub_download(name, "config.json", subfolder=subfolder, local_files_only=not download)
        )
    except (OSError, errors.HFValidationError) as error:
        raise _hub_failure(name, error, download) from None
    except UnicodeEncodeError:
        raise CannotTell(f"the hub token has a character that no token has; {_RENEW}") from None


def _hub_failure(name: str, error: Exception, download: bool) -> Exception:
    from huggingface_hub import errors

    # The library reports some refusals as a missing model, and others as a lost connection.
    answer = next(
        (e.response for e in (error, error.__cause__) if isinstance(e, errors.HfHubHTTPError)), None
    )
    status = answer.status_code if answer and "authorization" in answer.request.headers else None
    if status == HTTPStatus.UNAUTHORIZED:
        return CannotTell(f"the hub refused your token for {name} as invalid or expired; {_RENEW}")
    if isinstance(error, errors.GatedRepoError):
        step = "with the account of your token" if status else "and set HF_TOKEN"
        return CannotTell(f"{name} is gated: accept its licence, {step}")
    if status == HTTPStatus.FORBIDDEN:
        return CannotTell(f"the hub refused your token for {name}: it lacks the right to read it")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return BadInput(f"{name} is no file or folder, and no model that the hub shows us")
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return BadInput(f"{name} has no config.json")
    if not download:
        return CannotTell(f"{name} is not downloaded yet; `specwatch check` fetches its config")
    return CannotTell(f"{name} is no file or folder, and the hub does not give it")
