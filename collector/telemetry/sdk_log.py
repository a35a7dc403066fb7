"""The SDK's warnings, without the headers, endpoints and keys that it quotes in them.

A secret may be quoted in part, escaped or decoded, so searching for it is not enough. Instead the
wording of each message is kept, and of its arguments only those that cannot hold one.
"""

import enum
import logging
import re
import time
from collections.abc import Mapping

log = logging.getLogger(__name__)
sdk_log = logging.getLogger("opentelemetry")
REPEAT_AFTER_S = 60.0
_SIGNAL_OR_VARIABLE = re.compile(r"[Ss]pans?|traces|metrics|OTEL_[A-Z_]+")


def make_sdk_log_discreet() -> None:
    sdk_log.handlers, sdk_log.propagate = [_Discreet(logging.WARNING)], False


class _Discreet(logging.Handler):
    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._quiet_until: dict[tuple[str, int], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        place, now = (record.pathname, record.lineno), time.monotonic()
        if now >= self._quiet_until.get(place, 0):
            self._quiet_until[place] = now + REPEAT_AFTER_S
            log.warning("OpenTelemetry: %s", _wording(record))


def _wording(record: logging.LogRecord) -> str:
    text = record.msg if isinstance(record.msg, str) else str(_harmless(record.msg))
    if record.args and not isinstance(record.args, Mapping):
        try:
            text %= tuple(map(_harmless, record.args))
        except (TypeError, ValueError):
            text += " [withheld]"
    error = record.exc_info[1] if record.exc_info else None
    return f"{text} ({_harmless(error)})" if error else text


def _harmless(argument: object) -> object:
    if isinstance(argument, BaseException):
        return type(argument).__name__
    if isinstance(argument, str):
        return argument if _SIGNAL_OR_VARIABLE.fullmatch(argument) else "[withheld]"
    return argument if isinstance(argument, int | float | enum.Enum | None) else "[withheld]"
