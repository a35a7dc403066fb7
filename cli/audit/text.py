"""Findings and comparisons, for a reader in a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from msgspec.structs import asdict

from specwatch.cli.audit.common import Row, print_rows
from specwatch.cli.output import plain, utc
from specwatch.finding import Finding
from specwatch.monitor.wording import interval, what_changed, which_replicas

if TYPE_CHECKING:
    from specwatch.monitor.audit.messages import Comparison

FINDING_DETAILS = (
    "change_at",
    "resolved_at",
    "expected_alpha",
    "observed_alpha",
    "tokens_lost_per_s",
    "acknowledged_at",
    "summary",
)
FINDING_COLUMNS = (
    *("id", "deployment", "verdict", "severity", "state", "opened_at"),
    *("length_change", "replicas", "changed", "acknowledged_by"),
    *FINDING_DETAILS,
)


def finding_row(finding: Finding) -> Row:
    change = finding.length_change_ratio
    return asdict(finding) | {
        "length_change": change.value if change else None,
        "replicas": len(finding.replicas),
        "changed": what_changed(finding) or None,
    }


def print_finding(finding: Finding) -> None:
    title = f"{finding.verdict} on {finding.deployment} ({finding.severity}, {finding.state})"
    click.echo(f"{click.style(plain(title), bold=True)}\n{plain(finding.summary)}\n")
    acknowledged = f"{utc(finding.acknowledged_at)} by {finding.acknowledged_by}"
    observed, expected = finding.observed_alpha, finding.expected_alpha
    against = "" if expected is None else f", against {expected:.3f} expected"
    length, lost = finding.length_change_ratio, finding.tokens_lost_per_s
    _print_facts(
        ("Id", finding.id),
        ("Change began", utc(finding.change_at)),
        ("Opened", utc(finding.opened_at)),
        ("Resolved", utc(finding.resolved_at)),
        ("Acknowledged", finding.acknowledged_at and acknowledged),
        ("What changed", what_changed(finding) or "no known version"),
        ("Replicas", which_replicas(finding, named=10)),
        ("Requests", finding.requests and f"{finding.requests:,}"),
        ("Alpha", observed is not None and f"{observed:.3f}{against}"),
        ("  like for like", finding.like_for_like and interval(finding.like_for_like, "+.3f")),
        ("  from the mix", finding.mix is not None and f"{finding.mix:+.3f}"),
        ("Acceptance length", length and interval(length, "+.1%")),
        ("Tokens lost", lost and f"{lost:,.0f} a second"),
    )
    for evidence in (finding.segments, finding.positions):
        if evidence:
            click.echo()
            print_rows([asdict(each) for each in evidence], evidence[0].__struct_fields__, False)
    if finding.next_command:
        click.echo(f"\nNext: {plain(finding.next_command)}")


def print_comparison(comparison: "Comparison", as_csv: bool) -> None:
    a, b, change = comparison.a, comparison.b, comparison.like_for_like
    columns = ("segment", "requests_a", "requests_b", "alpha_a", "alpha_b", "change", "low", "high")
    rows = [
        asdict(segment) | asdict(segment.change) | {"change": segment.change.value}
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
    _print_facts(
        ("Alpha", interval(change, "+.3f")),
        ("Acceptance length", length and interval(length, "+.1%")),
        ("Left out", f"{comparison.mix:+.3f} of alpha, which the mix of traffic explains"),
    )
    click.echo()
    totals = ("requests", "compared_requests", "acceptance_rate", "acceptance_length", "alpha")
    print_rows([asdict(a), asdict(b)], ("name", *totals), as_csv)
    if rows:
        click.echo()
    return print_rows(rows, columns, as_csv)


def _print_facts(*facts: Sequence[object]) -> None:
    for name, value in facts:
        if value:
            click.echo(f"{name:<19}{plain(str(value))}")
