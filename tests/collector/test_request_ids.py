import pytest

from specwatch.collector.request_ids import id_for_record, likeliest_response_id

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.mark.parametrize(
    ("traceparent", "response_id", "recorded"),
    [
        (f"00-{TRACE}-00f067aa0ba902b7-01", "chatcmpl-a", TRACE),
        (f"00-{TRACE}-00f067aa0ba902b7-00", None, TRACE),
        (f"00-{'0' * 32}-00f067aa0ba902b7-01", "chatcmpl-a", "chatcmpl-a"),
        ("what is the capital of France", "chatcmpl-a", "chatcmpl-a"),
        (None, "chatcmpl-tenant:7.job_1", "chatcmpl-tenant:7.job_1"),
        (None, "chatcmpl-what is the capital of France", None),
        (None, "chatcmpl-ada@example.com", None),
        (None, "chatcmpl-法国的首都", None),
        (None, "chatcmpl-a\n", None),
        (None, "a" * 129, None),
        (None, None, None),
    ],
)
def test_a_record_gets_an_id_and_never_text(traceparent, response_id, recorded):
    assert id_for_record(traceparent, response_id) == recorded


@pytest.mark.parametrize(
    ("scheduler_id", "response_id"),
    [
        ("chatcmpl-req-1-0123abcd", "chatcmpl-req-1"),
        ("1_chatcmpl-a-0123abcd", "chatcmpl-a"),
        ("cmpl-x-7-0-0123abcd", "cmpl-x-7"),
        ("cmpl-x-0-9fde41442beeb8f7-beam-2-0123abcd", "cmpl-x"),
    ],
)
def test_the_schedulers_id_is_cut_down_to_the_one_that_the_client_saw(scheduler_id, response_id):
    assert likeliest_response_id(scheduler_id) == response_id
