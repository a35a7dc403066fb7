"""Statuses, findings and comparisons, for a reader in a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from msgspec.structs import asdict, replace

from specwatch.cli.audit.common import Row, print_rows, print_structs
from specwatch.cli.finding_text import print_finding
from specwatch.cli.output import plain, utc
from specwatch.finding import Finding
from specwatch.monitor.wording import duration, interval, next_commands, what_changed

if TYPE_CHECKING:
    from specwatch.monitor.audit.messages import Comparison, Status

FINDING_DETAILS = (
    "change_at",
    "resolved_at",
    "expected_alpha",
    "observed_alpha",
    "tokens_lost_per_s",
    "acknowledged_at",
    "summary",
    "grounds",
    "traffic_share",
    "accepted_by",
)
FINDING_COLUMNS = (
    *("id", "deployment", "verdict", "severity", "state", "opened_at"),
    *("length_change", "replicas", "changed", "acknowledged_by"),
    *FINDING_DETAILS,
    "ending",
    "adapter",
    "min_prompt_tokens",
)
UNNAMED = {"adapter": "(base model)", "context": "(unknown)"}


def shown(by: str, name: str | None) -> str | None:
    """In a table, where an empty cell would say too little."""
    unnamed = UNNAMED.get(by)
    return f'"{name}"' if name and name == unnamed else name or unnamed


def print_statuses(statuses: Sequence["Status"], as_csv: bool) -> None:
    columns = ("deployment", "status", "label", "summary")
    print_rows([asdict(status) for status in statuses], columns, as_csv)
    if len(statuses) == 1 and not as_csv:
        click.echo()
        parts = [asdict(part) | {"age": duration(part.age_s)} for part in statuses[0].rests_on]
        print_rows(parts, ("part", "state", "age", "evidence", "finding"), as_csv)


def finding_row(finding: Finding) -> Row:
    change = finding.length_change_ratio
    return asdict(finding) | {
        "length_change": change.value if change else None,
        "replicas": len(finding.replicas),
        "grounds": " ".join(finding.grounds) or None,
        "changed": what_changed(finding) or None,
    }


def explain(finding: Finding) -> None:
    """`print_finding` is brief; this adds the acknowledgement, every segment and what to run."""
    print_finding(replace(finding, next_command=None))
    if finding.acknowledged_at:
        click.echo(f"\n{acknowledgement(finding)}")
    print_structs("", finding.segments)
    if commands := next_commands(finding):
        click.echo("\n  ".join(["\nNext:", *map(plain, commands)]))


def acknowledgement(finding: Finding) -> str:
    who, when = finding.acknowledged_by, utc(finding.acknowledged_at)
    return plain(f"{finding.verdict} {finding.id} was acknowledged by {who} at {when}.")


def print_comparison(comparison: "Comparison", as_csv: bool) -> None:
    a, b, change = comparison.a, comparison.b, comparison.like_for_like
    by = comparison.by
    columns = (by, "requests_a", "requests_b", "alpha_a", "alpha_b", "change", "low", "high")
    rows = [
        asdict(segment)
        | asdict(segment.change)
        | {"change": segment.change.value}
        | {by: segment.segment if as_csv else shown(by, segment.segment)}
        for segment in comparison.segments
    ]
    if as_csv:
        whole = ("like for like", a.compared_requests, b.compared_requests, None, None)
        overall = dict(zip(columns, (*whole, change.value, change.low, change.high), strict=True))
        return print_rows([overall, *rows], columns, as_csv)
    verdicts = {"worse": "accepts less than", "better": "accepts more than"}
    verdict = verdicts.get(comparison.verdict, "does not clearly differ from")
    title = f"On {comparison.deployment}, like for like, {b.name} {verdict} {a.name}."
    click.echo(f"{click.style(plain(title), bold=True)}\n")
    length = comparison.length_change_ratio
    for name, value in (
        ("Only", _narrowing(comparison)),
        ("Alpha", interval(change, "+.3f")),
        ("Acceptance length", length and interval(length, "+.1%")),
        ("Left out", f"{comparison.mix:+.3f} of alpha, which the mix of traffic explains"),
    ):
        if value:
            click.echo(f"{name:<19}{plain(value)}")
    click.echo()
    totals = ("requests", "compared_requests", "acceptance_rate", "acceptance_length", "alpha")
    print_rows([asdict(a), asdict(b)], ("name", "since", "until", *totals), as_csv)
    if rows:
        click.echo()
    return print_rows(rows, columns, as_csv)


def _narrowing(comparison: "Comparison") -> str:
    adapter = comparison.adapter
    least, most = comparison.min_prompt_tokens, comparison.max_prompt_tokens
    parts = (
        adapter is not None and (f"adapter {adapter}" if adapter else "the base model"),
        least is not None and f"prompts of at least {least:,} tokens",
        most is not None and f"prompts of at most {most:,} tokens",
    )
    return ", ".join(part for part in parts if part)
