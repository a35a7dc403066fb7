"""`specwatch inspect`: what a dump, a log, a response or a live engine says about speculation."""

from pathlib import Path

import click

from specwatch.cli import options


@click.command(
    "inspect",
    epilog="""\b
Examples:
  specwatch inspect http://127.0.0.1:8000
  specwatch inspect metrics.txt --json
  kubectl logs -l app=vllm --prefix --tail=-1 | specwatch inspect -""",
)
@click.argument("source", metavar="FILE|URL")
@options.as_json
@options.config
def command(source: str, as_json: bool, config: Path | None) -> None:
    """Read a /metrics dump, a log, a benchmark's result or a response, or ask an engine.

    It knows vLLM, SGLang, TensorRT-LLM and llama.cpp, and takes text as pasted from a terminal;
    `-` is standard input. An engine's API key is the setting `upstream_token`.
    """

    from specwatch.cli.inspect.inputs.sources import read_source
    from specwatch.cli.inspect.render import render
    from specwatch.cli.inspect.report import report_on
    from specwatch.cli.output import print_json
    from specwatch.settings.loading import load_settings

    settings = load_settings(config)
    report = report_on(read_source(source, settings.upstream_token), settings.scrape.k)
    if as_json:
        print_json(report)
    else:
        click.echo(render(report))
