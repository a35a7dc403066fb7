"""Whatever fails, and in whatever order, records are accounted for and the status tells the truth.

`FAULT_SEEDS=0:200 pytest tests/faults -n 6` plays more schedules, and prints their totals.
"""

import os
from collections import Counter

import pytest

from tests.faults.clients import Clients
from tests.faults.rig import SOURCES, Rig
from tests.faults.schedule import NOTICE_S, Schedule, watching_status
from tests.support.processes import wait_until

pytestmark = pytest.mark.servers
SEEDS = range(*map(int, os.environ.get("FAULT_SEEDS", "0:3").split(":")))
IN_TRANSIT_S = 0.5
"""A tap reports every 0.1 s and a relay every 0.05 s, or later on a busy machine."""


@pytest.mark.parametrize("seed", SEEDS)
def test_a_schedule_of_faults(seed, processes, record_property):
    rig = Rig(processes, SOURCES[seed % len(SOURCES)])
    learned = rig.learn()
    schedule = Schedule(rig, seed)
    with Clients(rig.url, seed) as rig.clients:
        wait_until(lambda: rig.status()["label"] == "Healthy", "a healthy start")
        with watching_status(rig) as labels:
            schedule.play()
    lost = rig.settle()

    episodes, requests = schedule.episodes, rig.clients.requests
    print(
        *(f"{e.breaking_at:.1f} to {e.mended_at:.1f}: {e.fault.name}" for e in episodes), sep="\n"
    )
    records = rig.records()
    served = [request for request in requests if request.result == "ok"]
    failed = [request for request in requests if request.result not in ("ok", "refused")]
    stored = Counter(record["request_id"] for record in records if "request_id" in record)
    missing = [request for request in served if f"chatcmpl-{request.id}" not in stored]
    unknowable = [request for request in missing if _died_with_its_source(request, episodes, rig)]
    accounted = len(records) - learned + lost
    first = episodes[0]
    green_at = [at for at, _, label in labels if label == "Healthy" and at < first.mending_at]
    record_property(
        "schedule",
        {
            "faults": [episode.fault.name for episode in episodes],
            "served": len(served),
            "failed": len(failed),
            "stored": len(records) - learned,
            "lost": lost,
            "uncounted": max(0, len(served) - accounted),
            "exact": accounted == len(served),
            "notice_s": max(green_at, default=first.broken_at) - first.broken_at,
            "checks": sum(_must_be_unhealthy(label, episodes) for label in labels),
        },
    )

    assert [name for name, count in stored.items() if count > 1] == []
    assert len(missing) - len(unknowable) <= lost
    # A request that failed may have got far enough to be a record too.
    assert accounted <= len(served) + len(failed)
    assert [r for r in requests if r.result != "ok" and not _was_broken(r, episodes)] == []
    assert [s for s in labels if s[2] == "Healthy" and _must_be_unhealthy(s, episodes)] == []


def _must_be_unhealthy(label, episodes):
    asked_at, answered_at, _ = label
    lasting = (e for e in episodes if e.broken_at + NOTICE_S < asked_at)
    return any(e.fault.unhealthy and answered_at < e.mending_at for e in lasting)


def _was_broken(request, episodes):
    for episode in episodes:
        began_at, breaks = episode.breaking_at, episode.fault.breaks
        earliest = began_at - IN_TRANSIT_S if breaks == "new" else 0
        latest = episode.broken_at + IN_TRANSIT_S if breaks == "open" else episode.mended_at
        if breaks and earliest < request.sent_at < latest and request.ended_at > began_at:
            return True
    return False


def _died_with_its_source(request, episodes, rig):
    """A killed tap takes along what it has not reported. A killed relay's last records are bare."""
    for episode in episodes:
        name, killed_at = episode.fault.name, episode.breaking_at
        reported_until = killed_at
        if name == "engine killed" and rig.has_tap:
            away = (e for e in episodes if e.fault.part == "collector")
            reported_until = min(
                [killed_at]
                + [e.breaking_at for e in away if e.breaking_at < killed_at < e.mended_at + 1]
            )
        elif name != "relay killed":
            continue
        if reported_until - IN_TRANSIT_S < request.ended_at < episode.broken_at + IN_TRANSIT_S:
            return True
    return False
