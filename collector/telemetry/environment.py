"""What the standard `OTEL_*` variables ask for. Without them nothing is exported or imported.

The specification says to warn of a value that cannot be used, and to go on as if it were unset.
The SDK raises for many, so they are taken out of the environment before it reads them.
"""

import logging
import os
import re
from dataclasses import dataclass
from typing import Literal

from specwatch.otel_plugins import ignore_otel_plugins

log = logging.getLogger(__name__)

OtelSignal = Literal["traces", "metrics"]
Transport = Literal["http/protobuf", "grpc", "console"]
SIGNALS: tuple[OtelSignal, ...] = ("traces", "metrics")
_MAX_NUMBER = 2**31 - 1
_DEFAULT_SPAN_BATCH, _DEFAULT_SPAN_QUEUE = 512, 2048


@dataclass(frozen=True)
class _OneOf:
    words: tuple[str, ...]
    several: bool = False

    def allows(self, value: str) -> bool:
        return set(_words(value) if self.several else [value]) <= set(self.words)

    def __str__(self) -> str:
        return f"one of {', '.join(self.words)}"


@dataclass(frozen=True)
class _Number:
    least: float
    most: int = _MAX_NUMBER
    whole: bool = True

    def allows(self, value: str) -> bool:
        try:
            return self.least <= (int(value) if self.whole else float(value)) <= self.most
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"a {'whole ' if self.whole else ''}number from {self.least} to {self.most}"


_OTLP = "EXPORTER_OTLP_(TRACES_|METRICS_)?"
_SAMPLERS = ("always_on", "always_off", "traceidratio")
_RULES: dict[str, _OneOf | _Number] = {
    "TRACES_EXPORTER": _OneOf(("otlp", "console", "none"), several=True),
    # The admin port has the metrics for Prometheus already.
    "METRICS_EXPORTER": _OneOf(("otlp", "console", "prometheus", "none"), several=True),
    f"{_OTLP}PROTOCOL": _OneOf(("http/protobuf", "grpc")),
    f"{_OTLP}COMPRESSION": _OneOf(("gzip", "deflate", "none")),
    f"{_OTLP}TIMEOUT": _Number(0.001, whole=False),
    "TRACES_SAMPLER": _OneOf((*_SAMPLERS, *(f"parentbased_{name}" for name in _SAMPLERS))),
    "TRACES_SAMPLER_ARG": _Number(0, 1, whole=False),
    "BSP_SCHEDULE_DELAY": _Number(0),
    "BSP_(EXPORT_TIMEOUT|MAX_QUEUE_SIZE|MAX_EXPORT_BATCH_SIZE)": _Number(1),
    "METRIC_EXPORT_(INTERVAL|TIMEOUT)": _Number(1, whole=False),
    "METRICS_EXEMPLAR_FILTER": _OneOf(("trace_based", "always_on", "always_off")),
    r"\w+_(COUNT|LENGTH)_LIMIT": _Number(0),
}


def exports(signal: OtelSignal) -> bool:
    return bool(transports(signal))


def transports(signal: OtelSignal) -> list[Transport]:
    """A signal is on if it has an endpoint, or if its exporter is named."""
    if _read("SDK_DISABLED") == "true":
        return []
    name = signal.upper()
    exporters = _words(_read(f"{name}_EXPORTER") or ("otlp" if _endpoint(signal) else "none"))
    protocol = _read(f"EXPORTER_OTLP_{name}_PROTOCOL") or _read("EXPORTER_OTLP_PROTOCOL")
    ways: dict[str, Transport] = {
        "otlp": "grpc" if protocol == "grpc" else "http/protobuf",
        "console": "console",
    }
    return [way for exporter, way in ways.items() if exporter in exporters]


def has_user_in_endpoint(signal: OtelSignal) -> bool:
    return re.match(r"(\w+://)?[^/]*@", _endpoint(signal)) is not None


def drop_unusable_values() -> None:
    """A warning never quotes the value, which could be a credential in the wrong variable."""
    ignore_otel_plugins()
    if _read("SDK_DISABLED") == "true":
        return
    for variable in [name for name in os.environ if name.startswith("OTEL_")]:
        name = variable.removeprefix("OTEL_")
        value = _read(name)
        rule = next((rule for names, rule in _RULES.items() if re.fullmatch(names, name)), None)
        if not value:
            del os.environ[variable]
        elif rule and rule.allows(value):
            os.environ[variable] = value
        elif rule:
            log.warning("OpenTelemetry: %s is ignored, since it is not %s", variable, rule)
            del os.environ[variable]
    _fit_compression_to_grpc()
    _fit_batch_to_queue()


def _fit_compression_to_grpc() -> None:
    """Its exporter knows only gzip, and raises even for `none`."""
    for signal in SIGNALS:
        if "grpc" in transports(signal):
            for name in (f"EXPORTER_OTLP_{signal.upper()}", "EXPORTER_OTLP"):
                if _read(f"{name}_COMPRESSION") == "deflate":
                    log.warning("OpenTelemetry: OTEL_%s_COMPRESSION is ignored; use gzip", name)
                if _read(f"{name}_COMPRESSION") != "gzip":
                    os.environ.pop(f"OTEL_{name}_COMPRESSION", None)


def _fit_batch_to_queue() -> None:
    batch = int(_read("BSP_MAX_EXPORT_BATCH_SIZE") or _DEFAULT_SPAN_BATCH)
    queue = int(_read("BSP_MAX_QUEUE_SIZE") or _DEFAULT_SPAN_QUEUE)
    if batch > queue:
        os.environ["OTEL_BSP_MAX_EXPORT_BATCH_SIZE"] = str(queue)


def _endpoint(signal: OtelSignal) -> str:
    return _read(f"EXPORTER_OTLP_{signal.upper()}_ENDPOINT") or _read("EXPORTER_OTLP_ENDPOINT")


def _words(value: str) -> list[str]:
    return [word.strip() for word in value.split(",")]


def _read(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
