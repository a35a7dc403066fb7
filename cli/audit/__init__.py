"""`specwatch audit`: what drifted, when, on which version, and who did what about it."""

import sys
from typing import Any

import click
from msgspec.structs import asdict

from specwatch.cli import options
from specwatch.cli.audit import common, text

_MEASURES = (
    "requests",
    "drafted",
    "accepted",
    "acceptance_rate",
    "acceptance_length",
    "alpha",
    "observed_alpha",
    "expected_alpha",
)
_MORE = "Older ones were left out; raise --limit, or use --until."


@click.group("audit", epilog="Example: specwatch audit findings --since 7d")
def command() -> None:
    """Query the status, the findings and the history of versions.

    Each query reads the store (--db) or asks a monitor (--monitor), with the same result. With
    neither, it reads the store that `specwatch up` keeps by default.
    """


@command.command(epilog="Example: specwatch audit status --monitor 127.0.0.1:8102")
@options.deployment
@common.formats
@common.source
def status(**flags: Any) -> None:
    """Show how each deployment is doing, the worst first.

    For a single deployment, it also lists what the status rests on.
    """
    from specwatch.monitor.audit.operations import STATUS

    answer = common.ask(STATUS, **flags)
    text.print_statuses(answer.deployments, flags["as_csv"])
    common.note(None if answer.deployments else "Nothing is watched.")


@command.command(epilog="Example: specwatch audit findings --state open --monitor 127.0.0.1:8102")
@click.option("--state", type=click.Choice(["open", "resolved"]), help="Only these.")
@common.scope
@common.limit
@common.formats
@common.source
def findings(**flags: Any) -> None:
    """List the findings that were open at some time in the span."""
    from specwatch.monitor.audit.operations import FINDINGS

    answer = common.ask(FINDINGS, **flags)
    rows = [text.finding_row(finding) for finding in answer.findings]
    common.print_rows(rows, text.FINDING_COLUMNS, flags["as_csv"], text.FINDING_DETAILS)
    common.note(_MORE if answer.more else None if rows else "No findings.")


@command.command(epilog="Example: specwatch audit explain 3f9c")
@click.argument("id")
@common.formats
@common.source
def explain(**flags: Any) -> None:
    """Show one finding with its evidence. The start of its ID is enough."""
    from specwatch.monitor.audit.operations import FINDING

    finding = common.ask(FINDING, **flags)
    if flags["as_csv"]:
        common.print_rows([text.finding_row(finding)], text.FINDING_COLUMNS, as_csv=True)
    else:
        text.explain(finding)


@command.command(epilog="Example: specwatch audit ack 3f9c --reason 'refitting the draft'")
@click.argument("id")
@common.signature
@options.as_json
@common.source
def ack(**flags: Any) -> None:
    """Acknowledge a finding. It stays open until acceptance is back, or the baseline is reset."""
    from specwatch.monitor.audit.operations import ACKNOWLEDGE

    finding = common.ask(ACKNOWLEDGE, **flags)
    click.echo(text.acknowledgement(finding))


@command.command(epilog="Example: specwatch audit versions --since 30d --csv")
@common.scope
@common.formats
@common.source
def versions(**flags: Any) -> None:
    """List the targets and drafts that were served, with their acceptance.

    Traffic moves these figures too. To judge one version against another, use `compare`.
    """
    from specwatch.monitor.audit.operations import VERSIONS

    answer = common.ask(VERSIONS, **flags)
    identity = ("deployment", "number", "target", "draft", "method", "engine_version")
    columns = (*identity, "first_seen_at", "last_seen_at", *_MEASURES)
    hidden = ("drafted", "accepted", "observed_alpha", "expected_alpha")
    common.print_rows(list(map(asdict, answer.versions)), columns, flags["as_csv"], hidden)
    common.note(None if answer.versions else "No versions.")


@command.command(epilog="Example: specwatch audit compare v1 v2")
@click.argument("a")
@click.argument("b")
@click.option(
    "--by",
    type=click.Choice(["segment", "adapter", "context"]),
    help="What a row of the table is about.  [default: segment]",
)
@click.option("--adapter", metavar="NAME", help="Only this adapter; '' is the base model.")
@click.option(
    "--min-prompt-tokens", type=int, metavar="N", help="Only prompts this long or longer."
)
@click.option("--max-prompt-tokens", type=int, metavar="N", help="Only prompts up to this long.")
@common.scope
@common.formats
@common.source
def compare(**flags: Any) -> None:
    """Compare version B with A like for like, with 95% intervals.

    Name each by its target, draft, method or engine version (the start is enough), as
    TARGET,DRAFT, or by its number in `specwatch audit versions`.
    """
    from specwatch.monitor.audit.operations import COMPARE

    comparison = common.ask(COMPARE, **flags)
    text.print_comparison(comparison, flags["as_csv"])
    common.note(*comparison.notes)


@command.command(epilog="Example: specwatch audit acceptance --by position --since 6h --step 30m")
@click.option(
    "--by",
    type=click.Choice(
        ["total", "workload", "position", "workload-position", "replica", "adapter", "context"]
    ),
    default="workload",
    show_default=True,
    help="What a row is about.",
)
@click.option(
    "--step", metavar="DURATION", help="Such as 30s, 5m or 1d.  [default: up to 100 steps]"
)
@common.scope
@common.formats
@common.source
def acceptance(**flags: Any) -> None:
    """Show acceptance over time."""
    from specwatch.monitor.audit.operations import ACCEPTANCE

    answer = common.ask(ACCEPTANCE, **flags)
    by, as_csv = flags["by"], flags["as_csv"]
    labels = [] if by == "total" else by.split("-")
    measures = _MEASURES[1:4] if "position" in labels else _MEASURES
    columns = ("deployment", "time", "step_s", *labels, *measures)
    rows: list[dict[str, Any]] = [
        asdict(period) | {"time": period.ts} for period in answer.acceptance
    ]
    for row in rows if by in text.UNNAMED and not as_csv else ():
        row[by] = text.shown(by, row[by])
    common.print_rows(rows, columns, as_csv, ["accepted", *["step_s"] * (not answer.notes)])
    if not rows and not answer.notes:
        common.note("No speculation was recorded in that time.")
    common.note(*answer.notes)


@command.command(epilog="Example: specwatch audit log --since 30d")
@common.scope
@common.limit
@common.formats
@common.source
def log(**flags: Any) -> None:
    """Show who acknowledged a finding or replaced a baseline, when and why."""
    from specwatch.monitor.audit.operations import LOG

    answer = common.ask(LOG, **flags)
    columns = ("done_at", "deployment", "action", "subject", "actor", "reason")
    common.print_rows([asdict(action) for action in answer.log], columns, flags["as_csv"])
    common.note(_MORE if answer.more else None if answer.log else "Nothing was logged.")


@command.command(epilog="Example: specwatch audit records --since 1h > hour.jsonl")
@common.scope
@common.source
def records(**flags: Any) -> None:
    """Print the raw records that are still kept, as JSON Lines that `specwatch replay` reads."""
    sys.stdout.buffer.writelines(common.source_of(flags).records(**flags))
    sys.stdout.buffer.flush()
