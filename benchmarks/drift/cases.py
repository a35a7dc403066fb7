"""What happens to a deployment on the `public` trace: harmless changes of traffic, and skews."""

from collections.abc import Callable, Iterator
from math import pi, sin
from typing import NamedTuple

from benchmarks.drift.public import BASELINE_REQUESTS, USUAL, Mix, PublicStream, with_share
from specwatch.record import Record
from specwatch.serving.replay.public_trace import Arm

HORIZON = 1500
_Story = Callable[[PublicStream], Iterator[Record]]
_TALK: Mix = {"chat": 1, "agent": 1}


class Case(NamedTuple):
    name: str
    story: _Story
    harmless: bool = True
    usual: Mix = USUAL
    baseline_requests: int = BASELINE_REQUESTS
    """Where a narrow mix has too few prompts for the default, the baseline is made smaller."""
    replicas: int = 1
    at_once: int = 16


def _serve(mix: Mix = USUAL, arm: Arm = "aligned", **fields: str) -> _Story:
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


def _pinned_conversations(stream: PublicStream) -> Iterator[Record]:
    for prompt in stream.prompts(HORIZON, _CONVERSATIONAL):
        yield stream.record(prompt, replica=f"pod-{prompt.group % 10}")


def _one_replica(arm: Arm, **fields: str) -> _Story:
    def story(stream: PublicStream) -> Iterator[Record]:
        for prompt in stream.prompts(2 * HORIZON):
            number = stream.random.randrange(10)
            if number:
                yield stream.record(prompt, replica=f"pod-{number}")
            else:
                yield stream.record(prompt, arm, replica="pod-0", **fields)

    return story


def _skews(name: str, mix: Mix, arm: Arm, **case: object) -> Iterator[Case]:
    for version, fields in (("new version", {"draft": arm}), ("silent", {})):
        story = _serve(mix, arm, **fields)
        yield Case(f"{name}, {version}", story, harmless=False)._replace(**case)  # type: ignore[arg-type]


_LANGUAGES = with_share(0.35, "foreign")
_CONVERSATIONAL = with_share(0.6, "chat", "agent")
_IN_CONVERSATIONS = {"usual": _CONVERSATIONAL, "at_once": 2}
_ONE_APP = {"usual": {"rag": 1}, "baseline_requests": 400}

CASES = (
    Case("nothing changes", _serve()),
    Case("agents with long contexts arrive", _serve(with_share(0.5, "agent"))),
    Case("steady conversations", _serve(_CONVERSATIONAL), usual=_CONVERSATIONAL, at_once=2),
    Case("other languages", _serve(_LANGUAGES)),
    Case("other languages and a harmless version", _serve(_LANGUAGES, draft="as-good")),
    Case("a batch job of hard prompts takes 90%", _serve(with_share(0.9, "arena"))),
    Case("chat gets harder, with more summaries", _serve(with_share(0.7, "chat", "summarise", "arena"))),
    Case("code requests stop", _serve(_without("code"))),
    Case("code arrives, unknown to the baseline", _serve(with_share(0.4, "code")), usual=_without("code")),
    Case("hard prompts arrive, unknown to the baseline", _serve(with_share(0.6, "arena")), usual=_without("arena")),
    Case("a harmless version", _serve(draft="as-good")),
    Case("a harmless version and the batch job", _serve(with_share(0.9, "arena"), draft="as-good")),
    Case("only other languages", _serve({"foreign": 1})),
    *(Case(f"only {name}", _serve({name: 1})) for name in USUAL),
    *(Case(f"{name} leaves", _serve(_without(name))) for name in USUAL if name != "code"),
    Case("code and maths leave", _serve(_without("code", "math"))),
    Case("a daily cycle", _daily_cycle),
    Case("conversations begin", _serve(_TALK), at_once=2),
    Case("only conversations", _serve(_TALK), usual=_TALK, baseline_requests=1200, at_once=2),
    Case("each application has its own replica", _pinned_by_domain),
    Case("each conversation stays on its replica", _pinned_conversations, usual=_CONVERSATIONAL, replicas=10, at_once=2),
    Case("one application gets other languages", _serve({"rag": 1, "foreign": 2}))._replace(**_ONE_APP),
    Case("the same, and a harmless version", _serve({"rag": 1, "foreign": 2}, draft="as-good"))._replace(**_ONE_APP),
    *_skews("stale", USUAL, "stale"),
    *_skews("between", USUAL, "between"),
    *_skews("stale while other languages arrive", _LANGUAGES, "stale"),
    *_skews("stale in conversations", _CONVERSATIONAL, "stale", **_IN_CONVERSATIONS),
    Case("stale on one replica of ten, new version", _one_replica("stale", draft="stale"), False, replicas=10),
    Case("stale on one replica of ten, silent", _one_replica("stale"), False, replicas=10),
    *_skews("stale under one application", {"tools": 1}, "stale", usual={"tools": 1}, baseline_requests=500),
)  # fmt: skip
