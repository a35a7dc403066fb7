"""`specwatch check`: can this draft serve this target?"""

import click

from specwatch.cli import options
from specwatch.cli.output import plain, print_json
from specwatch.errors import BadInput, CannotTell
from specwatch.serving.preflight.compatibility import Compatibility, Problem, check
from specwatch.serving.preflight.configs import read_config
from specwatch.serving.preflight.formats import head_methods, own_methods
from specwatch.serving.preflight.shapes import draft_of, target_of

EXIT_STATUS = {"compatible": 0, "incompatible": 1, "unknown": 3}
_COLOURS = {"compatible": "green", "incompatible": "red", "error": "red"}
_MEANING = {
    "compatible": "the shapes match. No config can reveal a fine-tune; `specwatch gate` can.",
    "incompatible": "this draft cannot serve this target.",
    "unknown": "the configs do not say enough.",
}


@click.command(
    "check",
    epilog="""\b
Examples:
  specwatch check --target Qwen/Qwen3-8B --draft RedHatAI/Qwen3-8B-speculator.eagle3
  specwatch check --target deepseek-ai/DeepSeek-V3.2""",
)
@click.option("--target", required=True, metavar="PATH", help="The model that is served.")
@click.option(
    "--draft",
    metavar="PATH",
    help="The draft that speculates for it.  [default: the target's own MTP or DSpark layers]",
)
@click.option(
    "--max-model-len",
    type=click.IntRange(min=1),
    metavar="N",
    help="The longest request that you serve.  [default: the target's context]",
)
@options.as_json
@click.pass_context
def command(
    ctx: click.Context, target: str, draft: str | None, max_model_len: int | None, as_json: bool
) -> None:
    """Tell from their configs whether a draft can serve a target.

    PATH is a model's folder, its config.json or its name on the Hugging Face hub. Exit status:
    0 compatible, 1 incompatible, 3 unknown.
    """
    try:
        target_config = read_config(target)
        draft_config = target_config if draft is None else read_config(draft)
    except CannotTell as error:
        report = Compatibility("unknown", [Problem("warning", f"cannot tell: {error}")])
    else:
        if methods := head_methods(target_config.values):
            raise BadInput(
                f"--target {target} is itself a draft ({methods[0]}); are the two swapped?"
            )
        if draft is None and not own_methods(target_config.values):
            raise BadInput(f"the config of {target} shows no MTP or DSpark layers; give --draft")
        report = check(target_of(target_config), draft_of(draft_config), max_model_len)
    if as_json:
        print_json(report)
    else:
        print_report(report)
    ctx.exit(EXIT_STATUS[report.verdict])


def print_report(report: Compatibility, err: bool = False) -> None:
    if report.method:
        click.echo(f"method: {plain(report.method)}", err=err)
    for problem in report.problems:
        click.echo(f"{_coloured(problem.severity)}: {plain(problem.message)}", err=err)
    click.echo(f"{_coloured(report.verdict)}: {_MEANING[report.verdict]}", err=err)


def _coloured(word: str) -> str:
    return click.style(word, fg=_COLOURS.get(word, "yellow"), bold=True)
