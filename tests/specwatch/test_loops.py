import pytest

from benchmarks.drift import targets
from specwatch.features import text_repetition
from specwatch.loops import is_looping
from specwatch.record import Record, RecordWithPrompt

PROSE = (
    "The river rose overnight, and by morning the lower fields were under water. Farmers moved "
    "their cattle to the ridge, while the council argued about who should pay for a new levee. "
)
CHINESE = "河水一夜之间上涨。到了早上低处的田地都被淹没了。农民把牛赶到山脊上。"


def said(text, finish_reason="length", output_tokens=200):
    return Record(
        ts=0,
        model="m",
        repetition=text_repetition(text),
        finish_reason=finish_reason,
        output_tokens=output_tokens,
    )


@pytest.mark.parametrize(
    "text",
    [
        " the" * 128,
        "-the" * 128,
        "!" * 64,
        "\n" * 100,
        "I am sorry, but I cannot help with that. " * 12,
        "我不知道这个问题的答案是什么。" * 6,
        PROSE + "-the" * 128,
        PROSE + "0" * 600,
        "\ud800" * 100,
    ],
    ids=range(9),
)
def test_a_loop_is_found_with_or_without_spaces(text):
    assert is_looping(said(text)) is True


@pytest.mark.parametrize(
    "text",
    [PROSE, CHINESE, " ".join(map(str, range(300))), "-" * 80 + PROSE, "Yes."],
    ids=range(5),
)
def test_healthy_text_that_is_cut_off_is_no_loop(text):
    assert is_looping(said(text)) is False


def test_repeats_that_end_by_themselves_are_no_loop():
    assert is_looping(said("| 0 | 0 |\n" * 50, "stop")) is False


def test_an_output_that_the_engine_cut_for_looping_is_one():
    assert is_looping(said(PROSE, "repetition")) is True


def test_a_record_that_cannot_say_is_not_called_healthy():
    assert is_looping(Record(ts=0, model="m", finish_reason="length")) is None
    assert is_looping(said("!" * 8, output_tokens=8)) is None


def test_replay_finds_a_loop_in_token_ids():
    record = RecordWithPrompt(ts=0, model="m", output_token_ids=[7, 8] * 50)
    record.reduce(b"key")
    assert is_looping(record) is True


@pytest.mark.parametrize(("arm", "share"), [("aligned", 0.025), ("looping", 0.54)])
def test_the_recorded_targets_loop_as_they_were_seen_to(arm, share):
    looped = [is_looping(record) is True for record in targets.records(arm, "tokens")]
    assert sum(looped) / len(looped) == pytest.approx(share, abs=0.01)
