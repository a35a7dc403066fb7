"""A real monitor, and pods in other namespaces than its own."""

import asyncio
import time
from collections import Counter

import pytest

from specwatch.catalogue.labels import UNKNOWN_MODEL
from specwatch.ingest import Condition
from specwatch.monitor.fleet.names import DeploymentNames
from specwatch.monitor.namespaces import NamespaceTracker, Origin
from specwatch.settings.scrape import ScrapeSettings
from tests.monitor.fleet.test_poller import PATH, answer
from tests.support.monitor import running_monitor, traffic
from tests.support.pages import serving
from tests.support.processes import wait_until

pytestmark = pytest.mark.servers
PROGRESS = "baseline_progress_ratio"


@pytest.fixture
def db(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


def test_series_have_the_namespace_that_collectors_name_and_none_for_one_that_names_none(db):
    with running_monitor(db) as monitor:
        monitor.report("pod-0", namespace="prod")
        monitor.report("pod-1", deployment="older")
        monitor.report("pod-2", deployment="odd", namespace='"\n')
        wait_until(lambda: monitor.metric("status_info", deployment="odd"), "every name")
        series = [
            line for line in monitor.http.get("/metrics").text.splitlines() if "deployment=" in line
        ]
        assert {('namespace="prod"' in line, "namespace=" in line) for line in series} == {
            (True, True),
            (False, False),
        }
        assert all(('"chat"' in line) == ("namespace=" in line) for line in series)
        assert monitor.metric("deployment_namespaces", deployment="older") == 0


def test_two_namespaces_that_post_one_name_are_noticed_though_their_pods_have_one_name(db):
    with running_monitor(db) as monitor:
        for namespace in ("prod", "staging"):
            monitor.report("vllm-0", namespace=namespace)
        for namespace in ("prod", "staging"):
            wait_until(
                lambda ns=namespace: monitor.metric("deployment_namespaces", namespace=ns) == 2,
                "the mix to show",
            )
            assert monitor.metric(PROGRESS, namespace=namespace) == 0
        parts = wait_until(lambda: monitor.status().get("rests_on"), "a status")
        assert "prod, staging" in next(p["evidence"] for p in parts if p["part"] == "namespaces")


def test_a_deployment_that_moves_has_only_its_new_namespace_a_minute_later():
    heard = NamespaceTracker()
    for namespace, at in (("old", 100), ("new", 161)):
        heard.note("chat", [(Condition(namespace=namespace), at)])
    assert heard.of("chat") == ("new",)


def test_collectors_that_wait_to_learn_their_deployment_mix_nothing():
    heard = NamespaceTracker()
    for namespace in ("prod", "staging"):
        heard.note(UNKNOWN_MODEL, [(Condition(namespace=namespace), 100)])
    assert heard.of(UNKNOWN_MODEL) == ()


def engines(*namespaces):
    now = int(time.time())
    return [
        {
            "metric": {"__name__": f"vllm:spec_decode_num_{name}_total", "model_name": "chat"}
            | {"namespace": namespace, "pod": "vllm-0"},
            "values": [[now + n, str(100 * (n + 5) * each)] for n in range(-5, 60)],
        }
        for namespace in namespaces
        for name, each in (("drafts", 1), ("draft_tokens", 3), ("accepted_tokens", 2))
    ]


@pytest.mark.parametrize(
    ("stored", "names"),
    [
        ([], {"chat@prod", "chat@test"}),
        (["prod"], {"chat", "chat@test"}),
        (["prod", "test"], {"chat", "chat@prod", "chat@test"}),
    ],
)
async def test_through_prometheus_each_namespace_has_its_own_baseline(db, stored, names):
    """A stored baseline stays with its namespace, unless two have gone into it."""

    def run(url):
        with running_monitor(db) as monitor:
            for namespace in stored:
                monitor.feed(traffic(20, replica=f"{namespace}/vllm-0", start=time.time() - 600))
        scrape = ScrapeSettings(window_s=1, backfill_hours=0.01)
        with running_monitor(db, prometheus=url, scrape=scrape) as monitor:

            def deployments():
                return {each["deployment"] for each in monitor.get("status")["deployments"]}

            wait_until(lambda: deployments() == names, "each namespace's deployment")
            for namespace in ("prod", "test"):
                labels = {"deployment": "chat", "namespace": namespace}
                wait_until(
                    lambda at=labels: monitor.metric(PROGRESS, **at) is not None, "its series"
                )
                assert monitor.metric("verify_steps_total", **labels)
            assert "chat@" not in monitor.http.get("/metrics").text

    async with serving({PATH: answer(engines("prod", "test"))}) as site:
        await asyncio.to_thread(run, site.url)


def test_a_name_stays_with_its_namespace_when_another_comes_and_after_a_restart():
    prod, test, third = (Origin(namespace, "m@v2") for namespace in ("prod", "test", "third"))
    names = DeploymentNames()
    assert names.of([prod]) == {prod: "m@v2"}
    assert names.of([test]) == {test: "m@v2@test"}
    names.reserve("m@v2@test", ["test"])  # as for every name in the store
    assert names.origins["m@v2@test"] == test
    restarted = DeploymentNames()
    restarted.resume({"m@v2": Counter(prod=9000, test=9), "m@v2@test": Counter(test=1)})
    assert restarted.of([third, test, prod]) == {
        prod: "m@v2",
        test: "m@v2@test",
        third: "m@v2@third",
    }
