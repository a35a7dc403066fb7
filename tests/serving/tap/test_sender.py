import socket

import pytest

from specwatch.serving.tap import sender as sender_module
from specwatch.serving.tap.sender import Sender
from specwatch.tap_messages import Finished, Hello, Pulse
from tests.support.processes import wait_until
from tests.support.tap_listener import TapListener, socket_path

HELLO = Hello(process="p", model="chat")


def pulse(*request_ids, steps=1):
    counts = {"accepted": [1] * steps, "drafted": [3] * steps}
    sizes = {"prompt_tokens": 1, "output_tokens": 1}
    return Pulse(
        finished=[
            Finished(request_id=str(id_), finish_reason="stop", **counts, **sizes)
            for id_ in request_ids
        ]
    )


@pytest.fixture
def path():
    with socket_path() as path:
        yield path


@pytest.fixture
def sender(path):
    sender = Sender(str(path), HELLO)
    yield sender
    sender.close()


def test_with_no_collector_it_drops_counts_and_warns_once(sender, path, caplog):
    sender.send(pulse("a", "b"))
    sender.send(pulse("c"))
    with TapListener(path) as listener:
        sender.send(pulse("d"))
        assert [request.request_id for request in listener.wait_for_finished(1)] == ["d"]
    assert listener.pulses[0].dropped_total == 3
    (line,) = caplog.messages
    assert f"{path}: No such file or directory" in line


def test_a_restarted_collector_gets_the_hello_again_and_the_very_next_pulse(sender, path):
    with TapListener(path) as first:
        sender.send(pulse("a"))
        first.wait_for_finished(1)
    with TapListener(path) as second:
        sender.send(pulse("b"))
        second.wait_for_finished(1)
    assert second.messages[0] == HELLO
    assert second.finished[0].request_id == "b"
    assert (second.pulses[0].sent_total, second.pulses[0].dropped_total) == (1, 0)


def test_a_pulse_that_finds_the_collector_gone_is_counted_once(sender, path):
    with TapListener(path) as listener:
        sender.send(pulse("a"))
        listener.wait_for_finished(1)
    sender.send(pulse("b", "c"))
    assert sender.dropped_total == 2


def test_a_slow_collector_gets_whole_frames_in_order_and_the_rest_is_counted(
    sender, path, monkeypatch
):
    monkeypatch.setattr(sender_module, "MAX_BACKLOG_BYTES", 2**19)
    with TapListener(path) as listener:
        listener.reading.clear()
        for number in range(100):
            sender.send(pulse(number, steps=25_000))
        dropped = sender.dropped_total
        assert 50 < dropped < 100
        listener.reading.set()
        wait_until(lambda: sender.send(Pulse()) or len(listener.finished) == 100 - dropped, "all")
    numbers = [int(request.request_id) for request in listener.finished]
    assert numbers == sorted(numbers)
    assert sender.dropped_total == dropped


def test_a_collector_that_never_accepts_does_not_block(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen(0)
        senders = [Sender(str(path), HELLO) for _ in range(5)]
        for sender in senders:
            sender.send(pulse("a"))
            sender.close()
    assert senders[-1].dropped_total == 1


def test_a_path_that_cannot_be_a_socket_is_named(caplog):
    Sender("/" + "long" * 50, HELLO).send(Pulse())
    assert "path too long" in caplog.text


def test_a_new_identity_comes_before_the_next_pulse(sender, path):
    with TapListener(path) as listener:
        sender.send(pulse("a"))
        sender.introduce(Hello(process="p", model="chat", target="v2"))
        sender.send(pulse("b"))
        listener.wait_for_finished(2)
    assert [type(message) for message in listener.messages] == [Hello, Pulse, Hello, Pulse]
    assert listener.hellos[1].target == "v2"
