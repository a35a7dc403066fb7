"""How long each replica has been silent by the monitor's own clock.

The detector knows only the records' time, which stands still when all traffic stops. This clock
goes on then, but only while the monitor is running and has judged what it received.
"""

from collections.abc import Iterable

from specwatch.drift import presence

STALL_S = 30.0
"""A monitor that has not looked for this long was down, and one that lags by it is behind."""


class Liveness:
    def __init__(self, now: float, *, after_outage: bool, reporting: Iterable[str] = ()) -> None:
        """Times are on a monotonic clock. `reporting` is as for `overdue`."""
        self._looked_at = now
        self._attended_s = 0.0
        self._draining_until_s = presence.LEAST_SILENCE_S if after_outage else 0.0
        self._late_until_s = 0.0
        self._heard: dict[str, tuple[int, float]] = {}
        """Each replica's count of records, and the attended time at which it reached that."""
        self._reported = set(reporting)

    def note_delay(self, delay_s: float) -> None:
        """If one collector's records come this late, the others may have spools to send too."""
        if self._reported and delay_s > presence.LEAST_SILENCE_S:
            self._late_until_s = self._attended_s + presence.LEAST_SILENCE_S

    def may_be_draining(self, now: float) -> bool:
        """After an outage, collectors come back one by one, each with its whole spool."""
        until_s = max(self._draining_until_s, self._late_until_s)
        return now - self._looked_at > STALL_S or self._attended_s < until_s

    def overdue(
        self, known: presence.FleetPresence, reporting: Iterable[str], now: float, *, behind: bool
    ) -> list[str]:
        """Call it every second or so. `reporting` are those whose collector or engine is there."""
        elapsed_s, self._looked_at = now - self._looked_at, now
        if elapsed_s > STALL_S:
            self._draining_until_s = self._attended_s + presence.LEAST_SILENCE_S
        elif not behind:
            self._attended_s += elapsed_s
        present, reporting = known.present(), set(reporting)
        self._reported = (self._reported | reporting) & present.keys()
        heard, gone = {}, []
        for name, replica in present.items():
            records, at_s = self._heard.get(name, (-1, 0.0))
            heard[name] = replica.records, at_s if records == replica.records else self._attended_s
            # However seldom it served, one whose collector has left is not waited for.
            has_left = name in self._reported and name not in reporting
            patience_s = presence.LEAST_SILENCE_S if has_left else replica.patience_s
            if self._attended_s - heard[name][1] > patience_s:
                gone.append(name)
        self._heard = heard
        return [] if self._attended_s < self._draining_until_s else gone
