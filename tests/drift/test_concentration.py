"""A finding says whether its loss lies in one adapter, or in long contexts."""

import pytest

from specwatch.cli.finding_text import print_finding
from tests.drift.test_grounds import MadeUp

pytestmark = pytest.mark.slow
TRAFFIC = {"adapter": [None, "sql", "chat"], "prompt_tokens": [400, 3000, 12_000, 20_000]}


@pytest.fixture(scope="module")
def learned():
    return MadeUp().send(2300, **TRAFFIC).detector.snapshot()


@pytest.mark.parametrize("change", [{}, {"draft": "d2"}], ids=["in silence", "with a version"])
@pytest.mark.parametrize(
    ("is_hit", "adapter", "least", "words"),
    [
        (lambda f: f["adapter"] == "sql", "sql", None, "with adapter sql."),
        (lambda f: f["prompt_tokens"] > 10_000, None, 8193, "long contexts, of over 8,192 tokens"),
        (lambda f: f["adapter"] == "sql" and f["prompt_tokens"] > 10_000,
         "sql", 8193, "adapter sql at long contexts"),
        (lambda f: True, None, None, None),
        (lambda f: f["adapter"], None, None, None),
        (lambda f: f["prompt_tokens"] < 10_000, None, None, None),
    ],
    ids=["an adapter", "long", "both", "all", "all adapters", "short"],
)  # fmt: skip
def test_it_names_where_the_loss_lies(learned, capsys, change, is_hit, adapter, least, words):
    watched = MadeUp()
    watched.detector.restore(learned)
    watched.sent = 2300
    watched.send(700, lambda fields: 0.35 if is_hit(fields) else 0.7, **TRAFFIC, **change)
    found = [*watched.pages, *watched.misfits]
    assert {(f.adapter, f.min_prompt_tokens) for f in found} == {(adapter, least)}
    print_finding(found[0])
    shown = capsys.readouterr().out
    assert ("adapter   sql" in shown, "8,193 tokens" in shown) == (bool(adapter), bool(least))
    assert words in found[0].summary if words else "mainly" not in found[0].summary


def test_where_all_prompts_are_long_and_of_one_adapter_neither_is_blamed():
    traffic = {"adapter": "sql", "prompt_tokens": [18_000, 28_000]}
    (misfit,) = MadeUp().send(2300, **traffic).send(500, 0.5, **traffic).misfits
    assert (misfit.adapter, misfit.min_prompt_tokens) == (None, None)
