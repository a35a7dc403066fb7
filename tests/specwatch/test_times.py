from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.errors import BadInput
from specwatch.times import parse_time

NOW = datetime(2026, 3, 20, 12, 30, tzinfo=UTC).timestamp()


def read(text, name="since"):
    return f"{datetime.fromtimestamp(parse_time(text, name, NOW), UTC):%Y-%m-%d %H:%M}"


@pytest.mark.parametrize(
    ("text", "meaning"),
    {
        "2h": "2026-03-20 10:30",
        " 2 Hours ago ": "2026-03-20 10:30",
        "now-90m": "2026-03-20 11:00",
        "1d 12h": "2026-03-19 00:30",
        "1.5d": "2026-03-19 00:30",
        "now": "2026-03-20 12:30",
        "Yesterday": "2026-03-19 00:00",
        "09:15": "2026-03-20 09:15",
        "2026-03-01": "2026-03-01 00:00",
        "2026/3/1": "2026-03-01 00:00",
        "20260301": "2026-03-01 00:00",
        "2026-03-01 14:30:00Z": "2026-03-01 14:30",
        "2026-03-01T14:30+02:00": "2026-03-01 12:30",
        "2026-03-01 14:30 UTC+2": "2026-03-01 12:30",
        "2026-03-01 14:30:00-05": "2026-03-01 19:30",
        "1 March 2026": "2026-03-01 00:00",
        "Mar 1, 2026 2:30 pm": "2026-03-01 14:30",
        "Sun, 01 Mar 2026 14:30:00 GMT": "2026-03-01 14:30",
        "13.03.2026": "2026-03-13 00:00",
        "3/13/2026": "2026-03-13 00:00",
        "1772375400": "2026-03-01 14:30",
        "1772375400000": "2026-03-01 14:30",
        "1772375400.5": "2026-03-01 14:30",
    }.items(),
)
def test_a_time_is_read_as_people_write_it(text, meaning):
    assert read(text) == meaning


def test_until_a_date_includes_that_day():
    assert read("2026-03-01", "until") == "2026-03-02 00:00"
    assert read("yesterday", "until") == "2026-03-20 00:00"
    assert read("2026-03-01 00:00", "until") == "2026-03-01 00:00"


@pytest.mark.parametrize(
    ("text", "message"),
    {
        "01/02/2026": "2026-01-02 or 2026-02-01",
        "2026-03-01 14:30 CST": "zone CST is ambiguous",
        "1 2 2026": "2026-01-02 or 2026-02-01",
        "Monday": "names no day",
        "2026-03 14:30": "names no day",
        "March 2026": "names no day",
        "2026": "not a time",
        "24": "not a time",
        "3 fortnights": "not a time",
        "2026-02-30": "not a time",
    }.items(),
)
def test_an_unclear_time_is_refused_with_its_cause(text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


@pytest.mark.slow
@given(st.text("0123456789 -/:.+TZhdmagoMar", max_size=30) | st.text())
def test_any_text_is_a_time_or_bad_input(text):
    try:
        assert parse_time(text, "since", NOW) >= 0
    except BadInput as error:
        assert str(error).startswith("since: ")
