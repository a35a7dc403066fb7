"""A real Prometheus repeats each series' last sample for five minutes, as if it were new."""

import subprocess
import time
from types import SimpleNamespace

import aiohttp
import pytest
from prometheus_client import CollectorRegistry, generate_latest

from specwatch.ingest import IngestReply
from specwatch.monitor.fleet import poller
from specwatch.monitor.fleet.poller import FleetPoller
from specwatch.settings.model import Settings
from specwatch.settings.scrape import ScrapeSettings
from tests.support.processes import Processes, free_port, metric
from tests.support.prometheus import MAJOR_VERSIONS, program

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("monitor-fleet-old-samples")]
START = int(time.time()) // 7200 * 7200 - 4 * 3600
STALL, RESUME, END = START + 600, START + 1500, START + 5400
STALL_ALERT_S = 60
ALWAYS = range(START, END, 15)
UNTIL_THE_STALL = range(START, STALL, 15)
WITH_A_GAP = [*UNTIL_THE_STALL, *range(RESUME, END, 15)]


def engine(case, pod, scrapes, *, hung=False, model="chat", **labels):
    """The samples that reached Prometheus from a busy vLLM."""
    labels |= {"case": case, "pod": pod, "model_name": model}
    inside = ",".join(f'{name}="{value}"' for name, value in labels.items())
    for ts in scrapes:
        steps = (min(ts, STALL) if hung else ts) - START
        for name, value in {
            "spec_decode_num_drafts_total": steps,
            "spec_decode_num_draft_tokens_total": 3 * steps,
            "spec_decode_num_accepted_tokens_total": 2 * steps,
            "generation_tokens_total": 3 * steps,
            "num_requests_running": 8,
            "num_requests_waiting": 2 if hung and ts > STALL else 0,
        }.items():
            yield f"vllm:{name}{{{inside}}} {value} {ts}\n"


FLEETS = [
    *engine("stalled", "a", WITH_A_GAP),
    *engine("hung", "a", ALWAYS, hung=True),
    *engine("seldom", "a", range(START, END, 60)),
    *engine("part", "a", ALWAYS),
    *engine("part", "b", UNTIL_THE_STALL),
    *engine("deployment", "a", ALWAYS),
    *engine("deployment", "b", UNTIL_THE_STALL, model="code"),
    *engine("replaced", "a", UNTIL_THE_STALL),
    *engine("replaced", "b", range(STALL + 60, END, 15)),
    *(line for line in engine("later", "a", ALWAYS) if "waiting" not in line),
    *(line for line in engine("later", "a", range(STALL, END, 15)) if "waiting" in line),
    *engine("twin", "a", UNTIL_THE_STALL, prometheus_replica="0"),
    *engine("twin", "a", ALWAYS, prometheus_replica="1"),
    *(
        line
        for line in engine("torn", "a", ALWAYS)
        if "generation" not in line or int(line.split()[-1]) < STALL
    ),
]


@pytest.fixture(scope="module", params=MAJOR_VERSIONS)
def prometheus_url(request, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    (folder / "samples").write_text("".join(FLEETS) + "# EOF\n")
    (folder / "prometheus.yml").write_text("{}")
    backfill = ("tsdb", "create-blocks-from", "openmetrics", "samples", "data")
    subprocess.run(
        [program("promtool", request.param), *backfill], cwd=folder, check=True, capture_output=True
    )
    with Processes(folder) as processes:
        processes.start(
            "prometheus",
            program("prometheus", request.param),
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
            ready=f"http://{address}/-/ready",
        )
        yield f"http://{address}"


class Watcher:
    """A poller whose clock the test sets."""

    def __init__(self, url, case, monkeypatch):
        scrape = ScrapeSettings(selector=f'case="{case}"', backfill_hours=0.25)
        self.fleet = FleetPoller(Settings(prometheus=url, scrape=scrape))
        self.steps = 0
        self._now = STALL
        self._registry = CollectorRegistry()
        self._registry.register(self.fleet)
        monkeypatch.setattr(poller, "time", SimpleNamespace(time=lambda: self._now))

    async def at(self, now):
        async def ingest(records):
            self.steps += sum(record.totals.steps for record in records)
            return IngestReply(accepted=len(records))

        self._now = now
        async with aiohttp.ClientSession() as session:
            await self.fleet.catch_up(session, ingest, list)
        page = generate_latest(self._registry).decode()
        return lambda name, **labels: metric(page, f"specwatch_{name}", **labels)


@pytest.fixture
def watch(prometheus_url, monkeypatch):
    return lambda case: Watcher(prometheus_url, case, monkeypatch)


@pytest.mark.parametrize("case", ["stalled", "torn", "twin", "seldom"])
async def test_a_repeated_sample_is_never_a_hung_engine(watch, case):
    watcher = watch(case)
    for now in range(STALL - 90, STALL + 360, 30):
        assert not (await watcher.at(now))("engine_stalled_seconds")


async def test_a_metric_that_no_engine_had_at_first_is_found_within_ten_windows(watch):
    watcher = watch("later")
    assert (await watcher.at(STALL - 30))("requests_waiting") is None
    assert (await watcher.at(STALL + 270))("requests_waiting") == 0


async def test_an_engine_that_hangs_is_still_seen_to(watch):
    watcher = watch("hung")
    await watcher.at(STALL)
    read = await watcher.at(STALL + 240)
    assert read("engine_stalled_seconds") > STALL_ALERT_S
    assert read("prometheus_up") == 1
    (seen,) = watcher.fleet.polled("chat").conditions.values()
    assert (seen.stalled_s, seen.waiting, seen.queued_s, seen.age_s) == (210, 2, 180, 30)


async def test_old_samples_are_blindness_until_new_ones_come_and_no_count_is_lost(watch):
    watcher = watch("stalled")
    assert (await watcher.at(STALL))("requests_running") == 8
    for now in (STALL + 180, STALL + 600):  # while Prometheus repeats them, and after
        read = await watcher.at(now)
        assert (read("prometheus_up"), read("prometheus_stale_replicas")) == (0, 1)
        assert read("requests_running") is read("identity_info") is None
        assert "no sample of 'chat' from the last 120 s" in watcher.fleet.blindness
        assert watcher.fleet.replicas_of("chat") == ["a"]
        assert watcher.fleet.is_unseen("chat")
        assert watcher.fleet.polled("chat").conditions == {}
    read = await watcher.at(RESUME + 60)
    assert (read("prometheus_up"), read("prometheus_stale_replicas")) == (1, 0)
    assert watcher.steps == RESUME + 30 - START
    assert not watcher.fleet.is_unseen("chat")


async def test_a_replica_whose_samples_stop_is_missed_for_an_hour(watch):
    watcher = watch("part")
    for now, missed in ((STALL + 180, ["b"]), (STALL + 3000, ["b"]), (STALL + 3700, [])):
        read = await watcher.at(now)
        assert watcher.fleet.polled("chat").stale == missed
        assert read("prometheus_stale_replicas", deployment="chat") == len(missed)
        assert (read("prometheus_up"), read("requests_running")) == (1, 8)


async def test_a_deployment_without_new_samples_is_blindness_that_hides_no_other(watch):
    watcher = watch("deployment")
    read = await watcher.at(STALL + 180)
    assert read("prometheus_up") == 0
    assert [read("requests_running", deployment=name) for name in ("chat", "code")] == [8, None]
    assert watcher.fleet.polled("chat").blindness is None
    assert "no sample of 'code'" in watcher.fleet.polled("code").blindness


@pytest.mark.parametrize(
    ("case", "now"), [("twin", STALL + 180), ("seldom", STALL + 180), ("replaced", STALL + 360)]
)
async def test_a_second_prometheus_slow_scrapes_or_a_new_pod_leave_no_blind_spot(watch, case, now):
    read = await watch(case).at(now)
    assert (read("prometheus_up"), read("prometheus_stale_replicas")) == (1, 0)
    assert read("requests_running") == 8
