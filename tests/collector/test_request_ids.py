import hashlib
import hmac
import json

import pytest

from specwatch.collector.request_ids import likeliest_response_id
from specwatch.collector.tap_records import observation_of
from specwatch.jsonl import parse_lines
from specwatch.record import Record, RecordWithPrompt
from tests.collector.test_tap_receiver import finished
from tests.support.pod import Pod

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
MERE_IDS = [
    "chatcmpl-9fde41442beeb8f7",
    "chatcmpl-req-123E4567-E89B-12D3-A456-426614174000",
    "resp_01ARZ3NDEKTSV4RRFFQ69G5FAV",
    "chatcmpl-20417-2",
    TRACE,
]
TEXTS = [
    "chatcmpl-my-password-is-x",
    "jane.doe",
    "chatcmpl-deadbeefcafe",
    "chatcmpl-9fde41442beeb8f7-jane",
    "chatcmpl-MYSECRETNAMEGETSHERE123456",
    "chatcmpl-what is the capital of France",
    "chatcmpl-法国的首都",
    "chatcmpl-١٢٣",
    "chatcmpl-7\n",
]


def digest(text):
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()[:32]


def shipped(folder, response_id, traceparent=None, **settings):
    """The line that leaves the pod, before any reader has seen it."""
    pod = Pod(folder, deployment="chat", **settings)
    suffix = "-0123abcd" if response_id.startswith(("chatcmpl-", "resp_")) else ""
    request = finished(request_id=response_id + suffix, traceparent=traceparent)
    pod.pipeline.emit(observation_of(request, "pod-0", 3, None))
    shipment = pod.spool.oldest()
    pod.spool.answered(shipment)
    pod.spool.close()
    return json.loads(shipment.body)["request_id"]


@pytest.mark.parametrize("response_id", MERE_IDS)
def test_what_cannot_be_text_is_kept(tmp_path, response_id):
    assert shipped(tmp_path, response_id, "no trace") == response_id


@pytest.mark.parametrize("text", TEXTS)
def test_what_may_be_text_is_hashed_so_that_its_owner_can_join(tmp_path, text):
    assert shipped(tmp_path, text) == digest(text)


def test_a_key_of_the_users_own_keeps_others_from_guessing(tmp_path):
    keyed = hmac.new(b"secret", b"jane.doe", "sha256").hexdigest()
    assert shipped(tmp_path, "jane.doe", hash_key="secret") == f"hmac:{keyed[:32]}"


@pytest.mark.parametrize(("trace", "recorded"), [(TRACE, TRACE), ("0" * 32, "chatcmpl-7")])
def test_a_valid_trace_comes_first(tmp_path, trace, recorded):
    assert shipped(tmp_path, "chatcmpl-7", f"00-{trace}-00f067aa0ba902b7-01") == recorded


@pytest.mark.parametrize("kind", [Record, RecordWithPrompt])
@pytest.mark.parametrize("key", ["request_id", "Request_ID"])
def test_records_from_elsewhere_are_treated_alike_and_no_hash_is_hashed_again(kind, key):
    given = ["jane.doe", digest("jane.doe"), "hmac:" + TRACE, TRACE]
    lines = [json.dumps({"ts": 1, "model": "m", "outcome": "ok", key: each}) for each in given]
    read = [record.request_id for record in parse_lines(map(str.encode, lines), kind)]
    assert read == [digest("jane.doe"), *given[1:]]


@pytest.mark.parametrize(
    ("scheduler_id", "response_id"),
    [
        ("chatcmpl-req-1-0123abcd", "chatcmpl-req-1"),
        ("1_chatcmpl-a-0123abcd", "chatcmpl-a"),
        ("cmpl-x-7-0-0123abcd", "cmpl-x-7"),
        ("cmpl-x-0-9fde41442beeb8f7-beam-2-0123abcd", "cmpl-x"),
        ("7_order-12345678", "7_order-12345678"),
    ],
)
def test_the_schedulers_id_is_cut_down_to_the_one_that_the_client_saw(scheduler_id, response_id):
    assert likeliest_response_id(scheduler_id) == response_id
