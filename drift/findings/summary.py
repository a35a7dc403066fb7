"""A finding in a few plain sentences."""

from collections.abc import Iterable, Iterator

from specwatch.finding import Ending, Estimate, Finding, Grounds, IdentityChange
from specwatch.verdicts import VERDICTS, Verdict

GROUNDS: dict[Grounds, str] = {
    "breadth": "nearly all familiar kinds of prompt moved together",
    "contrast": "other replicas or versions did not move on the same traffic",
    "step": "it moved just as the version changed, on the same kinds of prompt",
    "probes": "fixed probe prompts show it",
}


def summary_of(finding: Finding, notes: Iterable[str]) -> str:
    said = dict.fromkeys(filter(None, notes))
    if finding.verdict == "draft_misfit":  # the notes name the traffic that the figures are about
        body = [*said, *_cost_of_misfit(finding), *_where(finding), *_changes(finding)]
    elif finding.verdict in ("degenerate_output", "output_changed"):  # acceptance is a side effect
        size = _size(finding) if finding.length_change_ratio else ()
        body = [*_changes(finding), *said, *size, *_grounds(finding)]
    else:
        body = [*_changes(finding), *_size(finding), *_where(finding), *_grounds(finding), *said]
    return " ".join([f"{VERDICTS[finding.verdict].headline}.", *body])


def why_it_ended(verdict: Verdict, ending: Ending | None, accepted_by: str | None) -> str:
    if ending is None:
        return (
            "An earlier release opened it, and this release does not find it in the traffic since."
        )
    reasons: dict[Ending, str] = {
        "recovered": VERDICTS[verdict].recovered,
        "gone": VERDICTS[verdict].gone,
        "rolled_back": "the change was rolled back",
        "accepted": f"{accepted_by or 'someone'} accepted it by replacing the baseline",
    }
    return f"It ended because {reasons[ending]}."


def _changes(finding: Finding) -> Iterator[str]:
    if finding.identity_changes:
        yield f"Changed: {', '.join(map(_describe, finding.identity_changes))}."


def _size(finding: Finding) -> Iterator[str]:
    if finding.verdict == "traffic_shift" and finding.mix is not None:
        yield f"That alone moves alpha by {finding.mix:+.3f}."
    elif finding.length_change_ratio is not None:
        yield f"Acceptance length{_moved(finding.length_change_ratio, finding)}."
    elif finding.observed_alpha is not None:
        yield f"Alpha is {finding.observed_alpha:.3f}."


def _cost_of_misfit(finding: Finding) -> Iterator[str]:
    if (share := finding.traffic_share) is not None:
        yield f"They made up {share:.{0 if share >= 0.1 else 1}%} of requests."
    if finding.length_change_ratio is not None:
        yield f"Their acceptance length{_moved(finding.length_change_ratio, finding)}."
    elif finding.observed_alpha is not None:
        yield f"Their alpha is {finding.observed_alpha:.3f}."
    if (lost := finding.tokens_lost_per_s) is not None:
        yield f"That costs {lost:,.{0 if lost >= 10 else 1}f} tokens a second."


def _where(finding: Finding) -> Iterator[str]:
    adapter, least = finding.adapter, finding.min_prompt_tokens
    parts = (
        adapter and f"adapter {adapter}",
        least and f"long contexts, of over {least - 1:,} tokens",
    )
    if where := " at ".join(part for part in parts if part):
        yield f"The loss is mainly with {where}."


def _grounds(finding: Finding) -> Iterator[str]:
    if finding.grounds:
        yield f"Traffic is not the cause: {'; '.join(GROUNDS[each] for each in finding.grounds)}."


def _moved(ratio: Estimate, finding: Finding) -> str:
    like = "" if finding.like_for_like is None else ", like for like,"
    way = "down" if ratio.value < 0 else "up"
    low, high = (-ratio.high, -ratio.low) if ratio.value < 0 else (ratio.low, ratio.high)
    return f"{like} is {way} {abs(ratio.value):.1%} ({low:.1%} to {high:.1%})"


def _describe(change: IdentityChange) -> str:
    if change.after is None:
        return f"{change.field} (was {change.before})"
    return f"{change.field} {change.before} → {change.after}"
