"""Play a seeded schedule of faults on the rig, and watch the status meanwhile."""

import contextlib
import math
import random
import threading
import time
from dataclasses import dataclass

import httpx

from tests.faults.faults import Fault, faults_of

NOTICE_S = 8.0
"""A collector counts as silent after 5 s, and the monitor looks once a second."""
FURTHER_STEPS = 10


@dataclass
class Episode:
    fault: Fault
    breaking_at: float
    broken_at: float = math.inf
    mending_at: float = math.inf
    mended_at: float = math.inf


class Schedule:
    """The first fault is alone for long enough to show. Then faults come and go at random."""

    def __init__(self, rig, seed):
        self._rig, self._rng = rig, random.Random(seed)
        self._faults = faults_of(rig)
        self._active = {}
        self.episodes = []

    def play(self):
        try:
            self._break(self._rng.choice([fault for fault in self._faults if fault.unhealthy]))
            time.sleep(NOTICE_S + 1)
            for _ in range(FURTHER_STEPS):
                fault = self._rng.choice(self._faults)
                if fault.part in self._active:
                    self._mend(fault.part)
                else:
                    self._break(fault)
                time.sleep(self._rng.uniform(0, 1.5))
        finally:
            for part in self._rng.sample(sorted(self._active), len(self._active)):
                self._mend(part)

    def _break(self, fault):
        episode, course = Episode(fault, time.monotonic()), fault.run(self._rig)
        next(course)
        episode.broken_at = time.monotonic()
        self.episodes.append(episode)
        self._active[fault.part] = episode, course

    def _mend(self, part):
        episode, course = self._active.pop(part)
        episode.mending_at = time.monotonic()
        next(course, None)
        episode.mended_at = time.monotonic()


@contextlib.contextmanager
def watching_status(rig):
    """Yield a list that grows by (asked at, answered at, label) while the monitor answers."""
    seen, stop = [], threading.Event()

    def watch():
        while not stop.wait(0.25):
            with contextlib.suppress(httpx.TransportError):
                asked_at, label = time.monotonic(), rig.status()["label"]
                seen.append((asked_at, time.monotonic(), label))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()
