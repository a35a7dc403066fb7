"""What to do next, for this engine and release. Each step is a sentence, and then any command."""

import shlex
from collections.abc import Iterator, Sequence

from specwatch.cli.inspect.inputs.readings import ParsedInput
from specwatch.cli.inspect.survey import Survey
from specwatch.cli.inspect.symptoms import Remark
from specwatch.engines import llama_cpp, sglang
from specwatch.engines.advice import before_the_relay, is_at_least
from specwatch.engines.dialect import Dialect
from specwatch.engines.dialects import DIALECTS
from specwatch.methods import drafts_by_lookup

_TO_TELL = "To tell a stale draft from a change of traffic"


def next_steps(
    parsed: ParsedInput, survey: Survey, speculation: bool | None, remarks: Sequence[Remark]
) -> Iterator[str]:
    dialect = DIALECTS.get(survey.commonest("engine") or "")
    up = f"specwatch up --upstream {shlex.quote(parsed.url) if parsed.url else 'URL'}"
    if not survey.tally.measured:
        yield from _to_see_acceptance(parsed, survey, dialect, speculation, up)
        return
    method = survey.commonest("method")
    is_dead = any(remark.topic == "level" and remark.is_problem for remark in remarks)
    if is_dead and not drafts_by_lookup(method):
        draft = shlex.quote(survey.commonest("draft") or "PATH")
        own = " (for MTP layers in its checkpoint, name the target twice)" * (
            "mtp" in (method or "")
        )
        command = f"specwatch check --target PATH --draft {draft}"
        yield f"Check that the draft fits the target{own}:\n{command}"
    elif any(remark.topic == "weak" for remark in remarks):
        yield (
            "Measure whether speculation pays here:\n"
            "specwatch bench --arm off=URL --arm on=URL --prompts FILE --out DIR"
        )
    if dialect:
        yield from _to_watch(parsed, survey, dialect, up)


def _to_watch(parsed: ParsedInput, survey: Survey, dialect: Dialect, up: str) -> Iterator[str]:
    version = parsed.version
    if dialect.name == sglang.NAME and survey.whole.steps is not None:
        version = version or "1.0"  # no earlier release counts steps
    # Neither llama-server's log nor its responses show whether this build has counters.
    if not survey.depth_unknown and (parsed.kind == "metrics" or dialect.name != llama_cpp.NAME):
        are_on = parsed.kind == "metrics" or dialect.name == "vllm"
        switch = "" if are_on else f" If they are off, {dialect.metrics_hint}."
        yield f"Watch the counters, with nothing installed in the engine.{switch}\n{up}"
    has_tap = dialect.tap_since and is_at_least(version, dialect.tap_since) is not False
    if has_tap:
        needs = "" if version else " {}.{} or newer".format(*dialect.tap_since or ())
        yield (
            f"{_TO_TELL}, put the tap into {dialect.title}{needs}, as docs/start.md shows:\n"
            f"{up} --tap SOCKET"
        )
    if not survey.depth_unknown:
        gives_stats = parsed.kind == "response" and survey.tally.has_counts
        switch = "" if gives_stats else before_the_relay(dialect.name, version) or ""
        lead = "Or" if has_tap else f"{_TO_TELL},"
        yield f"{lead} {switch and switch + ', and '}{_relay(up)}"


def _relay(up: str) -> str:
    return f"send clients through the relay:\n{up} --listen 127.0.0.1:8100"


def _to_see_acceptance(
    parsed: ParsedInput, survey: Survey, dialect: Dialect | None, speculation: bool | None, up: str
) -> Iterator[str]:
    ask = "Ask the engine itself:\nspecwatch inspect URL"
    if parsed.has_unread:
        yield ask
    elif parsed.kind == "response":
        # llama-server's responses always show their engine.
        others = [each for each in DIALECTS.values() if each.name != llama_cpp.NAME]
        yield from (_for_stats(each, parsed.version) for each in ([dialect] if dialect else others))
    elif survey.is_prefill:
        yield "A prefill pod verifies no drafts. Inspect a decode pod."
    elif dialect and speculation is False:
        yield f"To speculate, {dialect.speculation_hint}."
    elif dialect and dialect.name == llama_cpp.NAME and survey.caveats:
        yield f"For the counts in its responses, {_relay(up)}"
    elif parsed.url or (speculation and survey.whole.tokens_tried == 0):
        yield "Send the engine some requests, and look again."
    else:
        yield ask


def _for_stats(dialect: Dialect, version: str | None) -> str:
    asked = [f'add "{name}": true to the request' for name in dialect.request_fields]
    switch = before_the_relay(dialect.name, version) or "".join(asked) or dialect.speculation_hint
    stream = " A stream needs stream_options.include_usage." * (dialect.name == "vllm")
    return f"For stats in {dialect.title}'s responses, {switch}.{stream}"
