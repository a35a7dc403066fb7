"""What looks wrong in a survey, in sentences."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from specwatch.cli.inspect.survey import Survey
from specwatch.cli.inspect.symptoms import DEAD_CAUSES, REMARKS, Remark, Stretch
from specwatch.drift.detectors.counted_replica import WORKING_LENGTH
from specwatch.drift.detectors.counters import BELOW_ANY_TRAFFIC
from specwatch.drift.draft_faults import is_dead
from specwatch.engines.sample import DEPTH_UNKNOWN
from specwatch.methods import drafts_by_lookup

_ENOUGH_TO_CALL_DEAD = 50
_NOTHING_ACCEPTED = 1.01
_MOST_NAMED = 4
_OR_LANGUAGE = "A healthy draft is this bad only in a language that it never saw."
_LOOKUP = "A lookup finds drafts only in text that repeats, so the prompts may be why."


def remarks_on(survey: Survey) -> list[Remark]:
    found = list(_never_worked(survey)) or list(_by_replica(survey))
    if not any(each.is_problem for each in found):
        found += _of_the_whole(survey)
    found = [_allowing_for_the_method(survey, remark) for remark in found]
    if survey.waiting:
        count = f"{'Up to ' * (survey.kind == 'log')}{survey.waiting:,}"
        sentence = f"{count} requests were waiting in the queue."
        found.append(Remark("load", survey.kind != "log", sentence))
    if survey.failed:
        sentence = f"{survey.failed:,} requests ended in an error of the engine."
        found.append(Remark("load", True, sentence))
    return found


def _allowing_for_the_method(survey: Survey, remark: Remark) -> Remark:
    """Even a lookup has some of its drafts accepted."""
    if remark.is_problem and remark.topic in ("level", "drafting") and survey.depth_unknown:
        return remark._replace(is_problem=False, causes=f"But {DEPTH_UNKNOWN}.")
    is_excused = remark.topic in ("level", "drafting", "outputs") and survey.whole.accepted != 0
    if remark.is_problem and is_excused and drafts_by_lookup(survey.commonest("method")):
        causes = remark.causes if remark.topic == "outputs" else _LOOKUP
        return remark._replace(is_problem=False, causes=causes)
    return remark


def _has_worked(survey: Survey) -> bool:
    """As a whole, or on any replica or in any stretch of time that is large enough to tell."""
    large = [part for part in (*survey.timeline, *survey.replicas) if part.is_enough]
    return any(part.length(survey.k) >= WORKING_LENGTH for part in (survey.whole, *large))


def _never_worked(survey: Survey) -> Iterator[Remark]:
    length, tokens = survey.whole.length(survey.k), survey.whole.tokens_tried or 0
    if not survey.tally.measured or not is_dead(length) or _has_worked(survey):
        return
    is_beyond_traffic = length < BELOW_ANY_TRAFFIC
    if not survey.is_too_little or (is_beyond_traffic and tokens >= _ENOUGH_TO_CALL_DEAD):
        yield Remark(
            "level",
            True,
            "The draft is dead: next to nothing is accepted, so the engine is slower than without "
            "it.",
            DEAD_CAUSES if is_beyond_traffic else f"{_OR_LANGUAGE} {DEAD_CAUSES}",
        )


def _of_the_whole(survey: Survey) -> Iterator[Remark]:
    whole = survey.whole
    if whole.drafted and not whole.accepted:
        sentence = (
            "No draft token was accepted. So few may be chance, but a dead draft looks like this."
        )
        yield Remark("few", 2 * whole.drafted >= _ENOUGH_TO_CALL_DEAD, sentence)
    elif not survey.is_too_little and 0 < (length := whole.acceptance_length or 0) < WORKING_LENGTH:
        sentence = (
            f"A step makes only {length:.2f} tokens, which seldom pays for drafting, least of all "
            "at large batches."
        )
        # Counters add up all traffic, but a log may be of a spell in another language.
        yield Remark("weak", survey.kind != "log" and not _has_worked(survey), sentence)


def _by_replica(survey: Survey) -> Iterator[Remark]:
    found = sorted(_with_the_dead(survey), key=lambda each: (each.since_s or 0, each.replica))
    told: set[tuple[str, str]] = set()
    for symptom, remark in REMARKS.items():
        stretches = [
            each
            for each in found
            if each.symptom == symptom and (remark.topic, each.replica) not in told
        ]
        if stretches:
            if symptom != "under_peers":  # when it fell is still worth saying
                told |= {(remark.topic, each.replica) for each in stretches}
            first, names = stretches[0], _names(survey, stretches)
            sentence = remark.sentence.format(
                *first.figures,
                of=names and f" of {names}",
                on=names and f" on {names}",
                since=survey.time_at(first.since_s or 0),
                when=_when(survey, stretches),
            )
            yield remark._replace(sentence=sentence)


def _with_the_dead(survey: Survey) -> Iterator[Stretch]:
    """A draft that died was dead for a while, or throughout."""
    wholes = {name: series.tally.figures(survey.k) for name, series in survey.series.items()}
    for stretch in survey.stretches:
        if stretch.symptom == "died" and stretch.until_s is not None:
            stretch = replace(stretch, symptom="was_dead")
        elif stretch.symptom == "died" and is_dead(wholes[stretch.replica].length(survey.k)):
            stretch = replace(stretch, symptom="dead")
        yield stretch
    # This may be too brief for the detector, which also allows for a few bad requests.
    for name, whole in wholes.items() if len(survey.replicas) > 1 else ():
        means_needed = 3 if survey.kind == "log" and not whole.tokens_tried else 1
        is_enough = whole.is_enough and survey.series[name].tally.measured >= means_needed
        if is_enough and whole.length(survey.k) < _NOTHING_ACCEPTED:
            yield Stretch("dead", name)


def _names(survey: Survey, stretches: Sequence[Stretch]) -> str:
    names = sorted({each.replica for each in stretches}) if len(survey.series) > 1 else []
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _when(survey: Survey, stretches: Sequence[Stretch]) -> str:
    if survey.kind != "log" or (since_s := stretches[0].since_s) is None:
        return ""
    ends = [each.until_s for each in stretches if each.until_s is not None]
    end = f"until {survey.time_at(max(ends))}" if len(ends) == len(stretches) else "on"
    again = ", on and off" if any(each.is_repeated for each in stretches) else ""
    return f" from {survey.time_at(since_s)} {end}{again}"
