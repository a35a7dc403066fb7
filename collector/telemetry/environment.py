"""What the standard `OTEL_*` variables ask for. Without them nothing is exported or imported."""

import os
from typing import Literal

from specwatch.errors import BadInput

Signal = Literal["traces", "metrics"]
Transport = Literal["http/protobuf", "grpc", "console"]


def exports(signal: Signal) -> bool:
    return transport(signal) is not None


def transport(signal: Signal) -> Transport | None:
    """A signal is on if it has an endpoint, or if its exporter is named."""
    if _read("SDK_DISABLED") == "true":
        return None
    name = signal.upper()
    has_endpoint = _read(f"EXPORTER_OTLP_{name}_ENDPOINT") or _read("EXPORTER_OTLP_ENDPOINT")
    match _read(f"{name}_EXPORTER") or ("otlp" if has_endpoint else "none"):
        case "none":
            return None
        case "prometheus" if signal == "metrics":  # the admin port has them already
            return None
        case "console":
            return "console"
        case "otlp":
            return _protocol(name)
        case other:
            raise BadInput(f"OTEL_{name}_EXPORTER: use otlp, console or none, not {other!r}")


def _protocol(signal_name: str) -> Transport:
    own = f"EXPORTER_OTLP_{signal_name}_PROTOCOL"
    variable = own if _read(own) else "EXPORTER_OTLP_PROTOCOL"
    match _read(variable):
        case "" | "http/protobuf":
            return "http/protobuf"
        case "grpc":
            return "grpc"
        case other:
            raise BadInput(f"OTEL_{variable}: use http/protobuf or grpc, not {other!r}")


def _read(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
