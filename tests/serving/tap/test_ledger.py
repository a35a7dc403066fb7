"""From the engine's calls to pulses, on a clock that the test moves."""

import random
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from specwatch.serving.tap import attachment, ledger
from specwatch.serving.tap.vllm import deferrals, hooks
from tests.support import fake_vllm
from tests.support.fake_vllm import Request


class Clocked:
    def __init__(self, scheduler):
        super().__init__(scheduler)
        self.now = 100.0
        tap = attachment.Attachment("vLLM", "")
        hooks.install_hooks(tap, scheduler, "0.99.0")
        self.journal, self.ledger = tap.journal, ledger.Ledger()

    def run(self, seconds, plan=None, **outcome):
        plan = plan or self.scheduler.schedule()
        self.now += seconds
        self.step(plan=plan, **outcome)

    def pulse(self):
        while self.journal.events:
            self.ledger.enter(self.journal.events.popleft())
        assert (self.journal.errors_total, self.journal.failed_hooks) == (0, {})
        return self.ledger.take_pulse(self.now)

    def queue(self):
        pulse = self.pulse()
        return pulse.deferred, pulse.waiting, pulse.longest_wait_s, pulse.stalled_s

    def abort(self, request_id="r"):
        self.scheduler.finish(request_id, "abort")
        return self.pulse().finished[-1]


@pytest.fixture
def kv_role():
    return "kv_both"


@pytest.fixture
def engine(monkeypatch, kv_role):
    fake = fake_vllm.install(monkeypatch)
    transfer = kv_role and SimpleNamespace(kv_role=kv_role)
    scheduler = fake.Scheduler(SimpleNamespace(kv_transfer_config=transfer))
    scheduler.connector = SimpleNamespace(get_num_new_matched_tokens=lambda _, answer: answer)
    engine = type("Engine", (Clocked, fake.EngineCore), {})(scheduler)
    for module in (attachment, deferrals, hooks):
        monkeypatch.setattr(module, "perf_counter", lambda: engine.now)
    return engine


@pytest.fixture
def decoding(engine):
    engine.add(Request("r"))
    engine.run(1)
    return engine


def test_times_count_from_arrival(engine):
    engine.add(Request("r", max_tokens=3))
    engine.now += 5
    engine.run(2)
    engine.run(1, accepted=1)
    (request,) = engine.pulse().finished
    assert (request.queue_wait_s, request.first_token_s, request.duration_s) == (5, 7, 8)


def test_a_pulse_says_how_long_ago_each_request_ended(engine):
    for name in ("early", "late"):
        engine.add(Request(name, max_tokens=1))
        engine.run(2)
    engine.now += 0.5
    assert [request.age_s for request in engine.pulse().finished] == [2.5, 0.5]


@pytest.mark.parametrize("ignore_eos", [False, True])
def test_a_request_that_may_not_stop_says_so(engine, ignore_eos):
    engine.add(Request("r", ignore_eos=ignore_eos))
    engine.run(1)
    assert engine.abort().ignore_eos is ignore_eos


def test_tokens_past_the_limit_still_count_as_accepted(engine):
    engine.add(Request("r", max_tokens=2))
    engine.run(1)
    engine.run(1, accepted=3)
    (request,) = engine.pulse().finished
    assert (request.accepted, request.drafted, request.output_tokens) == ([3], [3], 2)


def test_drafts_that_a_grammar_ruled_out_are_not_drafted(decoding):
    for invalid in (1, 3):
        plan = decoding.scheduler.schedule()
        plan.num_invalid_spec_tokens = {"r": invalid}
        decoding.run(1, plan)
    assert decoding.abort().drafted == [2, 0]


def test_a_step_never_accepts_more_than_it_drafted(decoding):
    plan = decoding.scheduler.schedule()
    plan.num_invalid_spec_tokens = {"r": 2}
    decoding.run(1, plan, accepted=2)
    request = decoding.abort()
    assert (request.accepted, request.drafted) == ([2], [2])


def test_the_workers_own_count_of_drafts_wins(decoding):
    decoding.run(1, accepted=1, num_drafted_tokens_per_req=[2])
    assert decoding.abort().drafted == [2]


def test_a_step_without_a_draft_is_no_verify_step(decoding):
    plan = decoding.scheduler.schedule()
    plan.scheduled_spec_decode_tokens = {}
    decoding.run(1, plan)
    request = decoding.abort()
    assert (request.accepted, request.output_tokens, request.batch) == ([], 2, 1)


def test_tokens_that_the_scheduler_throws_away_do_not_count(decoding):
    decoding.add(Request("other"))
    decoding.scheduler.discarding = {"r"}
    decoding.run(1, accepted=3)
    decoding.scheduler.discarding = set()
    decoding.run(1, accepted=1)
    assert decoding.abort().accepted == [1]


def test_a_requests_batch_is_the_mean_of_its_decode_steps(decoding):
    decoding.run(1)
    for number in range(6):
        decoding.add(Request(f"other-{number}"))
    decoding.run(1)
    pulse = decoding.pulse()
    assert (pulse.step_batches, pulse.running, pulse.unfinished_verify_steps) == ([1, 1, 7], 7, 2)
    assert decoding.abort().batch == 4


def test_idle_time_is_no_part_of_a_step(decoding):
    decoding.scheduler.finish("r", "abort")
    decoding.now += 60
    decoding.add(Request("next"))
    decoding.run(2)
    assert decoding.pulse().step_durations_s == [1, 2]


def test_drafting_between_steps_is_part_of_a_step(decoding):
    decoding.now += 0.5
    decoding.add(Request("newcomer"))
    decoding.run(1)
    assert decoding.pulse().step_durations_s == [1, 1.5]


def test_overlapping_steps_do_not_share_their_time(engine):
    engine.add(Request("r"))
    first = engine.scheduler.schedule()
    engine.now += 1
    engine.add(Request("newcomer"))
    second = engine.scheduler.schedule()
    engine.run(2, first)
    engine.run(4, second)
    assert engine.pulse().step_durations_s == [3, 4]


def test_a_step_whose_request_was_aborted_meanwhile_is_timed_but_not_credited(decoding):
    decoding.abort()
    decoding.now += 60
    decoding.add(Request("brief"))
    plan = decoding.scheduler.schedule()
    assert decoding.abort("brief").first_token_s is None
    decoding.run(2, plan)
    assert decoding.pulse().step_durations_s == [2]


def test_a_hang_shows_in_the_queue_and_as_a_stall(decoding):
    decoding.now += 10
    decoding.preprocess_add_request(Request("first"))
    decoding.now += 5
    decoding.preprocess_add_request(Request("second"))
    pulse = decoding.pulse()
    assert (pulse.running, pulse.waiting, pulse.longest_wait_s, pulse.stalled_s) == (1, 2, 5, 15)


def test_an_idle_engine_is_not_stalled(decoding):
    decoding.abort()
    decoding.now += 60
    assert decoding.pulse().stalled_s == 0
    decoding.add(Request("next"))
    decoding.now += 1
    assert decoding.pulse().stalled_s == 1


def test_a_streaming_session_is_one_request_and_may_rest(engine):
    session = Request("r")
    session.resumable = True
    engine.add(session)
    engine.run(1)
    engine.preprocess_add_request(Request("r"))
    engine.now += 60
    pulse = engine.pulse()
    assert (pulse.running, pulse.waiting, pulse.stalled_s) == (1, 0, 0)


def test_a_preempted_request_keeps_its_steps_and_its_first_wait(decoding):
    decoding.run(1, accepted=2)
    decoding.now += 30
    decoding.scheduler.admitted.clear()
    decoding.run(1, accepted=1)
    request = decoding.abort()
    assert (request.accepted, request.queue_wait_s) == ([2, 1], 0)


def test_a_request_that_gives_up_in_the_queue_waited_all_its_life(engine):
    engine.add(Request("r", stop=["\n"]))
    engine.now += 9
    request = engine.abort()
    assert (request.finish_reason, request.queue_wait_s, request.batch) == ("abort", 9, None)


def test_a_refusal_ends_the_wait_and_does_not_repeat_an_abort(decoding):
    decoding.preprocess_add_request(Request("refused"))
    decoding.scheduler.finish("r", "abort")
    decoding._send_finish_outputs_to_client(["r", "refused"], 0, "error")
    pulse = decoding.pulse()
    assert [request.finish_reason for request in pulse.finished] == ["abort", "error"]
    assert (pulse.waiting, pulse.dropped_total) == (0, 0)


@pytest.mark.parametrize(
    ("label", "reported"),
    [(7, "7"), ("", None), (["a"], None), ("x" * 10**6, "x" * 1024)],
    ids=["number", "empty", "list", "huge"],
)
def test_any_label_is_safe(engine, label, reported):
    engine.add(Request("r", specwatch_workload=label))
    assert engine.abort().workload == reported


def test_a_flood_of_arrivals_takes_bounded_memory(engine, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_OPEN_REQUESTS", 10)
    for number in range(25):
        engine.add(Request(str(number), max_tokens=1))
    assert engine.pulse().waiting == 10
    engine.run(1)
    pulse = engine.pulse()
    assert (len(pulse.finished), pulse.dropped_total) == (10, 15)


def test_tokens_that_the_target_did_not_verify_are_told_from_those_it_rejected(decoding):
    for accepted, verified in ((2, 2), (0, 0), (1, 3)):
        decoding.run(
            1,
            accepted=accepted,
            num_drafted_tokens_per_req=[3],
            num_verified_tokens_per_req=[verified],
        )
    request = decoding.abort()
    assert (request.accepted, request.verified, request.drafted) == ([2, 0, 1], [2, 0, 3], [3] * 3)


def test_where_all_was_verified_that_is_not_repeated(decoding):
    decoding.run(1, num_drafted_tokens_per_req=[2], num_verified_tokens_per_req=[2])
    assert decoding.abort().verified is None


def test_the_dummy_drafts_of_a_padded_first_step_are_no_drafts(engine):
    engine.add(Request("r"))
    plan = engine.scheduler.schedule()
    plan.scheduled_spec_decode_tokens["r"] = [-1] * 3
    engine.run(1, plan, num_drafted_tokens_per_req=[3], num_verified_tokens_per_req=[3])
    engine.run(1, accepted=1)
    request = engine.abort()
    assert (request.accepted, request.verified, request.drafted) == ([0, 1], None, [0, 3])


@pytest.mark.parametrize("seed", range(20))
def test_each_request_gets_just_its_own_steps_whatever_the_others_do(engine, seed):
    dice, scheduler, expected = random.Random(seed), engine.scheduler, {}
    for number in range(60):
        if dice.random() < 0.3:
            expected[engine.add(Request(str(number))).request_id] = []
        scheduler.skipping = {id_ for id_ in expected if dice.random() < 0.05}
        scheduler.discarding = {id_ for id_ in expected if dice.random() < 0.05}
        plan, usual = scheduler.schedule(), dice.choice([0, 2, 3, 3])
        decoding = plan.scheduled_spec_decode_tokens.keys() & plan.num_scheduled_tokens
        plan.scheduled_new_reqs = [r for r in plan.scheduled_new_reqs if r.req_id not in decoding]
        widths = {
            id_: usual if dice.random() < 0.9 else dice.randrange(5) for id_ in sorted(decoding)
        }
        plan.scheduled_spec_decode_tokens = {id_: [-1] * n for id_, n in widths.items() if n}
        accepted = dice.randrange(2)
        index_of = {id_: at for at, id_ in enumerate(plan.num_scheduled_tokens)}
        engine.run(1, plan, accepted=accepted, req_id_to_index=index_of if seed % 2 else None)
        for id_ in plan.scheduled_spec_decode_tokens.keys() - scheduler.discarding:
            expected[id_].append((accepted, widths[id_]))
    assert engine.pulse().unfinished_verify_steps == sum(map(len, expected.values()))
    for id_, steps in expected.items():
        request = engine.abort(id_)
        assert list(zip(request.accepted, request.drafted, strict=True)) == steps


def skipped(engine, request):
    engine.scheduler.skipping.add(request.request_id)
    return engine.add(request)


def with_grammar(request_id):
    request = Request(request_id)
    request.use_structured_output = True
    request.structured_output_request = SimpleNamespace(_grammar=Future())
    return request


def wait_for_grammar(engine):
    request = skipped(engine, with_grammar("r"))
    return lambda: request.structured_output_request._grammar.set_result(None)


def wait_for_lookup(engine):
    request, ask = (
        skipped(engine, Request("r")),
        engine.scheduler.connector.get_num_new_matched_tokens,
    )
    ask(request, (None, False))
    return lambda: ask(request, (0, False))


def wait_for_transfer(engine):
    request = skipped(engine, Request("r"))
    engine.scheduler.connector.get_num_new_matched_tokens(request, (3, True))
    request.status = SimpleNamespace(name="WAITING_FOR_REMOTE_KVS")
    return lambda: engine.scheduler.finished_recving_kv_req_ids.add("r")


@pytest.mark.parametrize("defer", [wait_for_grammar, wait_for_lookup, wait_for_transfer])
def test_a_request_is_deferred_for_just_as_long_as_room_would_not_help_it(engine, defer):
    resolve = defer(engine)
    engine.now += 1
    engine.run(600)
    assert engine.queue() == (1, 0, 0, 0)

    resolve()
    engine.run(2)
    assert engine.queue() == (0, 1, 3, 2)

    engine.scheduler.skipping.clear()
    engine.run(1)
    request = engine.abort()
    assert (request.queue_wait_s, request.first_token_s) == (3, 604)


def test_a_request_that_gives_up_on_its_peer_had_no_queue_wait(engine):
    wait_for_transfer(engine)
    engine.run(600)
    assert engine.abort().queue_wait_s == 0
    engine.run(1)
    assert engine.queue() == (0, 0, 0, 0)


def test_a_fetch_that_found_no_room_is_not_deferred(engine):
    engine.scheduler.connector.get_num_new_matched_tokens(skipped(engine, Request("r")), (3, True))
    engine.run(5)
    assert engine.queue() == (0, 1, 5, 5)


def test_waiting_behind_a_deferred_request_is_a_stall_only_if_the_loop_hangs(engine):
    wait_for_transfer(engine)
    skipped(engine, Request("behind"))
    for _ in range(60):
        engine.run(1)
    assert engine.queue() == (1, 1, 60, 1)
    engine.now += 60
    assert engine.queue() == (1, 1, 120, 61)


@pytest.mark.parametrize(
    ("kv_role", "params", "max_tokens", "prefill_only"),
    [
        ("kv_both", {"do_remote_decode": True}, 1, True),
        ("kv_producer", None, 1, True),
        ("kv_producer", None, 50, False),
        ("kv_both", {"do_remote_decode": True}, 50, False),
        ("kv_both", None, 1, False),
        ("kv_both", "a client's nonsense", 1, False),
        (None, {"do_remote_decode": True}, 1, False),
    ],
)
def test_a_request_is_prefill_only_if_it_is_handed_on(engine, params, max_tokens, prefill_only):
    request = Request("r", max_tokens=max_tokens)
    request.kv_transfer_params = params
    engine.add(request)
    assert engine.abort().prefill_only is prefill_only
