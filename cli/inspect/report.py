"""The figures of an input, what looks wrong in them, and how to learn more."""

from collections.abc import Iterator

import msgspec

from specwatch.cli.inspect.figures import ENOUGH_DRAFTED, Figures, NamedFigures
from specwatch.cli.inspect.inputs.readings import InputKind, ParsedInput
from specwatch.cli.inspect.next_steps import next_steps
from specwatch.cli.inspect.remarks import remarks_on
from specwatch.cli.inspect.survey import Survey

_IDLE_POSITION_RATE = 0.1
_ENOUGH_PROMPT_TOKENS = 100_000


class Inspection(Figures, frozen=True, kw_only=True):
    engine: str | None
    speculation: bool | None
    input: InputKind
    engine_version: str | None
    model: str | None
    method: str | None
    draft: str | None
    k: int | None
    replicas: list[NamedFigures]
    timeline: list[NamedFigures]
    too_little: bool
    """Whether there is too little here to say that acceptance is in order."""
    problems: list[str]
    doubts: list[str]
    """What other traffic would cause as well. `notes` begins with them."""
    notes: list[str]
    next_steps: list[str]


def report_on(parsed: ParsedInput, default_k: int | None = None) -> Inspection:
    survey = Survey(parsed, default_k)
    is_off = survey.looks_plain and not (survey.speculates or parsed.has_unread)
    speculation = False if is_off else survey.speculates or None
    remarks = remarks_on(survey)
    doubts = [each.text for each in remarks if not each.is_problem]
    problems = [each.text for each in remarks if each.is_problem]
    notes = [*doubts, *parsed.notes, *survey.caveats, *_notes(survey, bool(problems))]
    if parsed.has_unread and not survey.tally.measured:
        notes.append("The text speaks of acceptance, in a form that could not be read.")
    if is_off and parsed.kind == "log":
        notes.append("A log looks the same if its lines on acceptance were filtered out.")
    return Inspection(
        engine=survey.commonest("engine"),
        speculation=speculation,
        input=parsed.kind,
        engine_version=parsed.version,
        model=survey.commonest("model") if len(survey.names["model"]) == 1 else None,
        method=survey.commonest("method"),
        draft=survey.commonest("draft"),
        k=survey.k if speculation else None,
        replicas=survey.replicas if len(survey.replicas) > 1 else [],
        timeline=survey.timeline,
        too_little=survey.is_too_little,
        problems=problems,
        doubts=doubts,
        notes=list(dict.fromkeys(notes)),
        next_steps=list(next_steps(parsed, survey, speculation, remarks)),
        **msgspec.structs.asdict(Figures() if is_off else survey.whole),
    )


def _notes(survey: Survey, has_problems: bool) -> Iterator[str]:
    whole = survey.whole
    if whole.acceptance_length and whole.steps is None:
        yield "The engine gives a mean without counts" + (
            ", and keeps it while idle." if survey.kind == "metrics" else "."
        )
    elif whole.drafted and whole.drafted < ENOUGH_DRAFTED and not has_problems:
        yield "These are few tokens. Acceptance varies widely from one request to the next."
    elif whole.drafted and survey.kind == "metrics":
        yield "Counters add up all traffic since the engine started, so a recent change is diluted."
    rates = whole.per_position or []
    idle = next((n for n, rate in enumerate(rates) if rate < _IDLE_POSITION_RATE), None)
    if rates and whole.alpha is None:
        yield "The number of draft tokens varied from step to step, so alpha is not known."
        if survey.tally.lacks_drafts_by_position:
            yield "Positions are shares of all steps, so the later ones look worse than they are."
    elif idle and not (has_problems or survey.is_too_little):
        yield (
            f"From position {idle} on, under {_IDLE_POSITION_RATE:.0%} of the draft tokens are "
            f"accepted. Try k={idle}."
        )
    unhit = [
        name
        for name, series in survey.series.items()
        if series.tally.prefix_queried >= _ENOUGH_PROMPT_TOKENS and not series.tally.prefix_hit
    ]
    if unhit and survey.speculates:
        where = (
            f" on {len(unhit)} of the replicas, such as {min(unhit)}"
            if len(survey.series) > 1
            else ""
        )
        yield (
            f"The prefix cache never hit{where}. That is right if it is switched off or no two "
            "prompts start alike. But some drafters make it miss, so compare with speculation off."
        )
