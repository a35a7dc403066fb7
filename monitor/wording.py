"""Findings, times and names in words, alike in pages, metrics, SQL and the terminal."""

import shlex
import time
from collections.abc import Collection, Sequence

from specwatch.finding import Estimate, Finding

DASH = "–"
"""For what is unknown."""


def duration(seconds: float | None) -> str:
    if seconds is None:
        return DASH
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.00995 else 0}f} ms"
    if seconds < 600:
        return f"{seconds:.{1 if seconds < 9.95 else 0}f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"


def moment(ts: float | None) -> str:
    return DASH if ts is None else time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(ts))


def words(name: str) -> str:
    """`version_skew` becomes `Version skew`."""
    return name.replace("_", " ").capitalize()


def sentence(clause: str) -> str:
    """A clause may start with a URL, whose letters stay as they are."""
    is_word = clause.partition(" ")[0].isalpha()
    return (clause[0].upper() + clause[1:] if is_word else clause).rstrip(".") + "."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], named: int = 3) -> str:
    more = f" and {len(names) - named} more" if len(names) > named else ""
    return ", ".join(names[:named]) + more


def some_of(names: Collection[str], total: int) -> str:
    """
    >>> some_of(["pod-0"], 1), some_of("dcba", 200)
    ('pod-0', '4 of 200 replicas (a, b, c and 1 more)')
    """
    listed = first_few(sorted(names))
    return listed if total == 1 else f"{len(names)} of {total} replicas ({listed})"


def what_changed(finding: Finding) -> str:
    """Such as `target v1 -> v2`."""
    return ", ".join(
        f"{change.field} {change.before or 'unknown'} -> {change.after or 'unknown'}"
        for change in finding.identity_changes
    )


def which_replicas(finding: Finding) -> str:
    """Such as `pod-0, pod-1 and 198 more`."""
    return first_few(finding.affected_replicas, 2)


def how_it_ended(finding: Finding) -> str | None:
    """Such as `rolled back` or `accepted by ada`."""
    if finding.ending is None:
        return None
    who = f" by {finding.accepted_by}" if finding.accepted_by else ""
    return finding.ending.replace("_", " ") + who


def interval(estimate: Estimate, form: str) -> str:
    """Such as `-21.0% (95%: -24.1% to -17.8%)`."""
    return f"{estimate.value:{form}} (95%: {estimate.low:{form}} to {estimate.high:{form}})"


def next_commands(finding: Finding) -> list[str]:
    """For someone who has just read the finding, and so needs no `audit explain`."""
    commands = []
    own = finding.next_command if finding.state == "open" else None
    if own and not own.startswith("specwatch audit explain"):
        commands.append(own)
    where = [f"--deployment={finding.deployment}"]
    adapter, least = finding.adapter, finding.min_prompt_tokens
    if finding.verdict == "draft_misfit":
        by = "adapter" if adapter else "context" if least else "workload"
        commands.append(shlex.join(("specwatch", "audit", "acceptance", f"--by={by}", *where)))
        commands.append(f"specwatch report ids {finding.id}")
    where += [f"--adapter={adapter}"] if adapter else []
    where += [f"--min-prompt-tokens={least}"] if least else []
    for change in finding.identity_changes[:1]:
        if change.before and change.after and change.field != "k":
            names = [change.before, change.after]
            is_like_a_flag = any(name.startswith("-") for name in names)
            rest = [*where, "--", *names] if is_like_a_flag else [*names, *where]
            commands.append(shlex.join(("specwatch", "audit", "compare", *rest)))
    if finding.state == "open" and finding.severity != "info" and not finding.acknowledged_at:
        commands.append(f"specwatch audit ack {finding.id}")
    return commands
