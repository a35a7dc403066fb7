"""`specwatch report`: what speculation saved, what would save more, and on which requests."""

import gc
import shlex
from pathlib import Path
from typing import Any

import click

from specwatch.cli import options
from specwatch.cli.audit import common
from specwatch.cli.output import plain, print_json, utc
from specwatch.errors import BadInput


@click.group(
    "report", invoke_without_command=True, epilog="Example: specwatch report --since 7d --out week"
)
@common.scope
@click.option(
    "--out",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Write report.html and report.json there.",
)
@options.as_json
@common.source
@click.pass_context
def command(ctx: click.Context, /, out: Path | None, as_json: bool, **flags: Any) -> None:
    """Say what speculation saved, and what would save more.

    It reads the store (--db) or asks a monitor (--monitor), which then uses its own `payoff` and
    `slos` settings. Without --since, it covers the last 30 days that have records.
    """
    if ctx.invoked_subcommand:
        if out or as_json or any(flags.values()):
            raise BadInput(f"put the flags after `{ctx.invoked_subcommand}`")
        return None
    from specwatch.monitor.audit.operations import REPORT
    from specwatch.network import without_secrets

    given = [f"--{name}={flags[name]}" for name in ("db", "monitor") if flags[name]]
    gc.set_threshold(50_000)  # a month has many small sums, and they make no cycles
    report = common.ask(REPORT, **flags)
    for row in (row for each in report.deployments for row in each.retrain_on):
        row.ids_command += "".join(f" {shlex.quote(without_secrets(flag))}" for flag in given)
    if out:
        _write(report, out)
    if as_json:
        return print_json(report)
    for each in report.deployments:
        span = f", {utc(each.since)} to {utc(each.until)}" if each.until else ""
        click.secho(plain(each.deployment + span), bold=True)
        lines = [*each.decision, *each.notes, *(f"Missing: {text}" for text in each.missing)]
        lines += [f"Its requests: {row.ids_command}" for row in each.retrain_on[:1]]
        click.echo("".join(f"  {plain(line)}\n" for line in lines))
    said = {text for each in report.deployments for text in each.missing}
    for text in report.missing:
        common.note(None if text in said else text)
    if not report.deployments:
        common.note("The store has no deployment yet.")
    return common.note(f"Wrote {out / 'report.html'}." if out else "--out DIR writes all of it.")


def _write(report: Any, out: Path) -> None:
    import msgspec

    from specwatch.monitor.report.page import render

    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / "report.html").write_text(render(report), encoding="utf-8")
        (out / "report.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)))
    except OSError as error:
        raise BadInput(f"--out: cannot write to {out}: {error.strerror}") from None


@command.command(epilog="Example: specwatch report ids traffic-1-4-5d41402a > ids.txt")
@click.argument("of", metavar="ID")
@common.scope
@click.option("--limit", type=int, help="Only the newest so many.  [default: 100000]")
@options.as_json
@common.source
def ids(**flags: Any) -> None:
    """List the request_ids behind a finding or a row of retrain_on, one to a line.

    Look them up in your own logs to make a training set. How many cannot be given, and why, goes
    to standard error.
    """
    from specwatch.monitor.audit.operations import REQUEST_IDS

    found = common.ask(REQUEST_IDS, **flags)
    click.echo("".join(f"{plain(each)}\n" for each in found.request_ids), nl=False)
    gone = "are older than could be read" if found.unread_before else "have expired"
    counts = [
        f"{len(found.request_ids):,} ids",
        f"{found.without_id:,} records have no id",
        f"{'about ' * found.expired_is_estimate}{found.expired:,} {gone}",
    ]
    if found.over_limit:
        counts.append(f"{found.over_limit:,} are beyond --limit")
    more = f" Ask again with --until {found.unread_before}." if found.unread_before else ""
    common.note(f"{found.selection}: {'; '.join(counts)}.{more}")
