from tests.support.pod import eventually
from tests.support.processes import free_port
from tests.support.relay import CHAT, END, chunked, events, post, reply

STREAM = CHAT | {"stream": True}


async def shift(relay):
    """The stand-in plays the standby too, under another path. Return the requests that it took."""
    relay.source.shift_to(f"http://{relay.engine_host}/standby")
    tries = 1
    while not (await relay.exchange(post(CHAT), reply()))[0].head.target.startswith(b"/standby/"):
        tries += 1
    return tries


async def test_new_requests_go_to_the_standby_untouched_and_an_open_one_stays(relay):
    client, engine = await relay.open_stream()
    stayed = await shift(relay)

    shifted, _ = await relay.exchange(post(STREAM), reply())
    other, _ = await relay.exchange(post(b"", "/v1/load_lora_adapter"), reply())
    engine.send(chunked(*events()[-3:]) + END)

    assert b"include_usage" not in shifted.body
    assert other.head.target == b"/v1/load_lora_adapter"
    assert (await client.rest_of_body()).endswith(events()[-1])
    await eventually(lambda: relay.pod.metric("fallback_requests_total", outcome="ok") == 2)
    await eventually(lambda: relay.pod.metric("requests_total") == stayed)
    assert len(relay.pod.records()) == stayed


async def test_a_request_that_cannot_reach_the_standby_goes_to_the_engine(relay):
    await shift(relay)
    relay.source.shift_to(f"http://127.0.0.1:{free_port()}")
    received = None
    while received is None or received.head.target.startswith(b"/standby/"):
        received, response = await relay.exchange(post(STREAM), reply())
        assert response.head.status_code == 200
    assert b"include_usage" in received.body
    assert not relay.pod.metric("fallback_requests_total", outcome="server_error")


async def test_a_standby_that_breaks_off_is_counted_as_an_error_and_not_sent_again(relay):
    await shift(relay)
    client, standby = await relay.client(post(CHAT)), await relay.engine()
    await standby.request()
    standby.close()
    assert (await client.response()).head.status_code == 502
    await eventually(lambda: relay.pod.metric("fallback_requests_total", outcome="server_error"))
    assert relay.connections.empty()
