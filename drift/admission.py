"""Keep one loud client or one retried prompt from speaking for the whole fleet.

Each may have a small share of the scored requests, and none while it floods. What was usual in
the baseline stays allowed, and so does a client that is all the traffic, so that a gateway does
not leave the detector blind.
"""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

_PROMPT_GAP = 40.0
_CLIENT_GAP = 100.0
_CLIENT_BURST = 3
_PENALTY = 0.1
"""Of a gap, for each refusal. At ten times its share, a sender is thus shut out."""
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
    gateway: str | None = None
    admitted: int = 0
    admitted_share: float = 1.0
    """In the last block."""

    @property
    def is_drowned(self) -> bool:
        """Next to nothing but repeats came lately."""
        return self.admitted_share < 0.05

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
                gap = 0 if client == self.gateway else self.stranger_gap
            if not self._take(self.clients_due, client, gap, _CLIENT_BURST):
                return False
        if prompt is not None and not self._take(self.prompts_due, prompt, _PROMPT_GAP, 1):
            return False
        self.admitted += 1
        return True

    def _take(self, due: dict[_Key, float], key: _Key, gap: float, burst: int) -> bool:
        now = self.requests
        at = due.get(key, now)
        if at > now + burst * gap:
            due[key] = min(at + _PENALTY * gap, now + (burst + 2) * gap)
            return False
        due[key] = (at if at > now else now) + gap
        return True

    def _end_block(self) -> None:
        """Once hardly anyone but strangers is left, each of them gets more than its even share."""
        only_strangers = sum(self.strangers.values()) > 0.98 * _BLOCK
        even_gap = 0.75 * len(self.strangers)
        self.stranger_gap = min(_CLIENT_GAP, even_gap) if only_strangers else _CLIENT_GAP
        self.gateway = next((c for c, n in self.strangers.items() if n > 0.92 * _BLOCK), None)
        self.strangers, self.admitted_share, self.admitted = {}, self.admitted / _BLOCK, 0
        now = self.requests
        self.prompts_due = {key: at for key, at in self.prompts_due.items() if at > now}
        self.clients_due = {key: at for key, at in self.clients_due.items() if at > now}
