"""`specwatch fallback`: which replicas have left their draft, and the manual override."""

from typing import Any

import click

from specwatch.cli import options
from specwatch.cli.audit import common
from specwatch.cli.output import plain, print_table, utc

_COLUMNS = ("replica", "fallback", "ready", "serving", "override", "since", "why")


@click.group("fallback", epilog="Example: specwatch fallback status")
def command() -> None:
    """Show or override the fallback.

    Each works on the store (--db) or through a monitor (--monitor). Every decision and override is
    in `specwatch audit log`.
    """


@command.command(epilog="Example: specwatch fallback status --monitor http://specwatch:8102")
@options.deployment
@options.as_json
@common.source
def status(**flags: Any) -> None:
    """Show where each replica serves from, why, and what it waits for."""
    from specwatch.monitor.audit.operations import FALLBACKS

    answer = common.ask(FALLBACKS, **flags)
    for each in answer.fallbacks:
        mode = "dry run: only overrides act" if each.dry_run else "automatic"
        click.secho(plain(f"{each.deployment} ({mode})"), bold=True)
        print_table(
            [name.upper() for name in _COLUMNS],
            [
                (
                    *(r.replica, r.fallback, {True: "yes", False: "no", None: None}[r.ready]),
                    *(r.serving, r.override, utc(r.switched_at) or None),
                    ". Now: ".join(filter(None, (r.reason, r.note))) or None,
                )
                for r in each.replicas
            ],
        )
    hint = "No replica can fall back. Set `fallback.standby` on a relay, or use `specwatch serve`."
    common.note(None if answer.fallbacks else hint)


@command.command(epilog="Example: specwatch fallback override fallback --reason 'bad draft head'")
@click.argument("to", type=click.Choice(["fallback", "primary", "auto"], case_sensitive=False))
@options.deployment
@click.option("--replica", metavar="NAME", help="Only this one.  [default: all]")
@common.signature
@options.as_json
@common.source
def override(**flags: Any) -> None:
    """Keep replicas on the fallback or on their primary, or leave it to the monitor again.

    It acts in a dry run too, and skips the waits and the payoff. A standby must still pass its
    check, and engines still restart one at a time.
    """
    from specwatch.monitor.audit.operations import OVERRIDE_FALLBACK

    answer = common.ask(OVERRIDE_FALLBACK, **flags)
    whom = flags["replica"] or f"every replica of {answer.deployment}"
    done = f"The override of {whom} is now `{flags['to']}`."
    click.echo(plain(f"{done} Follow it with `specwatch fallback status`."))
