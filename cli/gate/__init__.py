"""`specwatch gate`: may this rollout go on?"""

from math import isnan
from typing import TYPE_CHECKING, Any

import click

from specwatch.cli import options
from specwatch.cli.audit import common
from specwatch.cli.output import plain, print_json, print_table, utc
from specwatch.errors import BadInput

if TYPE_CHECKING:
    from specwatch.drift.gate.figures import GateDecision, GateSide

_ENDINGS = {
    "pass": (0, "PASS", "green"),
    "fail": (1, "FAIL", "red"),
    "unknown": (3, "CANNOT TELL", "yellow"),
}


class _Finite(click.FloatRange):
    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        """No figure is past a limit of NaN, so every canary would be within it."""
        number: float = super().convert(value, param, ctx)
        if isnan(number):
            self.fail(f"{value} is not a number", param, ctx)
        return number


@click.command(
    "gate",
    epilog="""\b
Examples:
  specwatch gate --stable http://stable:8101 --canary http://canary:8101
  specwatch gate --monitor http://monitor:8102 --stable v1 --canary v2""",
)
@click.option("--stable", metavar="URL|VERSION", required=True, help="What is running.")
@click.option("--canary", metavar="URL|VERSION", required=True, help="What is to replace it.")
@click.option(
    "--max-loss",
    type=_Finite(0, 0.5, min_open=True),
    default=0.05,
    show_default=True,
    metavar="SHARE",
    help="Fail on a sure loss of this much acceptance length.",
)
@click.option(
    "--max-slowdown",
    type=_Finite(0, 100, min_open=True),
    default=0.1,
    show_default=True,
    metavar="SHARE",
    help="Fail if the time per token, or to the first token, is surely this much longer.",
)
@click.option(
    "--max-time",
    type=_Finite(0, 86_400),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="Decide on the evidence at hand after so long.",
)
@click.option("--prompts", metavar="FILE", help="For an engine; a collector uses its own.")
@options.monitor
@options.db
@common.scope
@options.as_json
@options.config
@click.pass_context
def command(ctx: click.Context, /, **flags: Any) -> None:
    """Judge a canary's acceptance, output health, errors and speed against the stable version's.

    A URL is one replica: a collector's admin port, which adds its recent traffic, or an engine
    that has per-request stats. With --monitor or --db, name two versions as for `audit compare`,
    and all their replicas are judged. Exit status: 0 pass, 1 fail, 3 cannot tell.
    """
    as_json = flags.pop("as_json")
    decision = _by_version(flags) if flags["monitor"] or flags["db"] else _by_url(flags)
    print_json(decision) if as_json else _print(decision)
    ctx.exit(_ENDINGS[decision.verdict][0])


def _by_version(flags: dict[str, Any]) -> "GateDecision":
    from specwatch.cli.gate.versions import gate_versions

    if flags.pop("prompts"):
        raise BadInput("--prompts is for an engine's URL; a version's collectors use their own")
    source, within_s = common.source_of(flags), flags.pop("max_time")
    return gate_versions(source, flags, within_s)


def _by_url(flags: dict[str, Any]) -> "GateDecision":
    import asyncio

    from specwatch.cli.gate.urls import gate_urls
    from specwatch.collector.probes.prompts import load_prompts
    from specwatch.drift.gate.figures import Limits
    from specwatch.network import parse_engine_url
    from specwatch.settings.loading import load_settings

    if given := [name for name in ("since", "until", "deployment") if flags[name]]:
        raise BadInput(f"--{given[0]} is for versions, so it needs --monitor or --db")
    settings = load_settings(flags["config"])
    stable, canary = (parse_engine_url(flags[side], f"--{side}") for side in ("stable", "canary"))
    if stable == canary:
        raise BadInput("--stable and --canary are the same URL, so the gate could never fail")
    prompts = load_prompts(flags["prompts"] or settings.probes.prompts)
    limits = Limits(flags["max_loss"], flags["max_slowdown"])
    return asyncio.run(gate_urls((stable, canary), prompts, settings, limits, flags["max_time"]))


def _print(decision: "GateDecision") -> None:
    from specwatch.drift.gate.figures import NAMES

    _, word, colour = _ENDINGS[decision.verdict]
    click.echo(f"{click.style(word, fg=colour, bold=True)}  {plain(decision.reason)}\n")
    for aspect, check in decision.checks.items():
        click.echo(f"{NAMES[aspect]:<21}{check.verdict.replace('_', ' '):<12}{plain(check.reason)}")
    click.echo()
    print_table(
        ("", "target", "draft", "method", "k", "replicas", "probes", "requests", "newest"),
        [("stable", *_cells(decision.stable)), ("canary", *_cells(decision.canary))],
    )


def _cells(side: "GateSide") -> tuple[object, ...]:
    evidence = len(side.replicas) or None, side.probes, side.requests
    newest = None if side.newest_at is None else utc(side.newest_at)
    return side.target, side.draft, side.method, side.k, *evidence, newest
