"""Baselines that commit deb0b85 stored. format_1/make_baselines.py says how they were made."""

import json
import lzma
from pathlib import Path

import pytest

from benchmarks.drift.public import USUAL, PublicStream, with_share
from specwatch.errors import BadInput
from tests.support.drift import Watched

pytestmark = pytest.mark.slow
FILES = Path(__file__).with_name("format_1")
VIEWS = ["text", "tokens", "labels"]


def exported(view):
    return lzma.decompress((FILES / f"baseline-{view}.json.xz").read_bytes())


def upgraded(view):
    watched, stream = Watched(live=True), PublicStream(view)
    list(stream.baseline())
    watched.detector.import_baseline(exported(view), stream.now)
    return watched, stream


def is_rough(watched):
    return json.loads(watched.detector.export_baseline())["baseline"]["rough"]


@pytest.mark.parametrize("view", VIEWS)
def test_an_old_baseline_opens_whole(view):
    old, shown = (
        json.loads(exported(view))["baseline"],
        upgraded(view)[0].detector.describe_baseline(),
    )
    assert (shown.state, shown.target, shown.draft, shown.k) == ("pinned", "instruct", "head", 3)
    assert (shown.requests, shown.alpha) == (old["requests"], old["alpha"])
    sums = {name: depths[2][:2] for name, (depths, *_) in old["segments"].items()}
    assert {s.segment: (s.requests, s.alpha) for s in shown.segments} == {
        name: (count, total / count) for name, (count, total) in sums.items() if count >= 4
    }


@pytest.mark.parametrize("view", VIEWS)
def test_it_pages_for_a_stale_head_before_anything_new_is_learned(view):
    watched, stream = upgraded(view)
    watched.feed(stream.traffic(1200, USUAL, "stale"))
    assert [page.verdict for page in watched.pages] == ["acceptance_drop"]
    assert watched.detector.status().unscored_ratio < 0.15
    assert is_rough(watched)


@pytest.mark.parametrize("view", VIEWS)
def test_it_no_longer_pages_for_other_languages(view):
    watched, stream = upgraded(view)
    watched.feed(stream.traffic(1500, with_share(0.35, "foreign")))
    assert (watched.pages, len(watched.misfits)) == ([], 1)


@pytest.mark.parametrize("view", VIEWS)
def test_healthy_traffic_replaces_it_with_a_finer_one_of_the_same_version(view):
    watched, stream = upgraded(view)
    watched.feed(stream.traffic(2900))
    shown = watched.detector.describe_baseline()
    assert (watched.findings, is_rough(watched)) == ([], False)
    assert (shown.state, shown.draft) == ("pinned", "head")


def test_requests_towards_a_first_baseline_carry_over():
    watched, stream = Watched(), PublicStream("labels")
    watched.detector.restore((FILES / "learning.snapshot").read_bytes())
    assert watched.detector.status().baseline_requests == 600
    watched.feed(list(stream.baseline())[600:2000])
    assert watched.detector.status().baseline == "pinned"
    assert len(watched.feed(stream.traffic(400, USUAL, "stale")).pages) == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda old: old["kinds"]["radii"].pop(), "do not fit together"),
        (lambda old: old["segments"].update(odd=[[[5, 1, 1]]]), "a segment's name"),
        (lambda old: old.update(segments={}), "no segments"),
    ],
)
def test_a_spoilt_one_is_refused_by_cause(spoil, message):
    export = json.loads(exported("text"))
    spoil(export["baseline"])
    with pytest.raises(BadInput, match=message):
        Watched().detector.import_baseline(json.dumps(export).encode(), 0)
