"""`specwatch bench`: measure whether speculation pays."""

import contextlib
import math
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from specwatch.cli import options
from specwatch.cli.output import plain, print_json, print_table
from specwatch.errors import BadInput

if TYPE_CHECKING:
    from specwatch.serving.bench.plan import Load
    from specwatch.serving.bench.results import Results

MAX_LOAD = 10_000
MAX_REQUESTS = 1_000_000
_OVER_ROWS = "If it is given, it replaces the rows' own."
_FILE = click.Path(path_type=Path)


@click.command(
    "bench",
    context_settings={"show_default": True},
    epilog="""\b
Examples:
  specwatch bench --arm none=http://127.0.0.1:8000 --arm eagle3=http://127.0.0.1:8001 \\
      --prompts prompts.jsonl --out report
  specwatch bench --arm none=qwen3-8b:none --arm eagle3=qwen3-8b --gpu-hour-price 3 --out report""",
)
@click.option(
    "--arm",
    "arms",
    multiple=True,
    required=True,
    metavar="NAME=URL",
    help="A server, or NAME=PROFILE[:METHOD] to start one. The first arm is the baseline.",
)
@click.option(
    "--prompts",
    "files",
    multiple=True,
    type=_FILE,
    metavar="FILE",
    help="Requests, a batch file, a data set such as ShareGPT, CSV or text; repeat it to mix them. "
    "Without it, a small built-in set.",
)
@click.option("--out", required=True, type=_FILE, metavar="DIR", help="Where the report goes.")
@click.option("--concurrency", metavar="N,...", help="Clients at once.  [default: 1,8,32]")
@click.option("--rate", metavar="N,...", help="Requests a second, in an open loop.")
@click.option(
    "--requests",
    metavar="N[,...]",
    help="For each cell, or one number for each load.  [default: 20 a client, at least 120]",
)
@click.option("--rounds", type=click.IntRange(1), default=5, metavar="N", help="Turns of each arm.")
@click.option("--max-tokens", type=click.IntRange(1), default=256, metavar="N", help=_OVER_ROWS)
@click.option("--temperature", type=click.FloatRange(0), default=0.7, metavar="T", help=_OVER_ROWS)
@click.option("--ignore-eos", is_flag=True, help="Generate up to the limit, past any end or stop.")
@click.option("--chat", is_flag=True, help="Send plain prompts as chat messages.")
@click.option("--model", metavar="NAME", help="[default: a row's own, or else the server's]")
@click.option(
    "--quality-prompts",
    type=click.IntRange(0),
    default=16,
    metavar="N",
    help="Greedy outputs to compare with the baseline's.",
)
@click.option(
    "--workload-prompts",
    type=click.IntRange(0),
    default=64,
    metavar="N",
    help="Of each workload, sent once more where only counters give its acceptance.",
)
@click.option(
    "--gpu-hour-price", type=click.FloatRange(0), metavar="USD", help="For all of an arm."
)
@click.option("--prices", type=_FILE, metavar="FILE", help="Hosted APIs' prices, to compare with.")
@click.option(
    "--goal",
    type=click.FloatRange(0, 1000, min_open=True),
    metavar="X",
    help="A speed-up to judge by, such as 2.5.",
)
@click.option(
    "--gpu",
    "gpus",
    multiple=True,
    metavar="[ARM=]NAME",
    help="For the report, where it cannot be found.",
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="ARM=NAME",
    help="For the report, where the server does not say.",
)
@click.option("--note", metavar="TEXT", help="What readers should know, at the report's top.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N")
@options.config
@options.as_json
@click.pass_context
def command(
    ctx: click.Context,
    /,
    arms: tuple[str, ...],
    files: tuple[Path, ...],
    out: Path,
    concurrency: str | None,
    rate: str | None,
    requests: str | None,
    chat: bool,
    gpu_hour_price: float | None,
    prices: Path | None,
    gpus: tuple[str, ...],
    methods: tuple[str, ...],
    note: str | None,
    config: Path | None,
    as_json: bool,
    **plan_fields: Any,
) -> None:
    """Put the same load on several servers, and report where speculation pays.

    It writes report.html, report.md and results.json, and keeps finished cells after Ctrl-C. An
    API key is read from SPECWATCH_UPSTREAM_TOKEN. It exits with 1 if a whole cell failed.
    """
    from specwatch.cli.bench_progress import showing_progress
    from specwatch.cli.lifetime import run_until_interrupted
    from specwatch.serving.bench import conclusion, cost
    from specwatch.serving.bench.arms import parse_arms
    from specwatch.serving.bench.plan import Plan, mixed_prompts
    from specwatch.serving.bench.report.files import write_report
    from specwatch.serving.bench.runner import Benchmark, empty_results
    from specwatch.settings.loading import load_settings

    specs = parse_arms(arms, gpus, methods)
    skipped: list[str] = []
    prompts = mixed_prompts(files, plan_fields["seed"], skipped.append)
    default = click.core.ParameterSource.DEFAULT
    plan = Plan(
        prompts=[prompt.as_chat() if chat else prompt for prompt in prompts],
        skipped=skipped,
        loads=_loads(concurrency, rate, requests),
        token=load_settings(config).upstream_token,
        given=frozenset(name for name in plan_fields if ctx.get_parameter_source(name) != default),
        **plan_fields,
    )
    if prices and gpu_hour_price is None:
        raise BadInput("--prices needs --gpu-hour-price, to have something to compare with")
    hosted = cost.read_prices(prices or cost.BUILT_IN_PRICES)
    results = empty_results(plan, gpu_hour_price, note)
    _make_folder(out)

    def save() -> None:
        cost.add_costs(results, hosted)
        results.conclusion = conclusion.conclude(results)
        results.warnings = conclusion.warn(results)
        try:
            write_report(results, out)
        except OSError as error:
            raise BadInput(f"--out: cannot write to {out}: {error.strerror}") from None

    with showing_progress(on_cell=save) as progress:
        run_until_interrupted(Benchmark(plan, results, progress).run(specs, out))
    if results.cells:
        save()
        _print_results(results, out, as_json)
    if not results.complete:
        raise click.Abort
    ctx.exit(1 if any(cell.failures == cell.requests for cell in results.cells) else 0)


def _loads(concurrency: str | None, rate: str | None, requests: str | None) -> "list[Load]":
    from specwatch.serving.bench.plan import Load

    clients = _numbers(concurrency or ("" if rate else "1,8,32"), "--concurrency", int, MAX_LOAD)
    loads = [Load(concurrency=int(n)) for n in clients]
    loads += [Load(rate=n) for n in _numbers(rate or "", "--rate", float, MAX_LOAD)]
    if not loads or len(set(loads)) < len(loads):
        raise BadInput("--concurrency, --rate: expected different numbers, such as 1,8,32")
    if counts := _numbers(requests or "", "--requests", int, MAX_REQUESTS):
        if len(counts) not in (1, len(loads)):
            raise BadInput(f"--requests: give one number, or one for each of {len(loads)} loads")
        loads = [replace(load, requests=int(n)) for load, n in zip(loads, cycle(counts))]
    return sorted(loads, key=lambda load: (load.rate or 0, load.clients))


def _numbers(text: str, flag: str, kind: type[int] | type[float], most: int) -> list[float]:
    numbers = [math.nan]
    with contextlib.suppress(ValueError):
        numbers = [kind(word) for word in text.replace(",", " ").split()]
    if not all(0 < number <= most for number in numbers):
        raise BadInput(f"{flag}: expected numbers above 0 and up to {most}, such as 1,8,32")
    return numbers


def _make_folder(out: Path) -> None:
    """Find out now that it cannot be written, not after the first cell."""
    import tempfile

    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise BadInput(f"--out: cannot write to {out}: {error.strerror}") from None


def _print_results(results: "Results", out: Path, as_json: bool) -> None:
    from specwatch.serving.bench.report import setup
    from specwatch.serving.bench.report.document import speed_table

    if as_json:
        print_json(results)
        return
    table = speed_table(results.cells)
    print_table(table.header, table.rows)
    click.echo()
    for line in results.conclusion:
        click.secho(plain(line), bold=True)
    for line in filter(None, [*map(setup.describe_arm, results.arms), setup.why_no_cost(results)]):
        click.echo(plain(line))
    for line in results.warnings:
        click.echo(f"warning: {plain(line)}")
    click.echo(f"\nThe report is {out / 'report.html'}")
