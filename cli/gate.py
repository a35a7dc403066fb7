"""`specwatch gate`: may this rollout go on?"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from specwatch.cli import options
from specwatch.cli.output import plain, print_json, print_table

if TYPE_CHECKING:
    from specwatch.collector.probes.rounds import Report
    from specwatch.drift.gate import Decision
    from specwatch.finding import Estimate
    from specwatch.settings.model import Settings

_ENDINGS = {
    "pass": (0, "PASS", "green"),
    "fail": (1, "FAIL", "red"),
    "unknown": (3, "CANNOT TELL", "yellow"),
}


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
    type=click.FloatRange(0, 0.5, min_open=True),
    default=0.05,
    show_default=True,
    metavar="SHARE",
    help="Fail on a sure loss of this much acceptance length; pass once twice that is ruled out.",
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
    prompts: str | None,
    as_json: bool,
    config: Path | None,
) -> None:
    """Send both replicas the same greedy prompts, and compare their acceptance in pairs.

    A URL is a collector's admin port, which adds its recent traffic, or an engine that has
    per-request stats. Exit status: 0 pass, 1 fail, 3 cannot tell.
    """
    import asyncio

    import msgspec

    from specwatch.errors import BadInput
    from specwatch.network import parse_engine_url
    from specwatch.settings.loading import load_settings

    settings = load_settings(config)
    urls = parse_engine_url(stable, "--stable"), parse_engine_url(canary, "--canary")
    if urls[0] == urls[1]:
        raise BadInput("--stable and --canary are the same URL, so the gate could never fail")
    reports = asyncio.run(_fetch(urls, prompts or settings.probes.prompts, settings))
    decision = _decide(reports, max_loss)
    sides = {name: _side(report) for name, report in reports.items()}
    if as_json:
        print_json(msgspec.structs.asdict(decision) | sides)
    else:
        _print(decision, sides)
    ctx.exit(_ENDINGS[decision.verdict][0])


async def _fetch(
    urls: tuple[str, str], prompts_file: str | None, settings: "Settings"
) -> dict[str, "Report"]:
    import asyncio

    import aiohttp

    from specwatch.collector.probes.prompts import load_prompts
    from specwatch.collector.probes.remote import fetch_report

    prompts = load_prompts(prompts_file)
    async with aiohttp.ClientSession() as session:
        fetches = (fetch_report(session, url, prompts, settings) for url in urls)
        return dict(zip(("stable", "canary"), await asyncio.gather(*fetches), strict=True))


def _decide(reports: dict[str, "Report"], max_loss: float) -> "Decision":
    import msgspec

    from specwatch.drift.gate import compare_live, decide, depth, pair_probes

    stable, canary = reports["stable"], reports["canary"]
    probes = pair_probes(stable.probes, canary.probes)
    decision = decide(
        probes, compare_live(stable.live, canary.live, depth(canary.probes)), max_loss
    )
    problems = [f"{name}: {report.problem}" for name, report in reports.items() if report.problem]
    if problems and decision.verdict != "fail":
        # A canary that broke down half way must not pass on the half that it answered.
        return msgspec.structs.replace(decision, verdict="unknown", reason="; ".join(problems))
    if probes is None and decision.verdict == "unknown" and stable.probes and canary.probes:
        reason = f"{decision.reason} Give both the same `probes.prompts`."
        return msgspec.structs.replace(decision, reason=reason)
    return decision


def _side(report: "Report") -> dict[str, object]:
    last = report.probes[-1] if report.probes else None
    identity = {name: getattr(last, name, None) for name in ("target", "draft", "method", "k")}
    return identity | {"probes": len(report.probes), "problem": report.problem}


def _print(decision: "Decision", sides: dict[str, dict[str, object]]) -> None:
    _, word, colour = _ENDINGS[decision.verdict]
    click.echo(f"{click.style(word, fg=colour, bold=True)}  {plain(decision.reason)}\n")
    columns = ("target", "draft", "method", "k", "probes")
    print_table(("", *columns), [(name, *map(side.get, columns)) for name, side in sides.items()])
    rows = []
    if probes := decision.probes:
        basis = f"{probes.pairs} pairs, {probes.outputs_differing} with another output"
        if probes.same_outputs:
            basis += f"; {probes.more_steps} of {probes.same_outputs} equal ones took more steps"
        rows.append(("probes", *_changes(probes.like_for_like, probes.length_change_ratio), basis))
    if live := decision.live:
        basis = f"{live.stable_requests:,} and {live.canary_requests:,} requests"
        basis += "" if live.controlled else ", unlabelled"
        rows.append(("live", *_changes(live.like_for_like, live.length_change_ratio), basis))
    if rows:
        click.echo()
        print_table(("", "alpha", "acceptance length (95%)", "from"), rows)


def _changes(alpha: "Estimate", length: "Estimate") -> tuple[str, str]:
    return f"{alpha.value:+.3f}", f"{length.value:+.1%} ({length.low:+.1%} to {length.high:+.1%})"
