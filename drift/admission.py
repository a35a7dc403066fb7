"""Keep one loud client or one retried prompt from speaking for the whole fleet.

Each may have a small share of the scored requests. What was usual in the baseline stays allowed,
so that a gateway or a load test does not leave the detector blind.
"""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

_PROMPT_GAP = 50.0
_CLIENT_GAP = 100.0
_CLIENT_BURST = 3
_BLOCK = 256
_Key = TypeVar("_Key", int, str)


class Admission(msgspec.Struct):
    """Leaky buckets whose clock is the count of requests."""

    requests: int = 0
    prompts_due: dict[int, float] = {}
    clients_due: dict[str, float] = {}
    stranger_gap: float = _CLIENT_GAP
    strangers: dict[str, int] = {}
    """This block's requests by clients that were rare in the baseline."""

    def admits(self, prompt: int | None, client: str | None, usual: Mapping[str, float]) -> bool:
        """`usual` holds the share that each frequent client had in the baseline."""
        self.requests += 1
        if self.requests % _BLOCK == 0:
            self._end_block()
        if client is not None:
            if share := usual.get(client):
                gap = 0.5 / share
            else:
                self.strangers[client] = self.strangers.get(client, 0) + 1
                gap = self.stranger_gap
            if not self._take(self.clients_due, client, gap, _CLIENT_BURST):
                return False
        return prompt is None or self._take(self.prompts_due, prompt, _PROMPT_GAP, 1)

    def _take(self, due: dict[_Key, float], key: _Key, gap: float, burst: int) -> bool:
        now = self.requests
        at = due.get(key, now)
        if at > now + burst * gap:
            return False
        due[key] = (at if at > now else now) + gap
        return True

    def _end_block(self) -> None:
        """Once hardly anyone but strangers is left, each of them gets twice its even share."""
        only_strangers = sum(self.strangers.values()) > 0.98 * _BLOCK
        even_gap = len(self.strangers) / 2
        self.stranger_gap = min(_CLIENT_GAP, even_gap) if only_strangers else _CLIENT_GAP
        self.strangers = {}
        now, latest = self.requests, self.requests + _CLIENT_BURST * self.stranger_gap
        self.prompts_due = {key: at for key, at in self.prompts_due.items() if at > now}
        self.clients_due = {k: min(at, latest) for k, at in self.clients_due.items() if at > now}
