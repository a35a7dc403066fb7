"""A baseline as a file, which `specwatch baseline export` writes and `import` reads."""

import msgspec

from specwatch.drift.baseline import FORMAT, Baseline
from specwatch.errors import BadInput
from specwatch.files import as_utf8


class _Export(msgspec.Struct):
    specwatch_baseline: int
    deployment: str
    baseline: msgspec.Raw


def write_export(deployment: str, baseline: Baseline) -> bytes:
    body = msgspec.Raw(msgspec.json.encode(baseline))
    return msgspec.json.encode(_Export(FORMAT, deployment, body))


def read_export(data: bytes) -> Baseline:
    """It reads every format up to its own."""
    try:
        export = msgspec.json.decode(as_utf8(data), type=_Export)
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
