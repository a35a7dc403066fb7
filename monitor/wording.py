"""How a finding's parts are put into words, alike in pages, metrics, SQL and the terminal."""

import shlex

from specwatch.finding import Estimate, Finding


def what_changed(finding: Finding) -> str:
    """Such as `target v1 -> v2`."""
    return ", ".join(
        f"{change.field} {change.before or 'unknown'} -> {change.after or 'unknown'}"
        for change in finding.identity_changes
    )


def which_replicas(finding: Finding, named: int = 2) -> str:
    """Such as `pod-0, pod-1 and 198 more`."""
    replicas = finding.affected_replicas
    more = len(replicas) - named
    return ", ".join(replicas[:named]) + (f" and {more} more" if more > 0 else "")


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
    if finding.next_command and not finding.next_command.startswith("specwatch audit explain"):
        commands.append(finding.next_command)
    if finding.verdict == "draft_misfit":
        by_workload = ("specwatch", "audit", "acceptance", "--by=workload")
        commands.append(shlex.join((*by_workload, f"--deployment={finding.deployment}")))
    for change in finding.identity_changes[:1]:
        if change.before and change.after and change.field != "k":
            compare = ("specwatch", "audit", "compare", change.before, change.after)
            commands.append(shlex.join((*compare, f"--deployment={finding.deployment}")))
    if finding.state == "open" and finding.severity != "info" and not finding.acknowledged_at:
        commands.append(f"specwatch audit ack {finding.id} --reason '...'")
    return commands
