from specwatch.collector import pipeline as pipeline_module
from specwatch.collector.observation import Observation
from specwatch.collector.state import Identity
from specwatch.record import Record
from tests.support.pod import Pod, eventually


def request(**fields):
    return Observation(Record(**{"ts": 1.0, "model": "a client's word", "outcome": "ok"} | fields))


def test_a_request_is_counted_by_workload_batch_and_position(tmp_path):
    pod = Pod(tmp_path, deployment="chat")
    pod.pipeline.emit(request(k=3, accepted=[3, 0, 1], workload="code", batch=8, output_tokens=8))
    names = ("verify_steps", "draft_tokens", "accepted_tokens", "output_tokens")
    labels = {"deployment": "chat", "replica": "pod-0", "workload": "code", "batch": "5-8"}
    assert [pod.metric(f"{name}_total", **labels) for name in names] == [3, 9, 4, 8]
    assert [pod.metric("position_accepted_total", position=p) for p in "012"] == [2, 1, 1]
    assert [pod.metric("position_drafted_total", position=p) for p in "012"] == [3, 3, 3]


def test_what_a_source_cannot_know_has_no_series(tmp_path):
    pod = Pod(tmp_path, deployment="chat")
    pod.pipeline.emit(request())
    assert pod.metric("requests_total") == 1
    for name in ("accepted_tokens_total", "queue_wait_seconds_count", "coverage_ratio"):
        assert pod.metric(name) is None


def test_a_quick_failure_does_not_flatter_the_latency(tmp_path):
    pod = Pod(tmp_path, deployment="chat")
    pod.pipeline.emit(request(outcome="server_error", duration_s=0.001))
    pod.pipeline.emit(request(duration_s=2.0))
    assert pod.metric("request_duration_seconds_count") == 1


def test_a_flood_of_workloads_overflows_into_other(tmp_path):
    pod = Pod(tmp_path, deployment="chat")
    for number in range(500):
        pod.pipeline.emit(request(workload=f'w"{number}\n', output_tokens=1))
    assert pod.page().count("specwatch_output_tokens_total{") == 21
    assert pod.metric("output_tokens_total", workload="other") == 480


async def test_the_deployment_is_the_served_model_even_for_requests_that_came_first(tmp_path):
    pod = Pod(tmp_path)
    pod.pipeline.emit(request())
    pod.pipeline.identify("pod-0", Identity("chat", target="v1"))
    [record] = pod.records()
    assert (record.deployment, record.model, record.target) == ("chat", "chat", "v1")
    assert "a client's word" not in pod.page()


async def test_requests_are_not_held_for_ever_by_an_engine_without_a_name(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline_module, "HOLD_S", 0)
    pod = Pod(tmp_path)
    pod.pipeline.emit(request())
    assert (await eventually(pod.records))[0].deployment == "unknown"


def test_a_setting_overrides_the_learned_identity_and_a_change_counts_once(tmp_path):
    pod = Pod(tmp_path, target="mine")
    for draft in ("d1", "d1", "d2"):
        pod.pipeline.identify("pod-0", Identity("chat", "learned", draft))
    pod.pipeline.emit(request(target="learned"))
    assert (pod.records()[0].target, pod.pipeline.version_changes) == ("mine", 1)
    assert (
        pod.metric("identity_info") == pod.metric("identity_info", target="mine", draft="d2") == 1
    )
