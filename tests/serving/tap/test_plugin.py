"""The tap does no harm, whatever the engine and the collector do."""

import contextlib
import os
import sys
import threading
from types import SimpleNamespace

import pytest

from specwatch.serving.tap import journal, reporter
from specwatch.serving.tap.vllm import plugin
from specwatch.tap_messages import Hello
from tests.support import fake_vllm
from tests.support.fake_vllm import Request
from tests.support.processes import wait_until
from tests.support.tap_listener import TapListener, socket_path

RAY_COPIES = "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"


@pytest.fixture
def fake(monkeypatch):
    reporter.say_off.cache_clear()
    monkeypatch.setenv(RAY_COPIES, "")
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
    monkeypatch.delattr(sys.modules["vllm.v1.core.sched.scheduler"], "Scheduler")
    serve_one(start())
    (line,) = off_lines(caplog)
    assert "vLLM 0.99.0: module 'vllm.v1.core.sched.scheduler' has no attribute 'Sch" in line


def test_without_departures_it_turns_off_and_says_so(tap, start, monkeypatch, caplog):
    monkeypatch.delattr(fake_vllm.Scheduler, "_free_request")
    start().step()
    (line,) = off_lines(caplog)
    assert "`departures`" in line
    assert "specwatch-tap" not in str(threading.enumerate())


def rename(monkeypatch, owner, method):
    """The engine goes on calling the method, but the tap cannot put a hook before it."""
    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, property(lambda self: original.__get__(self)))


UNKNOWN_WITHOUT = {
    "arrivals": {
        "waiting",
        "longest_wait_s",
        "deferred",
        "queue_wait_s",
        "first_token_s",
        "duration_s",
    },
    "admissions": {"running", "waiting", "longest_wait_s", "queue_wait_s", "step_durations_s"},
    "deferrals": {"waiting", "longest_wait_s", "deferred", "stalled_s", "queue_wait_s"},
    "steps": {"accepted", "batch", "first_token_s", "stalled_s", "step_durations_s"},
    "refusals": {"waiting", "longest_wait_s", "stalled_s"},
    "reloads": set(),
}


@pytest.mark.parametrize("hook", UNKNOWN_WITHOUT)
def test_a_hook_fails_alone_and_what_it_measures_is_absent(
    hook, tap, fake, start, monkeypatch, caplog
):
    if hook == "arrivals":
        monkeypatch.delattr(Request, "resumable")
    elif hook == "refusals":
        del fake.EngineCore._send_finish_outputs_to_client
    elif hook == "reloads":
        del fake.EngineCore.set_weight_version
    else:
        method = {"admissions": "schedule", "deferrals": "add_request"}.get(
            hook, "update_from_output"
        )
        rename(monkeypatch, fake.Scheduler, method)
    engine = start()
    for _ in range(journal.MAX_ERRORS_OF_A_HOOK):
        serve_one(engine)
    wait_until(lambda: tap.hellos and hook in tap.hellos[-1].failed_hooks, "the failure")
    serve_one(engine, "last")

    pulse = wait_until(
        lambda: next((p for p in tap.pulses for r in p.finished if r.request_id == "last"), None),
        "the request",
    )
    measured = {
        name: getattr(message, name)
        for message in (pulse, pulse.finished[-1])
        for name in set().union(*UNKNOWN_WITHOUT.values())
        if hasattr(message, name)
    }
    measured["step_durations_s"] = [s for each in tap.pulses for s in each.step_durations_s]
    absent = {name for name, value in measured.items() if value in (None, [])}
    assert tap.hellos[-1].failed_hooks == [hook]
    assert absent == UNKNOWN_WITHOUT[hook]
    assert measured["accepted"] == ([] if hook == "steps" else [3])
    assert caplog.text.count(f"the hook `{hook}` does not fit vLLM 0.99.0") == 1


@pytest.mark.parametrize("field", ["outputs", "sampled_token_ids"])
def test_steps_that_it_cannot_read_fail_that_hook_and_serving_goes_on(field, tap, fake, start):
    class Changed(fake.Scheduler):
        def update_from_output(self, plan, output):
            if field == "sampled_token_ids":
                output.num_drafted_tokens_per_req = {"by id": 3}
            outputs = super().update_from_output(plan, output)
            return [outputs] if field == "outputs" else outputs

    engine = start(Changed)
    for _ in range(journal.MAX_ERRORS_OF_A_HOOK):
        serve_one(engine)
    wait_until(lambda: tap.hellos and tap.hellos[-1].failed_hooks == ["steps"], "the failure")


def test_a_release_that_never_had_weight_labels_has_no_failed_hook(tap, fake, start):
    sys.modules["vllm"].__version__ = "0.26.0"
    del fake.EngineCore.set_weight_version
    start()
    tap.wait_for_pulse()
    assert tap.hellos[0].failed_hooks == []


def test_two_engines_in_one_process_each_report_their_own_requests(tap, start):
    first, _ = start(), start()
    first.preprocess_add_request(Request("r"))
    tap.wait_for_pulse(lambda pulse: pulse.waiting == 1)
    tap.wait_for_pulse()
    tap.wait_for_pulse(lambda pulse: pulse.waiting == 0)


def test_ray_is_asked_to_pass_on_the_socket_beside_the_users_variables(tap, fake, monkeypatch):
    monkeypatch.setenv(RAY_COPIES, "THEIRS")
    plugin.register()
    plugin.register()
    assert os.environ[RAY_COPIES] == "THEIRS,SPECWATCH_TAP,SPECWATCH_TAP_PEER_UID"


def test_even_an_idle_tap_does_not_change_the_front_end(fake, monkeypatch):
    selection = SimpleNamespace(_FRONTEND_NEUTRAL_GENERAL_PLUGINS=frozenset({("their", "own")}))
    monkeypatch.setitem(sys.modules, "vllm.entrypoints.launchers.frontend_selection", selection)
    plugin.register()
    assert {("their", "own"), ("specwatch", "specwatch_tap")} == (
        selection._FRONTEND_NEUTRAL_GENERAL_PLUGINS
    )


def test_a_foreign_scheduler_turns_it_off_with_one_line(tap, start, caplog):
    engine = start(fake_vllm.Scheduler)
    serve_one(engine)
    serve_one(engine)
    (line,) = off_lines(caplog)
    assert "does not derive from" in line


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
        def __len__(self):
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
    wait_until(lambda: not engine.scheduler.specwatch_tap.journal.events, "the journal to be read")
    gate.set()
    tap.wait_for_pulse(lambda pulse: pulse.dropped_total + len(tap.finished) == 1)


def test_a_full_journal_drops_open_requests_rather_than_miscount_them(tap, start, monkeypatch):
    monkeypatch.setattr(journal, "MAX_EVENTS", 10)
    gate, report = threading.Event(), reporter.Reporter.report
    monkeypatch.setattr(reporter.Reporter, "report", lambda self: gate.wait() and report(self))
    gate.set()
    engine = start()
    engine.add(Request("long"))
    engine.step()
    tap.wait_for_pulse(lambda pulse: pulse.running == 1)
    gate.clear()
    events = engine.scheduler.specwatch_tap.journal.events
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
    hooks_s = sum(engine.scheduler.specwatch_tap.journal.busy_s.values())
    tap.wait_for_finished(100)
    assert tap.wait_for_pulse().busy_total_s > before + hooks_s > before


def test_pulses_thin_out_only_while_the_engine_keeps_stepping(tap, fake, start, monkeypatch):
    monkeypatch.setattr(reporter.Reporter, "_run", lambda self: None)
    engine = start()
    reporting = engine.scheduler.specwatch_tap.reporter
    wait_until(lambda: reporting.report() or tap.hellos, "the hello")

    def pause_s(steps):
        for _ in range(steps):
            engine.step()
        reporting.report()
        return round(reporting._pause_s, 3)

    engine.add(Request("r", max_tokens=8))
    pauses_s = [pause_s(steps) for steps in (1, 1, 1, 1, 1, 0, 1, 2)]
    assert pauses_s == [0.2, 0.3, 0.4, 0.5, 0.5, 0.1, 0.2, 0.1]
    reporting._sender.close()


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
