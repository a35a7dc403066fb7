"""Read settings from specwatch.yaml, then `SPECWATCH_*` variables, then flags. The later wins."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from msgspec import inspect

from specwatch.errors import BadInput
from specwatch.files import read_file
from specwatch.settings.faults import Key
from specwatch.settings.model import Settings
from specwatch.settings.yaml_file import (
    BAD_SCALAR,
    MAX_FILE_BYTES,
    Origins,
    convert,
    read_yaml,
    without_wrappers,
)

DEFAULT_FILE = Path("specwatch.yaml")
PREFIX = "SPECWATCH_"


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """A flag that is None was not given."""
    path = config or (Path(named) if (named := os.environ.get(f"{PREFIX}CONFIG")) else None)
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    values, origins = read_yaml(path, Settings) if path else ({}, {})
    for key, kind in setting_keys():
        if found := _from_environment(key, kind):
            _override(values, origins, key, *found)
    for name, value in flags.items():
        if value is not None:
            _override(values, origins, (name,), f"--{name.replace('_', '-')}", value)
    return convert(values, Settings, origins)


def setting_keys(section: type = Settings, path: Key = ()) -> Iterator[tuple[Key, inspect.Type]]:
    """Every setting that is not itself a section, with its type."""
    info = inspect.type_info(section)
    assert isinstance(info, inspect.StructType)
    for field in info.fields:
        kind = without_wrappers(field.type)
        if isinstance(kind, inspect.StructType):
            yield from setting_keys(kind.cls, (*path, field.name))
        else:
            yield (*path, field.name), kind


def variable_name(key: Key) -> str:
    return PREFIX + "_".join(map(str, key)).upper()


def _from_environment(key: Key, kind: inspect.Type) -> tuple[str, object] | None:
    """Unknown variables are left alone: Kubernetes sets SPECWATCH_PORT and more for a Service."""
    name = variable_name(key)
    text = os.environ.get(name)
    if not text and (secret_file := os.environ.get(f"{name}_FILE")):
        name = f"{name}_FILE"
        try:
            text = read_file(Path(secret_file), MAX_FILE_BYTES).decode().strip()
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None
        if not text:
            raise BadInput(f"{name}: {secret_file} is empty")
    if not text:
        return None
    if isinstance(kind, inspect.StrType):
        return name, text
    try:
        return name, yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, *BAD_SCALAR):
        raise BadInput(f"{name}: the value is not valid YAML") from None


def _override(
    values: dict[str, Any], origins: Origins, key: Key, origin: str, value: object
) -> None:
    for section in map(str, key[:-1]):
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values[str(key[-1])] = value
    origins[key] = origin
