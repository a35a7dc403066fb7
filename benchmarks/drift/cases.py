"""What happens to a deployment on the `public` trace: harmless changes of traffic, and skews."""

from collections.abc import Callable, Iterator
from math import pi, sin
from pathlib import Path
from typing import NamedTuple

from benchmarks.drift.public import BASELINE_REQUESTS, USUAL, Mix, PublicStream, with_share
from benchmarks.drift.streams import TRACES
from specwatch.record import Record
from specwatch.serving.replay.public_trace import PATH, DraftArm

HORIZON = 1500
LATER_KINDS = TRACES / "later-kinds.msgpack.xz"
_Story = Callable[[PublicStream], Iterator[Record]]
_TALK: Mix = {"chat": 1, "agent": 1}


CONVERSATIONAL = with_share(0.6, "chat", "agent")


class Setting(NamedTuple):
    """The deployment before the change."""

    mix: Mix = USUAL
    requests: int = BASELINE_REQUESTS
    """The first four fifths make the baseline. A narrow mix has too few prompts for the default."""
    replicas: int = 1
    at_once: int = 16
    recording: Path = PATH


_USUAL = Setting()


class Case(NamedTuple):
    name: str
    story: _Story
    setting: Setting = _USUAL
    harmless: bool = True


def _serve(mix: Mix = USUAL, arm: DraftArm = "aligned", **fields: str) -> _Story:
    return lambda stream: stream.traffic(HORIZON, mix, arm, **fields)


def _without(*domains: str, rest: Mix = USUAL) -> Mix:
    return {name: weight for name, weight in rest.items() if name not in domains}


def _daily_cycle(stream: PublicStream) -> Iterator[Record]:
    """People chat by day, and batch jobs run by night."""
    swings = (5 ** sin(2 * pi * hour / 24) for hour in range(48))
    by_day = ("chat", "rag", "arena", "summarise")
    mixes = ({n: w * (s if n in by_day else 1 / s) for n, w in USUAL.items()} for s in swings)
    return stream.changing(mixes, HORIZON // 48)


def _pinned_by_domain(stream: PublicStream) -> Iterator[Record]:
    for prompt in stream.prompts(HORIZON, with_share(0.2, "foreign")):
        yield stream.record(prompt, replica=f"{prompt.domain}-{prompt.language}")


def pinned_conversations(stream: PublicStream) -> Iterator[Record]:
    for prompt in stream.prompts(HORIZON, CONVERSATIONAL):
        yield stream.record(prompt, replica=f"pod-{prompt.group % 10}")


def _one_replica(**fields: str) -> _Story:
    def story(stream: PublicStream) -> Iterator[Record]:
        for prompt in stream.prompts(2 * HORIZON):
            number = stream.random.randrange(10)
            if number:
                yield stream.record(prompt, replica=f"pod-{number}")
            else:
                yield stream.record(prompt, "stale", replica="pod-0", **fields)

    return story


def _skews(name: str, mix: Mix, arm: DraftArm, setting: Setting = _USUAL) -> Iterator[Case]:
    yield Case(f"{name}, new version", _serve(mix, arm, draft=arm), setting, harmless=False)
    yield Case(f"{name}, silent", _serve(mix, arm), setting, harmless=False)


_LANGUAGES = with_share(0.35, "foreign")
_BATCH_JOB = with_share(0.9, "arena")
_HARDER_CHAT = with_share(0.7, "chat", "summarise", "arena")
_RAG_ABROAD: Mix = {"rag": 1, "foreign": 2}
_TALKATIVE = Setting(CONVERSATIONAL, at_once=2)
_ONLY_RAG = Setting({"rag": 1}, requests=400)
_TEN = Setting(replicas=10)

CASES = (
    Case("nothing changes", _serve()),
    Case("agents with long contexts arrive", _serve(with_share(0.5, "agent"))),
    Case("SQL arrives", _serve(with_share(0.5, "sql")), Setting(recording=LATER_KINDS)),
    Case("steady conversations", _serve(CONVERSATIONAL), _TALKATIVE),
    Case("other languages", _serve(_LANGUAGES)),
    Case("other languages and a harmless version", _serve(_LANGUAGES, draft="as-good")),
    Case("a batch job of hard prompts takes 90%", _serve(_BATCH_JOB)),
    Case("chat gets harder, with more summaries", _serve(_HARDER_CHAT)),
    Case("Turkish and Chinese arrive", _serve(_LANGUAGES), Setting(recording=LATER_KINDS)),
    Case("only other languages", _serve({"foreign": 1})),
    Case("unknown code arrives", _serve(with_share(0.4, "code")), Setting(_without("code"))),
    Case(
        "unknown hard prompts arrive", _serve(with_share(0.6, "arena")), Setting(_without("arena"))
    ),
    Case("a harmless version", _serve(draft="as-good")),
    Case("a harmless version and the batch job", _serve(_BATCH_JOB, draft="as-good")),
    *(Case(f"only {name}", _serve({name: 1})) for name in USUAL),
    *(Case(f"{name} leaves", _serve(_without(name))) for name in USUAL),
    Case("code and math leave", _serve(_without("code", "math"))),
    Case("a daily cycle", _daily_cycle),
    Case("conversations begin", _serve(_TALK), Setting(at_once=2)),
    Case("only conversations", _serve(_TALK), Setting(_TALK, requests=1200, at_once=2)),
    Case("each application has its own replica", _pinned_by_domain),
    Case("each conversation stays on its replica", pinned_conversations, _TALKATIVE),
    Case("one application gets other languages", _serve(_RAG_ABROAD), _ONLY_RAG),
    Case("the same, and a harmless version", _serve(_RAG_ABROAD, draft="as-good"), _ONLY_RAG),
    *_skews("`stale`", USUAL, "stale"),
    *_skews("`between`", USUAL, "between"),
    *_skews("`stale` while other languages arrive", _LANGUAGES, "stale"),
    *_skews("`stale` in conversations", CONVERSATIONAL, "stale", _TALKATIVE),
    Case("`stale` on one replica of ten, new version", _one_replica(draft="stale"), _TEN, False),
    Case("`stale` on one replica of ten, silent", _one_replica(), _TEN, False),
    *_skews("`stale` under one application", {"tools": 1}, "stale", Setting({"tools": 1}, 500)),
)
