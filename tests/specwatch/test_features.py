import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from specwatch.features import (
    TOP_LEVEL,
    Features,
    repetition,
    text_features,
    token_features,
    token_id_features,
)

KEY = b"the fleet's key"
TEXT = Features(
    kind="text-1",
    vector=(5, 0, 0, 0, 3, 9, 3, 0, 4, 4, 0, 0, 0, 0),
    prompt_hash="d1494596a31613da",
    prefix_hash="697d5b5062d20347",
)
TOKENS = Features(
    kind="token-1",
    vector=tuple(
        int(level, 17)
        for level in "7658b502303330003003333300330300303000000303003033003333300300033303"
    ),
    prompt_hash="b404801c8209fbcf",
    prefix_hash="4b174e3de488d445",
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.sampled_from(["role", "content", "text", "type"]), inner)
    ),
    max_leaves=10,
)


def chat(system, *turns):
    roles = ("user", "assistant") * len(turns)
    said = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
    return [{"role": "system", "content": system}, *said]


def test_the_kinds_of_features_keep_their_meaning():
    """Stored baselines rest on these numbers. A change needs a new kind."""
    features = text_features(chat("Be brief.", "def f(x):\n    return x + 1"), KEY)
    assert replace(features, conversation_hash=None) == TEXT
    tokens = [n * n for n in range(100)]
    assert token_features(tokens[:64], tokens, 100, KEY) == TOKENS


def test_without_a_key_there_are_no_hashes_and_the_vector_is_the_same():
    prompt = chat("Be brief.", "Why is the sky blue?")
    assert text_features(prompt, None) == Features(
        kind="text-1", vector=text_features(prompt, KEY).vector
    )
    keyless = token_features([1] * 64, [1] * 99, 99, None)
    assert (keyless.prompt_hash, keyless.prefix_hash) == (None, None)


def test_hashes_differ_from_fleet_to_fleet():
    assert text_features("Hello", KEY).prompt_hash != text_features("Hello", b"other").prompt_hash


def test_the_vector_says_nothing_of_order_or_of_which_letters_and_digits():
    assert (
        text_features("pin 1234 for Ann", KEY).vector
        == text_features("Bob has 9870 too", KEY).vector
    )


def test_of_a_tiny_prompt_only_the_size_is_kept():
    assert (
        token_features([7, 8], [7, 8], 2, KEY).vector
        == token_features([900, 5], [900, 5], 2, KEY).vector
    )


@pytest.mark.parametrize("shape", [chat, lambda system, user: system + user])
def test_prompts_behind_one_long_system_prompt_share_only_the_prefix_hash(shape):
    one, other = (text_features(shape("Be brief. " * 999, user), KEY) for user in ("Why?", "How?"))
    assert one.prefix_hash == other.prefix_hash is not None
    assert one.prompt_hash != other.prompt_hash


def test_the_same_last_word_in_two_conversations_is_not_a_repeat():
    one, other = (text_features(chat("", first, "Well...", "go on"), KEY) for first in "ab")
    assert one.prompt_hash != other.prompt_hash


def test_content_in_parts_reads_like_plain_content():
    parts = [{"type": "image_url", "image_url": {"url": "x"}}, {"type": "text", "text": "What?"}]
    assert text_features(chat("s", parts), KEY) == text_features(chat("s", "What?"), KEY)


def test_only_the_ends_of_a_huge_prompt_are_read():
    ends = "x" * 2000
    one, other = (text_features(ends + middle * 10**6 + ends, KEY) for middle in "1{")
    assert one == other


@given(st.text(st.characters()) | st.lists(json_values))
def test_any_prompt_gives_coarse_features_that_a_record_can_carry(prompt):
    features = text_features(prompt, KEY)
    assert msgspec.json.decode(msgspec.json.encode(features), type=Features) == features
    assert all(0 <= level <= TOP_LEVEL for level in features.vector)


@given(st.lists(st.integers(-1, 2**32), max_size=300))
def test_any_tokens_give_a_vector_of_one_length(tokens):
    vector = token_features(tokens[:64], tokens, len(tokens), KEY).vector
    assert len(vector) == len(TOKENS.vector)
    assert all(0 <= level <= TOP_LEVEL for level in vector)


@pytest.mark.parametrize(
    ("items", "share"), [([], 0), ([1, 1, 1], 0), (list(range(99)), 0), ([7] * 9999, 0.996)]
)
def test_repetition_is_the_share_of_repeated_4_grams(items, share):
    assert repetition(items) == share


def test_the_turns_of_a_chat_share_a_conversation_and_other_chats_do_not():
    chats = (("Hi",), ("Hi", "Hello", "Why?"), ("Good day",))
    first, second, other = (text_features(chat("Be brief.", *turns), KEY) for turns in chats)
    assert first.conversation_hash == second.conversation_hash != other.conversation_hash


@pytest.mark.parametrize("system_tokens", [0, 20, 3000])
def test_the_turns_of_a_chat_are_told_from_token_ids_behind_any_system_prompt(system_tokens):
    system, cue = [100 + n % 50 for n in range(system_tokens)], [1, 2, 3]
    opening = [*system, 1, 9, 40, 41, *cue]
    prompts = (opening, [*opening, 50, 51, 1, 9, 42, *cue], [*system, 1, 9, 40, 43, *cue])
    first, second, other = (token_id_features(prompt, [], KEY) for prompt in prompts)
    assert first.conversation_hash == second.conversation_hash != other.conversation_hash


def test_an_outputs_features_know_only_the_magnitudes_of_its_tokens():
    def levels(output):
        return token_id_features([7] * 20, output, KEY).output

    assert levels([600, 40_000] * 10) == levels([50_000] * 10 + [1000] * 10) != levels([600] * 20)
    assert levels([600] * 5) == ()
