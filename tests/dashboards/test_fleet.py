"""What the panels say of a fleet: 200 replicas, one name in two namespaces, and bare engines."""

import pytest

from specwatch.settings.alerting import AlertingSettings, Severities
from specwatch.settings.model import Settings
from specwatch.settings.scrape import ScrapeSettings
from tests.support.fleet_series import (
    BARE,
    END,
    HOSTILE,
    OUTSIDE,
    PLACES,
    PREFILL,
    PROD,
    SICK,
    STAGING,
    fleet_prometheus,
)
from tests.support.grafana import ALL, Viewer, dashboards, legend, panels
from tests.support.processes import Processes

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("dashboards-fleet")]
BOARDS = {each["uid"].removeprefix("specwatch-"): each for each in dashboards(Settings())}
each_board = pytest.mark.parametrize("board", sorted(BOARDS.keys() - {"audit"}))


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("fleet")) as processes:
        prometheus = fleet_prometheus(processes)
        yield lambda board, **url: Viewer(board, prometheus, span_s=1, url=url, end=END)


def panel_of(board, title):
    return next(panel for panel in panels(board) if panel["title"] == title)


def last(series):
    return round(float((series.get("value") or series["values"][-1])[1]), 6)


def lines(viewer, panel):
    """The last value of each line, by the words of its legend."""
    return {
        " ".join(legend(target, series).split()): last(series)
        for target in panel["targets"]
        for series in viewer.result(target)
    }


def rows(viewer, panel):
    """A table of replicas, as Grafana merges, names and sorts it."""
    titles = panel["transformations"][-1]["options"]["renameByName"]
    merged = {}
    for target in panel["targets"]:
        for series in viewer.result(target):
            cells = series["metric"] | {f"Value #{target['refId']}": last(series)}
            row = merged.setdefault((cells.get("namespace"), cells["replica"]), {})
            row |= {titles[name]: cell for name, cell in cells.items() if name in titles}
    (order,) = panel["options"]["sortBy"]
    return sorted(merged.values(), key=lambda row: row[order["displayName"]], reverse=order["desc"])


@each_board
@pytest.mark.parametrize("place", [PROD, OUTSIDE], ids=["in a namespace", "in none"])
def test_every_query_has_data(opened, board, place):
    without = [
        (panel["title"], target["legendFormat"])
        for viewer, panel in opened(BOARDS[board], **place.url).drawn()
        for target in panel["targets"]
        if not viewer.has_data(target)
    ]
    no_stall = [("Stalled engines", "{{namespace}} {{replica}}")]
    assert without == (no_stall if (board, place) == ("latency", OUTSIDE) else [])


@each_board
def test_no_panel_blends_two_deployments(opened, board):
    """With All, a query gives each deployment's own lines, or else their total or their worst."""

    def values(viewer, target):
        return {tuple(sorted(each["metric"].items())): last(each) for each in viewer.result(target)}

    everything = opened(BOARDS[board])
    alone = [opened(BOARDS[board], **place.url) for place in PLACES]
    for panel in panels(BOARDS[board]):
        for target in panel["targets"]:
            together, apart = values(everything, target), [values(v, target) for v in alone]
            if panel["type"] == "heatmap":
                assert not together
                continue
            assert together.keys() == set().union(*apart), panel["title"]
            for labels, value in together.items():
                own = [each[labels] for each in apart if labels in each]
                if "deployment" in dict(labels):
                    assert own == [value], panel["title"]
                else:
                    assert board in ("overview", "health"), panel["title"]
                    assert value in (min(own), max(own), round(sum(own), 6)), panel["title"]


@each_board
def test_each_line_of_a_panel_has_a_name_of_its_own(opened, board):
    for viewer, panel in opened(BOARDS[board]).drawn():
        if panel["type"] in ("timeseries", "stat"):
            names = [legend(t, series) for t in panel["targets"] for series in viewer.result(t)]
            assert len(set(names)) == len(names), panel["title"]


@pytest.mark.parametrize("value", ["All", ALL, ["chat", HOSTILE]], ids=["All", "$__all", "two"])
def test_a_link_with_several_deployments_shows_each_with_its_own_acceptance(opened, value):
    shown = {
        (viewer.picked["deployment"], namespace): length
        for viewer, panel in opened(BOARDS["speculation"], deployment=value).drawn()
        if panel["title"] == "Acceptance length"
        for namespace, length in lines(viewer, panel).items()
    }
    assert shown == {("chat", "prod"): 1.5, ("chat", "staging"): 1.25, (HOSTILE, ""): 1.75}


def test_the_choices_follow_the_namespace(opened):
    assert opened(BOARDS["latency"]).choices["namespace"] == ["prod", "staging"]
    assert opened(BOARDS["latency"]).choices["deployment"] == [HOSTILE, "bare", "chat"]
    staging = opened(BOARDS["latency"], namespace="staging").choices
    assert (staging["deployment"], staging["replica"]) == (["chat"], ["pod-0", "pod-1"])


def test_one_sick_replica_of_200_is_named_first_with_its_causes(opened):
    board = BOARDS["latency"]
    viewer = opened(board, **PROD.url)
    first, *others = rows(viewer, panel_of(board, "Replicas, the slowest first"))
    causes = {"KV cache": 0.99, "Prefix hits": 0.1, "Deferred": 7, "First token": 9}
    assert first.items() >= ({"Replica": SICK, "Role": "decode"} | causes).items()
    assert first["Preempted/min"] > max(row["Preempted/min"] for row in others)
    assert len(others) == 199
    assert lines(viewer, panel_of(board, "Stalled engines")) == {
        "prod longest": 70,
        f"prod {SICK}": 70,
    }
    assert lines(viewer, panel_of(board, "KV cache in use")) == {
        "prod decode worst replica": 0.99,
        "prod decode median replica": 0.5,
        "prod prefill worst replica": 0.5,
        "prod prefill median replica": 0.5,
    }
    graphs = [panel for panel in panels(board) if panel["type"] == "timeseries"]
    assert max(len(lines(viewer, panel)) for panel in graphs) <= 6


def test_without_a_collector_the_causes_come_from_vllm(opened):
    board = BOARDS["latency"]
    viewer, table = opened(board, **BARE.url), panel_of(board, "Replicas, the slowest first")
    first, _, _ = rows(viewer, table)
    causes = {"KV cache": 0.2, "Prefix hits": 0.25, "Waiting": 2, "Deferred": 3}
    assert first.items() >= ({"Replica": PREFILL, "Role": "prefill"} | causes).items()
    assert lines(viewer, panel_of(board, "Preemptions a minute"))["prod worst replica"] == 60
    assert lines(viewer, panel_of(board, "Requests in the engines"))["prod deferred"] == 6
    assert rows(opened(board, **BARE.url, replica="pod-0"), table) == [], "it is not of that one"
    one = opened(board, **BARE.url, replica=f"{PREFILL}/dp0")
    assert lines(one, panel_of(board, "KV cache in use"))["prod worst replica"] == 0.2


@pytest.mark.parametrize("place", [PROD, BARE], ids=["collectors", "vLLM"])
def test_prefill_pods_are_in_no_percentile(opened, place):
    waits = lines(opened(BOARDS["latency"], **place.url), panel_of(BOARDS["latency"], "Queue wait"))
    assert waits["prod p99"] <= 1


@pytest.mark.parametrize("label", ["adapter", "context"])
def test_adapters_and_contexts_have_their_own_acceptance(opened, label):
    board = BOARDS["speculation"]
    shown = lines(opened(board, **STAGING.url), panel_of(board, f"Acceptance length by {label}"))
    assert shown == {f"staging {label}": 1.25}


def test_pages_are_counted_under_the_name_that_the_settings_give_them(opened):
    renamed = Settings(alerting=AlertingSettings(severities=Severities("critical", "page")))
    for settings, pages in ((Settings(), {"": 3}), (renamed, {})):
        (board,) = (each for each in dashboards(settings) if each["uid"] == "specwatch-overview")
        assert lines(opened(board), panel_of(board, "Pages")) == pages


def test_vllms_series_are_found_under_the_names_that_the_settings_give_them(opened):
    scrape = ScrapeSettings(selector='model_name="bare"', replica_label="instance")
    boards = dashboards(Settings(deployment="bare", scrape=scrape))
    (board,) = (each for each in boards if each["uid"] == "specwatch-latency")
    table = panel_of(board, "Replicas, the slowest first")
    assert rows(opened(board, **BARE.url), table)[0]["Replica"] == "10.0.3.1"
    assert rows(opened(board, deployment="gone"), table) == []


def test_an_slo_that_judged_no_request_is_not_met(opened):
    panel = panel_of(BOARDS["overview"], "SLOs")
    (state,) = opened(BOARDS["overview"], **BARE.url).result(panel["targets"][0])
    (column,) = (c for c in panel["fieldConfig"]["overrides"] if c["matcher"]["options"] == "State")
    words = column["properties"][-1]["value"][0]["options"]
    assert words[state["value"][1]]["text"] == "No requests"


def test_each_fault_of_a_pod_is_listed_with_its_address(opened):
    (target,) = panel_of(BOARDS["health"], "What is down")["targets"]
    listed = [each["metric"] for each in opened(BOARDS["health"]).result(target)]
    assert {each["fault"] for each in listed if each["instance"] == "10.0.0.137"} == {
        "A hook of its tap does not fit the engine",
        "Its relay is down",
    }
