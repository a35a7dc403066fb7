"""`specwatch gate`: may this rollout go on?"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from specwatch.cli import options
from specwatch.cli.output import plain, print_json, print_table
from specwatch.errors import BadInput

if TYPE_CHECKING:
    from specwatch.drift.gate.verdict import Decision, Limits

_ENDINGS = {
    "pass": (0, "PASS", "green"),
    "fail": (1, "FAIL", "red"),
    "unknown": (3, "CANNOT TELL", "yellow"),
}


class _Finite(click.FloatRange):
    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        """No figure is past a limit of NaN, so every canary would be within it."""
        number: float = super().convert(value, param, ctx)
        if number != number:
            self.fail(f"{value} is not a number", param, ctx)
        return number


@click.command(
    "gate",
    epilog="""\b
Example:
  specwatch gate --stable http://stable:8101 --canary http://canary:8101""",
)
@click.option("--stable", metavar="URL", required=True, help="A replica of the running version.")
@click.option("--canary", metavar="URL", required=True, help="A replica of the new version.")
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
@options.as_json
@options.config
@click.pass_context
def command(
    ctx: click.Context,
    stable: str,
    canary: str,
    max_loss: float,
    max_slowdown: float,
    max_time: float,
    prompts: str | None,
    as_json: bool,
    config: Path | None,
) -> None:
    """Judge a canary's acceptance, output health, errors and speed against the stable version's.

    A URL is a collector's admin port, which adds its recent traffic, or an engine that has
    per-request stats. Exit status: 0 pass, 1 fail, 3 cannot tell.
    """
    from specwatch.drift.gate.verdict import Limits

    decision = _by_url(stable, canary, prompts, config, Limits(max_loss, max_slowdown), max_time)
    print_json(decision) if as_json else _print(decision)
    ctx.exit(_ENDINGS[decision.verdict][0])


def _by_url(
    stable: str,
    canary: str,
    prompts_file: str | None,
    config: Path | None,
    limits: "Limits",
    within_s: float,
) -> "Decision":
    import asyncio

    from specwatch.cli.gate_urls import gate_urls
    from specwatch.collector.probes.prompts import load_prompts
    from specwatch.network import parse_engine_url
    from specwatch.settings.loading import load_settings

    settings = load_settings(config)
    urls = parse_engine_url(stable, "--stable"), parse_engine_url(canary, "--canary")
    if urls[0] == urls[1]:
        raise BadInput("--stable and --canary are the same URL, so the gate could never fail")
    prompts = load_prompts(prompts_file or settings.probes.prompts)
    return asyncio.run(gate_urls(urls, prompts, settings, limits, within_s))


def _print(decision: "Decision") -> None:
    from specwatch.drift.gate.verdict import NAMES

    _, word, colour = _ENDINGS[decision.verdict]
    click.echo(f"{click.style(word, fg=colour, bold=True)}  {plain(decision.reason)}\n")
    for aspect, check in decision.checks.items():
        click.echo(f"{NAMES[aspect]:<21}{check.verdict.replace('_', ' '):<12}{plain(check.reason)}")
    click.echo()
    print_table(
        ("", "target", "draft", "method", "k", "replicas", "probes", "requests"),
        [
            (name, s.target, s.draft, s.method, s.k, len(s.replicas) or None, s.probes, s.requests)
            for name, s in (("stable", decision.stable), ("canary", decision.canary))
        ],
    )
