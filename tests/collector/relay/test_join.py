import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.collector.observation import Observation
from specwatch.collector.relay.join import MAX_WAIT_S, MAX_WAITING, WAIT_S, Join
from specwatch.collector.relay.records import Relayed
from specwatch.record import Record


class Scene:
    def __init__(self):
        self.now, self.records = 0.0, []
        self.join = Join(lambda seen: self.records.append(seen.record), lambda: self.now)

    def tap(self, request_id, **fields):
        known = {"k": 3, "accepted": [1], "output_tokens": 2, "outcome": "ok", "duration_s": 1.0}
        record = Record(ts=self.now, model="m", source="tap", **known | fields)
        self.join.add_tap(Observation(record, request_id))

    def relay(self, request_id, wait=True, end_unheard=False, ids_may_differ=False, **fields):
        known = {"outcome": "ok", "duration_s": 1.1}
        record = Record(ts=self.now, model="m", source="relay", **known | fields)
        relayed = Relayed(record, request_id, started_ts=0, path="/v1/completions")
        relayed.end_unheard, relayed.ids_may_differ = end_unheard, ids_may_differ
        self.join.add_relay(relayed, wait=wait)

    def wait(self, seconds=WAIT_S, oldest_open_ts=None):
        self.now += seconds
        self.join.expire(oldest_open_ts)
        return [record.source for record in self.records]


@pytest.fixture
def scene():
    return Scene()


def test_the_tap_gives_acceptance_batch_and_queue_and_the_relay_latency_and_outcome(scene):
    scene.relay("chatcmpl-a", accepted=[0], batch=9, batch_estimated=True, first_token_s=0.2)
    # The engine's front end ends a request at a stop string by aborting it.
    scene.tap(
        "chatcmpl-a-0123abcd", batch=4, queue_wait_s=0.05, first_token_s=0.1, outcome="aborted"
    )

    (record,) = scene.records
    assert (record.accepted, record.batch, record.queue_wait_s) == ([1], 4, 0.05)
    assert (record.first_token_s, record.duration_s, record.outcome) == (0.2, 1.1, "ok")
    assert (record.source, record.batch_estimated) == ("tap+relay", False)


@pytest.mark.parametrize(("by_tap", "by_relay"), [(True, False), (False, True), (False, False)])
def test_either_view_can_tell_that_a_request_may_not_stop(scene, by_tap, by_relay):
    scene.relay("chatcmpl-a", ignore_eos=by_relay)
    scene.tap("chatcmpl-a-0123abcd", ignore_eos=by_tap)

    (record,) = scene.records
    assert record.ignore_eos is (by_tap or by_relay)


@pytest.mark.parametrize(
    ("response_id", "scheduler_id"),
    [
        ("cmpl-x", "cmpl-x-0-0123abcd"),
        ("cmpl-x-7", "cmpl-x-7-0-0123abcd"),
        ("cmpl-x-7", "cmpl-x-7-0123abcd"),  # the Rust front end's
        ("chatcmpl-d1c1cf08", "chatcmpl-d1c1cf08"),
        ("chatcmpl-req-1", "chatcmpl-req-1-0123abcd"),
        ("resp_8c22", "resp_8c22_0-0123abcd"),
    ],
)
def test_each_form_of_id_is_matched(scene, response_id, scheduler_id):
    scene.tap(scheduler_id)
    scene.relay(response_id)

    assert scene.wait(0) == ["tap+relay"]


def test_a_view_whose_other_half_never_comes_counts_alone(scene):
    scene.tap("chatcmpl-req-1-0123abcd")
    scene.relay("chatcmpl-req")

    assert scene.wait(0) == []
    assert scene.wait() == ["relay", "tap"]


def test_once_the_tap_is_gone_nothing_waits_for_it_but_its_last_views_still_join(scene):
    scene.tap("chatcmpl-a-0123abcd")
    scene.relay("chatcmpl-a", wait=False)
    scene.relay("chatcmpl-b", wait=False)

    assert scene.wait(0) == ["tap+relay", "relay"]


def test_a_request_that_the_engine_refused_does_not_wait(scene):
    scene.relay(None, outcome="client_error")

    assert scene.wait(0) == ["relay"]


def test_choices_that_finish_minutes_apart_are_one_request(scene):
    scene.tap("0_cmpl-x-0-0123abcd", accepted=[3, 3])
    assert scene.wait(300, oldest_open_ts=-1) == []
    scene.relay("cmpl-x", choices=2)
    scene.tap("1_cmpl-x-0-0123abcd", accepted=[1], drafted=[2])

    (record,) = scene.records
    assert sorted(zip(record.accepted, record.drafted, strict=True)) == [(1, 2), (3, 3), (3, 3)]
    assert record.output_tokens == 4


def test_a_taps_view_waits_only_for_older_requests_and_not_for_ever(scene):
    scene.tap("cmpl-a")
    assert scene.wait(oldest_open_ts=1) == ["tap"]
    scene.tap("cmpl-b")
    assert scene.wait(MAX_WAIT_S, oldest_open_ts=1) == ["tap", "tap"]


def test_requests_with_one_id_are_told_apart_by_prompt_and_start(scene):
    scene.tap("chatcmpl-x-00000001", prompt_tokens=5, duration_s=9, accepted=[1])
    scene.tap("chatcmpl-x-00000002", prompt_tokens=5, duration_s=1, accepted=[2])
    scene.relay("chatcmpl-x", prompt_tokens=7)
    scene.relay("chatcmpl-x", prompt_tokens=5, duration_s=1.1)
    scene.relay("chatcmpl-x", prompt_tokens=5, duration_s=9.1)
    scene.tap("chatcmpl-x-00000003", prompt_tokens=7, accepted=[3])

    assert [record.accepted for record in scene.records] == [[2], [1], [3]]


def test_a_client_that_left_before_it_had_an_id_counts_once(scene):
    scene.tap("cmpl-direct-0-0123abcd")
    scene.relay(None, outcome="aborted")
    scene.tap("cmpl-x-0-0123abcd", outcome="aborted")

    assert scene.wait() == ["tap+relay", "tap"]


def test_a_flood_of_unmatched_views_is_passed_on_not_piled_up(scene):
    for number in range(MAX_WAITING + 5):
        scene.tap(f"cmpl-{number}")

    assert len(scene.records) == 5


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 3))), st.integers())
def test_in_any_order_every_request_and_every_step_counts_once(requests, seed):
    scene, arrivals = Scene(), []
    for number, (name, n) in enumerate(requests):
        arrivals.append((scene.relay, f"chatcmpl-{name}", {"choices": n if n > 1 else None}))
        arrivals += [(scene.tap, f"{i}_chatcmpl-{name}-{number:08x}", {}) for i in range(n)]
    random.Random(seed).shuffle(arrivals)
    for add, request_id, fields in arrivals:
        add(request_id, **fields)

    assert scene.wait() == ["tap+relay"] * len(requests)
    assert sum(len(record.accepted) for record in scene.records) == sum(n for _, n in requests)


def test_verified_tokens_and_the_version_come_from_the_tap(scene):
    scene.tap("0_cmpl-a-0-0123abcd", verified=[1], target="v1")
    scene.tap("1_cmpl-a-0-0123abcd", target="v1")
    scene.relay("cmpl-a", choices=2)

    (record,) = scene.records
    assert (sorted(record.verified), record.target) == ([1, 3], "v1")
    assert record.tally().rejections == 1


def test_a_request_that_was_served_just_before_its_relay_died_counts_once(scene):
    scene.tap("chatcmpl-a-0123abcd")
    scene.wait(0.3)
    scene.relay(None, outcome="server_error", end_unheard=True)
    scene.wait(WAIT_S - 0.2)
    assert scene.wait() == ["tap+relay"]


def test_a_request_that_the_engine_read_only_after_its_relay_died_counts_once(scene):
    scene.relay(None, outcome="server_error", duration_s=0.01, end_unheard=True)
    scene.wait(0.1)
    scene.tap("chatcmpl-a-0123abcd", outcome="aborted", duration_s=0.05)
    assert scene.wait() == ["tap+relay"]


def test_choices_with_ids_of_their_own_join_the_request_during_which_they_ran(scene):
    scene.now = 50.0
    scene.tap("before", duration_s=30, accepted=[0])
    scene.tap("shortest", prompt_tokens=9)
    assert scene.wait(10, oldest_open_ts=49) == []
    scene.tap("of-another-client", prompt_tokens=4, duration_s=11, accepted=[0])
    for name in ("first", "longest"):
        scene.tap(name, prompt_tokens=9, duration_s=11)
    scene.relay("first", ids_may_differ=True, choices=3, prompt_tokens=9, duration_s=11.1)
    scene.wait(WAIT_S / 2)

    assert scene.wait(WAIT_S / 2) == ["tap+relay", "tap", "tap"]
    assert scene.records[0].accepted == [1, 1, 1]


def test_a_short_choice_joins_although_its_pulse_was_read_half_a_second_late(scene):
    scene.relay("first", ids_may_differ=True, choices=2, duration_s=0.05)
    scene.wait(0.5)
    for name in ("first", "second"):
        scene.tap(name, duration_s=0.04)

    assert scene.wait() == ["tap+relay"]
    assert scene.records[0].accepted == [1, 1]


def serve(scene, *views):
    """Each view is a method of the scene, an id, its start and end, and more fields."""
    for add, name, start, end, fields in sorted(views, key=lambda view: view[3]):
        scene.now = end
        add(name, duration_s=end - start, **fields)
    scene.wait(2 * WAIT_S)
    return [(record.source, record.accepted) for record in scene.records]


@pytest.mark.parametrize(("start", "end"), [(0.41, 0.43), (0.3, 0.6)])
def test_a_batch_of_prompts_leaves_a_later_request_its_view(scene, start, end):
    """The response gives the length of the first prompt, which the later one has too."""
    of_sglang = {"ids_may_differ": True, "prompt_tokens": 1}
    assert serve(
        scene,
        (scene.relay, "batch", 0, 0.4, of_sglang | {"choices": 2}),
        (scene.tap, "batch", 0.01, 0.39, {"prompt_tokens": 1, "accepted": [0]}),
        (scene.tap, "random", 0.01, 0.39, {"prompt_tokens": 2, "accepted": [1]}),
        (scene.relay, "later", start, end, of_sglang),
        (scene.tap, "other", start, end, {"prompt_tokens": 1, "accepted": [2]}),
    ) == [("tap+relay", [0, 1]), ("tap+relay", [2])]


def test_choices_began_when_the_one_with_the_responses_id_did(scene):
    assert serve(
        scene,
        (scene.relay, "batch", 0, 1, {"ids_may_differ": True, "choices": 2}),
        (scene.tap, "batch", 0.2, 1, {"accepted": [0]}),
        (scene.tap, "random", 0.2, 0.9, {"accepted": [1]}),
        (scene.relay, "beside", 0, 1.01, {"ids_may_differ": True}),
        (scene.tap, "other", 0.01, 1, {"accepted": [2]}),
    ) == [("tap+relay", [0, 1]), ("tap+relay", [2])]


def test_requests_that_swap_their_views_still_count_once(scene):
    assert serve(
        scene,
        (scene.relay, "long", 0, 5, {"ids_may_differ": True, "prompt_tokens": 3}),
        (scene.tap, "random", 0, 5, {"prompt_tokens": 2, "accepted": [0]}),
        (scene.relay, "short", 4, 5.01, {"ids_may_differ": True, "prompt_tokens": 3}),
        (scene.tap, "other", 4, 5, {"prompt_tokens": 3, "accepted": [1]}),
    ) == [("tap+relay", [1]), ("tap+relay", [0])]
