import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.collector.relay.events import decode_fields
from specwatch.collector.relay.messages import StatsRequest
from specwatch.collector.relay.proxy.request_summary import count_choices
from specwatch.collector.relay.proxy.stats_request import add_stats_request

USAGE = StatsRequest(usage=True)
ASKED = b'"stream_options":{"include_usage":true}'


def ask(body, wanted=USAGE):
    """Each body is given a prompt on its way in, which is taken out again."""
    body = body.replace(b"{", b'{"prompt":"",', 1)
    sent, asked = add_stats_request(body, decode_fields(body), wanted)
    return sent.replace(b'"prompt":"",', b"", 1), asked


def test_the_clients_bytes_stay_as_they_are():
    start = (
        b' {\n "t": 1.50e0, "big": 123456789012345678901234567890, "s": "\\u00e9}", "stream" : true'
    )

    assert ask(start + b" }\n") == (start + b" ," + ASKED + b"}\n", USAGE)


@pytest.mark.parametrize("options", [b"null", b"{}", b'{ "include_usage": false }'])
def test_options_that_do_not_ask_are_replaced_in_place(options):
    body = b'{"stream_options":%b, "stream":true}' % options

    assert ask(body) == (b'{%b, "stream":true}' % ASKED, USAGE)


def test_the_same_key_deeper_in_the_body_is_left_alone():
    start = b'{"tools":[{"stream_options":null}],"stream":true,'

    assert ask(start + b'"stream_options":null}')[0] == start + ASKED + b"}"


@pytest.mark.parametrize(
    "body",
    [
        b'{"stream":false}',
        b'{"stream":true,"stream_options":{"include_usage":true}}',
        b'{"stream":true,"stream_options":{"include_usage":1}}',
        b'{"stream":true,"stream_options":{"continuous_usage_stats":true}}',
        b'{"stream":true,"stream_options":"the engine will refuse this"}',
    ],
)
def test_nothing_is_added_where_it_is_needless_or_could_not_be_hidden(body):
    assert ask(body) == (body, StatsRequest())


def test_a_request_without_a_prompt_is_left_to_be_refused_as_it_is():
    body = b'{"stream":true}'

    assert add_stats_request(body, decode_fields(body), USAGE) == (body, StatsRequest())


def test_an_engines_own_field_is_added_unless_the_client_asks_for_it():
    sglang = StatsRequest(fields={"return_details": True}, added=("sglext", "details"))

    assert ask(b'{"return_ids":1}', sglang) == (b'{"return_ids":1,"return_details":true}', sglang)
    assert ask(b'{"return_details": false}', sglang) == (b'{"return_details": true}', sglang)
    assert ask(b'{"return_details":true}', sglang) == (b'{"return_details":true}', StatsRequest())


@pytest.mark.parametrize(
    ("request_", "choices"),
    [
        ({"n": 3}, 3),
        ({"n": None}, 1),
        ({"n": 0}, 1),
        ({"prompt": [1, 2, 3]}, 1),
        ({"prompt": [[1], [2]]}, 2),
        ({"prompt": ["a", "b"], "n": 2}, 4),
    ],
)
def test_choices_are_n_for_each_prompt(request_, choices):
    assert count_choices(decode_fields(json.dumps(request_))) == choices


KEYS = st.sampled_from(["stream_options", "include_usage", 'x"stream_options', "}"])
VALUES = st.recursive(st.none() | st.booleans() | KEYS, lambda v: st.dictionaries(KEYS, v))


@given(st.dictionaries(KEYS, VALUES), st.sampled_from([None, 1]))
def test_only_the_ask_changes_what_any_request_means(fields, indent):
    fields |= {"stream": True}

    sent, asked = ask(json.dumps(fields, indent=indent).encode())

    if asked.usage:
        fields["stream_options"] = (fields.get("stream_options") or {}) | {"include_usage": True}
    assert json.loads(sent) == fields
