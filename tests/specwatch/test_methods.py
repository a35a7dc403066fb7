import pytest

from specwatch.methods import (
    counted_method,
    fuller_name,
    same_version,
    with_config,
    with_settings,
    with_weights,
)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Llama@1", "Llama@1~aa", True),
        ("Llama@1~aa", "Llama@1~aa", True),
        ("Llama@1~aa", "Llama@1~bb", False),
        ("Llama@1", "Llama@2~aa", False),
        ("Llama@1", "Llama@1+weights=v2~aa", False),
        ("eagle3", "eagle3+probabilistic~default", False),
        ("~/models/a", "~/models/b", False),
        (None, None, True),
        (None, "eagle3", False),
    ],
)
def test_only_an_unknown_configuration_is_no_change(one, other, same):
    assert same_version(one, other) is same_version(other, one) is same


def test_a_name_that_learned_its_configuration_shows_the_next_change():
    kept = fuller_name(fuller_name("Llama@1", "Llama@1~aa"), "Llama@1")
    assert kept == "Llama@1~aa"
    assert not same_version(kept, "Llama@1~bb")


@pytest.mark.parametrize(
    ("method", "version", "counted"),
    [
        ("ngram", "0.31.0", "ngram"),
        ("ngram", "0.32.0rc1.dev7+g1234", "ngram+since-0.32"),
        ("ngram+block~default", "0.35.0", "ngram+block+since-0.32~default"),
        ("ngram_gpu", "0.35.0", "ngram_gpu+since-0.32"),
        ("suffix", "0.33.0", "suffix"),
        ("suffix", "0.34.0", "suffix+since-0.34"),
        ("eagle3", "0.35.0", "eagle3"),
        ("ngram", "0.5.12", "ngram"),
        ("ngram", "1.0.1", "ngram"),
        ("ngram", "unknown", "ngram"),
        ("ngram", None, "ngram"),
        (None, "0.35.0", None),
    ],
)
def test_a_drafter_that_fills_unmatched_slots_is_another_method(method, version, counted):
    assert counted_method(method, version) == counted


def test_a_newer_tap_on_the_same_engine_is_the_same_counted_method():
    old, new = "ngram", with_settings("ngram", {"prompt_lookup_max": 4, "runner": "v1"})
    assert same_version(counted_method(old, "0.32.0"), counted_method(new, "0.32.0"))
    assert not same_version(counted_method(old, "0.31.0"), counted_method(new, "0.35.0"))


def test_settings_are_listed_in_order_or_else_digested():
    assert with_settings("ngram", {"b": 2, "a": 0.5}) == "ngram~a=0.5,b=2"
    assert with_settings("ngram", {}) == "ngram~default"
    long, other = (with_settings("m", {"rates": [0.5] * n}) for n in (200, 201))
    assert len(long) == len("m~12345678")
    assert long != other


def test_the_digest_of_a_configuration_never_changes_between_releases():
    assert with_config("Llama", {"rope_theta": 10000.0, "a": [1]}) == "Llama~dc9a4ab2"


def test_any_label_of_weights_makes_a_short_name_of_its_own():
    labels = ("v2", "a~b", "two words", "x" * 1000, "x" * 1001, "\ud800")
    names = {with_weights("Llama~aa", label) for label in labels}
    assert len(names) == len(labels)
    assert all(len(name) < 30 and name.count("~") == 1 for name in names)
    assert with_weights("Llama", "default") == with_weights("Llama", None) == "Llama"
