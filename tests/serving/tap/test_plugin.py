"""The tap does no harm, whatever the engine and the collector do."""

import contextlib
import subprocess
import sys
import threading

import pytest

from specwatch.serving.tap import hooks, journal, plugin
from specwatch.tap_messages import Hello
from tests.support import fake_vllm
from tests.support.fake_vllm import Request
from tests.support.processes import wait_until
from tests.support.tap_listener import TapListener, socket_path


@pytest.fixture
def fake(monkeypatch):
    plugin._say_off.cache_clear()
    return fake_vllm.install(monkeypatch)


@pytest.fixture
def tap(monkeypatch):
    with socket_path() as path, TapListener(path) as listener:
        monkeypatch.setenv("SPECWATCH_TAP", str(path))
        yield listener


@pytest.fixture
def start(fake, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(scheduler_class=fake.Scheduler):
            plugin.register()
            scheduler = scheduler_class(fake_vllm.vllm_config(fake_vllm.model_config(tmp_path)))
            stack.callback(scheduler.shutdown)
            return fake.EngineCore(scheduler)

        yield start


def serve_one(engine, request_id="r", **labels):
    request = engine.add(Request(request_id, max_tokens=5, **labels))
    engine.step()
    engine.step(accepted=3)
    assert (request.reason, request.num_output_tokens) == ("length", 5)


def off_lines(caplog):
    return [line for line in caplog.messages if line.startswith("Specwatch tap is off")]


def test_it_imports_only_the_standard_library_and_msgspec():
    script = (
        "import sys, msgspec; before = set(sys.modules); import specwatch.serving.tap.plugin;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(imported) - sys.stdlib_module_names - {"__mp_main__"} == {"specwatch"}


def test_it_touches_nothing_unless_asked(fake, start):
    before = dict(vars(fake.Scheduler)), dict(vars(fake.EngineCore)), set(threading.enumerate())
    start()
    assert (dict(vars(fake.Scheduler)), dict(vars(fake.EngineCore))) == before[:2]
    assert set(threading.enumerate()) <= before[2]


def test_registering_twice_counts_once(tap, start):
    plugin.register()
    engine = start()
    tap.wait_for_pulse()
    serve_one(engine)
    tap.wait_for_finished(1)
    tap.wait_for_pulse()
    assert [request.accepted for request in tap.finished] == [[3]]
    assert len(tap.hellos) == 1


def test_the_last_requests_are_reported_at_shutdown(tap, start):
    engine = start()
    tap.wait_for_pulse()
    serve_one(engine)
    engine.scheduler.shutdown()
    assert len(tap.wait_for_finished(1)) == 1


def test_a_missing_class_turns_it_off_with_one_line(tap, start, monkeypatch, caplog):
    monkeypatch.delattr(sys.modules["vllm.v1.outputs"], "ModelRunnerOutput")
    serve_one(start())
    (line,) = off_lines(caplog)
    assert "vLLM 0.99.0: there is no vllm.v1.outputs.ModelRunnerOutput" in line


def test_a_renamed_field_turns_it_off_with_one_line(tap, start, monkeypatch, caplog):
    monkeypatch.setattr(sys.modules["vllm.v1.engine"], "EngineCoreOutput", object)
    serve_one(start())
    (line,) = off_lines(caplog)
    assert "has no `request_id`" in line


def test_a_new_signature_turns_it_off_with_one_line(tap, fake, start, caplog):
    class Changed(fake.Scheduler):
        def update_from_output(self, step):
            return step

    assert start(Changed).scheduler.update_from_output("step") == "step"
    assert "does not take two arguments" in off_lines(caplog)[0]
    assert len(caplog.messages) == 1


def test_a_foreign_scheduler_turns_it_off_with_one_line(tap, start, caplog):
    engine = start(fake_vllm.Scheduler)
    serve_one(engine)
    serve_one(engine)
    (line,) = off_lines(caplog)
    assert "does not derive from" in line


def test_steps_that_it_cannot_read_turn_it_off_and_serving_goes_on(tap, fake, start, caplog):
    class Changed(fake.Scheduler):
        def update_from_output(self, *args):
            return [super().update_from_output(*args)]

    engine = start(Changed)
    for _ in range(hooks.MAX_FAILED_STEPS):
        serve_one(engine)
    (line,) = off_lines(caplog)
    assert "steps in a row were unreadable (AttributeError at" in line
    wait_until(lambda: "specwatch-tap" not in str(threading.enumerate()), "the tap to end")


def test_a_configuration_that_it_cannot_read_turns_it_off(tap, fake, caplog):
    plugin.register()
    serve_one(fake.EngineCore(fake.Scheduler(vllm_config=None)))
    (line,) = wait_until(lambda: off_lines(caplog), "the log line")
    assert "configuration is unreadable" in line


def test_a_process_that_is_out_of_threads_still_serves(tap, start, monkeypatch, caplog):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    serve_one(start())
    assert "cannot start another thread" in off_lines(caplog)[0]


def test_the_engines_own_exception_passes_through(tap, fake, start):
    class Failing(fake.Scheduler):
        def update_from_output(self, *args):
            raise MemoryError("the engine's own")

    with pytest.raises(MemoryError, match="the engine's own"):
        serve_one(start(Failing))


def test_an_unreadable_request_costs_only_itself_and_is_not_quoted(tap, start, caplog):
    class Unreadable:
        def __getitem__(self, part):
            raise ValueError("my secret prompt")

    engine = start()
    tap.wait_for_pulse()
    engine.add(Request("odd", max_tokens=1)).prompt_token_ids = Unreadable()
    serve_one(engine, "plain")
    assert [request.request_id for request in tap.wait_for_finished(1)] == ["plain"]
    pulse = tap.wait_for_pulse()
    assert (pulse.errors_total, pulse.dropped_total, pulse.running) == (1, 1, 0)
    assert "ValueError at" in caplog.text
    assert "secret" not in caplog.text


def test_a_hanging_file_system_delays_only_the_hello(tap, start, monkeypatch):
    gate, identify = threading.Event(), plugin.identify
    monkeypatch.setattr(plugin, "identify", lambda *args: gate.wait() and identify(*args))
    engine = start()
    serve_one(engine)
    wait_until(lambda: not engine.scheduler.specwatch_journal.events, "the journal to be read")
    gate.set()
    tap.wait_for_pulse(lambda pulse: pulse.dropped_total + len(tap.finished) == 1)


def test_a_full_journal_drops_open_requests_rather_than_miscount_them(tap, start, monkeypatch):
    monkeypatch.setattr(journal, "MAX_EVENTS", 10)
    gate, report = threading.Event(), plugin.Reporter.report
    monkeypatch.setattr(plugin.Reporter, "report", lambda self: gate.wait() and report(self))
    gate.set()
    engine = start()
    engine.add(Request("long"))
    engine.step()
    tap.wait_for_pulse(lambda pulse: pulse.running == 1)
    gate.clear()
    events = engine.scheduler.specwatch_journal.events
    while len(events) < 10:
        engine.step(accepted=1)
    engine.step(accepted=1)
    engine.scheduler.finish("long", "abort")
    gate.set()
    assert tap.wait_for_pulse(lambda pulse: pulse.dropped_total == 1).running == 0
    assert not tap.finished


def test_its_own_time_is_reported(tap, start):
    engine = start()
    before = tap.wait_for_pulse().busy_total_s
    for _ in range(100):
        serve_one(engine)
    hooks_s = engine.scheduler.specwatch_journal.loop_busy_s
    tap.wait_for_finished(100)
    assert tap.wait_for_pulse().busy_total_s > before + hooks_s > before


def test_a_reload_is_announced_between_the_requests_before_and_after_it(tap, start):
    engine = start()
    tap.wait_for_pulse()
    for request_id, next_version in (("a", "v2"), ("b", "v2"), ("c", "default"), ("d", "default")):
        serve_one(engine, request_id)
        engine.set_weight_version(next_version)
    tap.wait_for_finished(4)

    served = []
    for message in tap.messages:
        if isinstance(message, Hello):
            served.append([message.target])
        else:
            served[-1] += [request.request_id for request in message.finished]
    assert served == [["Llama", "a"], ["Llama+weights=v2", "b", "c"], ["Llama", "d"]]
    assert len({hello.process for hello in tap.hellos}) == 1
