import asyncio
import contextlib
import socket
import tempfile
import time
from pathlib import Path

import msgspec
import pytest

from specwatch.collector import state
from specwatch.collector.tap_receiver import TapReceiver
from specwatch.errors import BadInput
from specwatch.jsonl import encode_lines
from specwatch.serving.tap.request import finished_request
from specwatch.tap_messages import FRAME_HEADER, Finished, Hello, Pulse, encode_frame
from tests.support.pod import Pod, eventually

pytestmark = pytest.mark.slow


def hello(**fields):
    return Hello(**{"process": "a", "model": "chat", "target": "v1", "k": 3} | fields)


def finished(**fields):
    usual = {"request_id": "r", "finish_reason": "stop", "prompt_tokens": 5, "output_tokens": 8}
    return Finished(**usual | {"accepted": [3, 0, 1], "drafted": [3, 3, 3]} | fields)


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket
        yield Path(folder, "tap.sock")


@pytest.fixture
async def pod(tmp_path, path):
    pod = Pod(tmp_path, tap=str(path), hash_key="key")
    async with TapReceiver(path, pod.pipeline, pod.pipeline.emit).running():
        yield pod


@contextlib.asynccontextmanager
async def tap(path, *messages):
    _, writer = await asyncio.open_unix_connection(path)
    writer.writelines(m if isinstance(m, bytes) else encode_frame(m) for m in messages)
    yield
    writer.close()


async def test_the_turns_of_a_conversation_match_whichever_side_found_the_first(pod, path):
    first_turn = [5, 6, 1, 2, 3]
    prompts = [first_turn, [*first_turn, 7, 1, 2, 3], [*first_turn, *[7] * 300, 1, 2, 3]]
    requests = [finished_request("r", "stop", prompt, [9], None) for prompt in prompts]
    assert [request.prompt_opening for request in requests] == [[], [], first_turn]
    async with tap(path, hello(), Pulse(finished=requests)):
        await eventually(lambda: len(pod.records()) == 3)
    [conversation] = {record.features.conversation_hash for record in pod.records()}
    assert conversation


async def test_a_finished_request_becomes_a_record_without_its_tokens(pod, path):
    tokens = [987_654, 876_543] * 20
    request = finished(prompt_head=tokens, prompt_tail=tokens, output_tail=tokens, batch=2)
    async with tap(
        path, hello(), Pulse(finished=[request], step_batches=[2], step_durations_s=[1])
    ):
        [record] = await eventually(pod.records)
    assert (record.accepted, record.drafted, record.k) == ([3, 0, 1], None, 3)
    assert (record.deployment, record.target, record.source) == ("chat", "v1", "tap")
    assert record.features.prompt_hash
    assert record.repetition > 0.9
    assert b"987654" not in encode_lines([record])
    assert pod.metric("step_duration_seconds_count", batch="2-4") == 1


@pytest.mark.parametrize(
    ("age_s", "dated_back_s"), [(30, 30), (-5, 0), (float("nan"), 0), (float("inf"), 900)]
)
async def test_a_record_is_dated_when_its_request_ended(pod, path, age_s, dated_back_s):
    before = time.time()
    async with tap(path, hello(), Pulse(finished=[finished(age_s=age_s)])):
        [record] = await eventually(pod.records)
    assert before - 0.001 <= record.ts + dated_back_s <= time.time() + 0.001


async def test_aborts_and_a_varying_k_are_kept(pod, path):
    request = finished(finish_reason="abort", drafted=[3, 1, 1])
    async with tap(path, hello(), Pulse(finished=[request])):
        [record] = await eventually(pod.records)
    assert (record.outcome, record.drafted) == ("aborted", [3, 1, 1])
    assert pod.metric("draft_tokens_total") == 5


async def test_the_taps_time_counts_from_its_first_pulse_and_all_its_errors_count(pod, path):
    pulses = Pulse(busy_total_s=7, errors_total=1), Pulse(busy_total_s=7.5, errors_total=3)
    async with tap(path, hello(), *pulses):
        await eventually(lambda: pod.metric("tap_errors_total") == 3)
    assert pod.metric("tap_busy_seconds_total") == 0.5


async def test_a_request_that_may_not_stop_says_so(pod, path):
    async with tap(path, hello(), Pulse(finished=[finished(ignore_eos=True)])):
        [record] = await eventually(pod.records)
    assert record.ignore_eos


async def test_a_tap_that_knows_nothing_of_ignore_eos_is_read(pod, path):
    request = {"request_id": "r", "finish_reason": "stop", "prompt_tokens": 5, "output_tokens": 8}
    steps = {"accepted": [3, 0, 1], "drafted": [3, 3, 3]}
    body = msgspec.msgpack.encode({"type": "Pulse", "finished": [request | steps]})
    async with tap(path, hello(), FRAME_HEADER.pack(len(body)) + body):
        [record] = await eventually(pod.records)
    assert (record.accepted, record.ignore_eos) == ([3, 0, 1], False)


async def test_an_engine_without_speculation_has_no_acceptance(pod, path):
    async with tap(path, hello(k=None), Pulse(finished=[finished(accepted=[], drafted=[])])):
        [record] = await eventually(pod.records)
    assert record.tally() is None


async def test_queue_wait_rises_while_the_engine_is_frozen(pod, path, monkeypatch):
    monkeypatch.setattr(state, "FROZEN_AFTER_S", 0.05)
    async with tap(path, hello(), Pulse(waiting=2, longest_wait_s=1.0)):
        await eventually(lambda: (pod.metric("queue_wait_live_seconds") or 0) > 1.1)
        assert pod.metric("engine_stalled_seconds") >= 0.1
    await eventually(lambda: pod.metric("tap_connected") == 0)
    assert pod.metric("queue_wait_live_seconds") is None


async def test_each_data_parallel_rank_is_a_replica(pod, path):
    async with (
        tap(path, hello(rank=0), Pulse(running=1)),
        tap(path, hello(rank=1, process="b"), Pulse(running=4)),
    ):
        await eventually(lambda: pod.metric("requests_running") == 5)
        assert pod.metric("requests_running", replica="pod-0/dp1") == 4


async def test_the_taps_drops_count_once_across_reconnections(pod, path):
    for total in (3, 5):
        async with tap(path, hello(), Pulse(dropped_total=total, running=total)):
            await eventually(lambda total=total: pod.metric("requests_running") == total)
    assert pod.metric("records_dropped_total", reason="tap") == 5


async def test_the_next_collector_counts_what_was_sent_and_never_spooled(tmp_path, path):
    async def collect(pulse, process="a"):
        pod = Pod(tmp_path, tap=str(path))
        async with TapReceiver(path, pod.pipeline, pod.pipeline.emit).running():
            async with tap(path, hello(process=process), pulse):
                await eventually(pod.records)
            await eventually(lambda: not pod.metric("tap_connected"))
        pod.spool.close()
        return pod.metric("records_dropped_total", reason="tap")

    assert await collect(Pulse(finished=[finished()], sent_total=10, dropped_total=2)) == 2
    assert await collect(Pulse(finished=[finished()], sent_total=15, dropped_total=3)) == 4 + 1
    assert await collect(Pulse(finished=[finished()], sent_total=16, dropped_total=3)) == 0
    assert await collect(Pulse(finished=[finished()], sent_total=90), process="restarted") == 0


@pytest.mark.parametrize(
    ("messages", "logged"),
    [
        ([b"GET / HTTP/1.1\r\n"], "larger than 16 MiB"),
        ([b"\0\0\0\2hi"], "malformed"),
        ([Pulse()], "no Hello"),
        ([hello(protocol=2)], "install the same release"),
        ([hello(), Pulse(finished=[finished(drafted=[3])])], "impossible request"),
        ([hello(), Pulse(finished=[finished(accepted=[-1, 0, 0])])], "malformed"),
    ],
)
async def test_nonsense_is_counted_and_the_next_tap_is_heard(pod, path, caplog, messages, logged):
    async with tap(path, *messages):
        await eventually(lambda: pod.metric("records_dropped_total", reason="unreadable") == 1)
    assert logged in caplog.text
    async with tap(path, hello(), Pulse(finished=[finished()])):
        assert len(await eventually(pod.records)) == 1


async def test_a_dead_collectors_socket_is_replaced_but_a_file_is_not(path, tmp_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    async with TapReceiver(path, Pod(tmp_path).pipeline, print).running(), tap(path):
        pass
    path.write_text("mine")
    with pytest.raises(BadInput, match="not a socket"):
        await TapReceiver(path, Pod(tmp_path).pipeline, print).running().__aenter__()
    assert path.read_text() == "mine"


async def test_positions_count_verified_tokens_and_the_total_counts_drafted_ones(pod, path):
    request = finished(request_id="cmpl-7-0-0123abcd", verified=[3, 0, 2])
    async with tap(path, hello(), Pulse(finished=[request])):
        [record] = await eventually(pod.records)
    assert (record.verified, record.tally().rejections) == ([3, 0, 2], 1)
    assert [pod.metric("position_drafted_total", position=str(n)) for n in range(3)] == [2, 2, 1]
    assert pod.metric("draft_tokens_total") == 9
    assert record.request_id == "cmpl-7"


async def test_a_request_that_is_held_past_a_reload_keeps_its_target(tmp_path, path):
    pod, held = Pod(tmp_path, tap=str(path)), []
    pulse = Pulse(finished=[finished()])
    async with (
        TapReceiver(path, pod.pipeline, held.append).running(),
        tap(path, hello(), pulse, hello(target="v1+weights=b"), pulse),
    ):
        await eventually(lambda: len(held) == 2)
    for observation in held:
        pod.pipeline.emit(observation)
    assert [record.target for record in pod.records()] == ["v1", "v1+weights=b"]


@pytest.mark.parametrize(
    ("method", "label"), [("eagle3~default", "eagle3"), ("ngram~a=4", "ngram~a=4")]
)
async def test_the_methods_label_has_only_settings_that_were_changed(pod, path, method, label):
    async with tap(path, hello(method=method), Pulse(finished=[finished()])):
        [record] = await eventually(pod.records)
    assert (record.method, pod.metric("identity_info", method=label)) == (method, 1)


async def test_a_prefill_is_left_to_the_pod_that_decodes_it(pod, path):
    prefill = finished(prefill_only=True, accepted=[], drafted=[], output_tokens=1)
    pulses = (Pulse(finished=[prefill] * 20, dropped_total=7), Pulse(sent_total=25, running=1))
    async with tap(path, hello(), *pulses):
        await eventually(lambda: pod.metric("requests_running"))
    assert pod.metric("role_info", role="prefill") == 1
    assert (pod.metric("requests_total"), pod.metric("records_dropped_total")) == (0, 0)
    assert (pod.records(), pod.pipeline.account.closing_statement().owed) == ([], 0)


async def test_a_pod_that_prefills_only_some_counts_the_others(pod, path):
    async with tap(path, hello(), Pulse(finished=[finished(prefill_only=True), finished()])):
        assert len(await eventually(pod.records)) == 1
    assert pod.metric("role_info", role="both") == 1
    assert pod.pipeline.account.closing_statement().owed == 1


async def test_deferred_requests_and_failed_hooks_show_while_their_tap_is_there(pod, path):
    async with tap(path, hello(failed_hooks=["arrivals"]), Pulse(deferred=4)):
        await eventually(lambda: pod.metric("requests_deferred") == 4)
        condition = pod.pipeline.state.condition()
        assert (condition.failed_hooks, condition.deferred) == (("arrivals",), 4)
        assert pod.metric("tap_hook_failed", hook="arrivals") == 1
    await eventually(lambda: pod.metric("tap_hook_failed") is None)


async def test_steps_that_the_tap_cannot_see_are_unknown_and_not_none(pod, path):
    blind = finished(accepted=[], drafted=[])
    async with tap(path, hello(failed_hooks=["steps"]), Pulse(finished=[blind], waiting=None)):
        [record] = await eventually(pod.records)
        assert pod.metric("requests_waiting") is None
    assert (record.k, record.tally()) == (3, None)
