"""A baseline as the file of `baseline export` and `import`, and as it is kept once replaced."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from specwatch.drift.baseline.model import FORMAT, Baseline
from specwatch.drift.rollout.baseline_history import References
from specwatch.errors import BadInput


class _Export(msgspec.Struct):
    specwatch_baseline: int
    deployment: str
    baseline: msgspec.Raw


class _Kept(_Export):
    """Its `baseline` is null where only counters or probes had a reference."""

    references: list[References] = []
    """The first lacks its baseline, which stands beside them as in an export."""


def write_kept(deployment: str, references: Sequence[References]) -> bytes:
    first, *earlier = references
    body = msgspec.Raw(msgspec.json.encode(first.baseline))
    rest = [replace(first, baseline=None), *earlier]
    return msgspec.json.encode(_Kept(FORMAT, deployment, body, rest))


def read_kept(data: bytes) -> list[References]:
    """One that was kept as a plain export has no reference for counters and probes."""
    first, *earlier = msgspec.json.decode(data, type=_Kept).references or [References()]
    export = export_of_kept(data)
    return [replace(first, baseline=read_export(export) if export else None), *earlier]


def export_of_kept(data: bytes) -> bytes | None:
    """None if it holds no baseline of requests."""
    export = msgspec.json.decode(data, type=_Export)
    return None if bytes(export.baseline) == b"null" else msgspec.json.encode(export)


def write_export(deployment: str, baseline: Baseline) -> bytes:
    body = msgspec.Raw(msgspec.json.encode(baseline))
    return msgspec.json.encode(_Export(FORMAT, deployment, body))


def read_export(data: bytes) -> Baseline:
    """It reads every format up to its own."""
    try:
        export = msgspec.json.decode(data, type=_Export)
        if export.specwatch_baseline == FORMAT:
            return msgspec.json.decode(export.baseline, type=Baseline)
        if export.specwatch_baseline == 1:
            from specwatch.drift.migrations.baseline_v1 import BaselineV1, upgrade

            return upgrade(msgspec.json.decode(export.baseline, type=BaselineV1))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"this is not what `specwatch baseline export` writes: {error}") from None
    raise BadInput(
        f"the baseline has format {export.specwatch_baseline}, and this release reads up to"
        f" {FORMAT}; import it with the release that exported it"
    )
