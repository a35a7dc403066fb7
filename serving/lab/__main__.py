"""`python -m specwatch.serving.lab`."""

import asyncio
import contextlib
import importlib.util
import logging
import re
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from specwatch.errors import BadInput
from specwatch.serving.lab.experiments import (
    EXPERIMENTS,
    NEED_NO_MODELS,
    Experiment,
    retrain,
    rollout,
    traffic,
)
from specwatch.serving.lab.runner import run_experiments
from specwatch.serving.lab.training import answers, documents, recipe
from specwatch.serving.lab.workspace import DENSE, FAMILIES, MOE, Workspace, write_prompts

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_out_option = click.option("--out", required=True, type=_FOLDER, help="Where results and logs go.")
_vllm_option = click.option(
    "--vllm", metavar="COMMAND", help="Stands for `vllm`.  [default: this Python's]"
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
def main() -> None:
    """Test Specwatch on a real vLLM, with published targets and heads that train in minutes.

    Exit status: 0 every check held, 1 one did not, 3 an experiment did not finish.
    """
    logging.basicConfig(level="INFO", format="%(asctime)s %(name)s: %(message)s", datefmt="%X")


def _check_model(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    if Path(name, "config.json").is_file():
        return str(Path(name).resolve())
    if Path(name).exists() or not _HUB_NAME.fullmatch(name):
        raise click.BadParameter(f"{name} is neither a folder with a config.json nor a hub name")
    return name


_model_option = partial(click.option, metavar="FOLDER|NAME", callback=_check_model)
_seconds_option = partial(click.option, type=click.FloatRange(1), show_default=True)


def _on_own_models(command: Callable[..., None]) -> Callable[..., None]:
    prompts = click.argument("prompts", type=click.Path(path_type=Path))
    target = _model_option("--target", required=True, help="A chat model.")
    fitting = _model_option("--head", required=True, help="An EAGLE-3 head that fits the target.")
    stale = _model_option("--stale-head", required=True, help="One for an earlier target.")
    return prompts(target(fitting(stale(_out_option(_vllm_option(command))))))


@main.command(epilog="Example: python -m specwatch.serving.lab train models")
@click.argument("models", type=_FOLDER)
@click.option("--prompts", type=click.Path(path_type=Path), help="To train on, as for `traffic`.")
@click.option("--held-out", type=click.Path(path_type=Path), help="For the experiments.")
@click.option(
    "--root",
    "roots",
    multiple=True,
    type=_FOLDER,
    help="Without those, cut prompts from this folder.  [default: libraries, headers, /usr/share]",
)
@click.option(
    "--only",
    "families",
    multiple=True,
    default=FAMILIES,
    type=click.Choice(FAMILIES),
    help="Train these, and what they are made from.  [default: all]",
)
@_model_option("--dense", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", show_default=True)
@_model_option("--moe", default="ibm-granite/granite-3.1-1b-a400m-instruct", show_default=True)
@_seconds_option("--answer-seconds", "answer_s", default=120, help="For a target's answers.")
@_seconds_option("--train-seconds", "train_s", default=300, help="For each head.")
@click.option("--tiny", is_flag=True, help="Train useless models on a CPU, to try the plumbing.")
@_vllm_option
def train(
    models: Path,
    prompts: Path | None,
    held_out: Path | None,
    roots: tuple[Path, ...],
    dense: str,
    moe: str,
    vllm: str | None,
    **settings: Any,
) -> None:
    """Fetch a dense target and a mixture into MODELS, and train heads on their own answers."""
    if not importlib.util.find_spec("torch"):
        raise click.UsageError("training needs torch; install specwatch[vllm]")
    if (prompts is None) != (held_out is None):
        raise click.UsageError("give both --prompts and --held-out, or neither")
    workspace = Workspace(models)
    with _as_usage_error():
        if prompts and held_out:
            conversations, kept = recipe.read_apart(prompts, held_out)
        else:
            conversations, kept = documents.prompts_from(roots or documents.DEFAULT_ROOTS)
    write_prompts(workspace.prompts, kept)
    wanted = recipe.Recipe(conversations=conversations, **settings)
    versions = {MOE if family == "moe" else DENSE for family in wanted.families}
    chosen = {
        version: partial(recipe.run, version=version, source=source, recipe=wanted)
        for version, source in {DENSE: dense, MOE: moe}.items()
        if version in versions
    }
    _run_and_exit(chosen, workspace, workspace.training, vllm)


@main.command(epilog="Example: python -m specwatch.serving.lab run models skew gate --out results")
@click.argument("models", type=_FOLDER)
@click.argument("experiments", nargs=-1, required=True, type=click.Choice(list(EXPERIMENTS)))
@_out_option
@_vllm_option
def run(models: Path, experiments: tuple[str, ...], out: Path, vllm: str | None) -> None:
    """Run experiments on MODELS, side by side."""
    workspace = Workspace(models)
    with _as_usage_error():
        if set(experiments) - NEED_NO_MODELS:
            workspace.require(workspace.prompts)
    models.mkdir(parents=True, exist_ok=True)
    _run_and_exit({name: EXPERIMENTS[name] for name in experiments}, workspace, out, vllm)


@main.command(
    "traffic",
    epilog="""\b
Example:
  python -m specwatch.serving.lab traffic prompts.jsonl --out results \\
      --target HuggingFaceTB/SmolLM2-360M-Instruct --head new-head --stale-head old-head""",
)
@_on_own_models
def run_traffic(prompts: Path, out: Path, vllm: str | None, **models: Any) -> None:
    """Change the traffic, which must not page, and then the head, which must.

    PROMPTS is JSON Lines with `messages`, and optionally `temperature`, `group` and `kind`.
    """
    with _as_usage_error():
        stages = traffic.plan(prompts)
    experiment = partial(traffic.run, models=traffic.Models(**models), stages=stages)
    _run_on_own_models("traffic", experiment, out, vllm)


@main.command(
    "rollout",
    epilog="""\b
Example:
  python -m specwatch.serving.lab rollout prompts.jsonl --out results \\
      --target target --head new-head --stale-head old-head --looping-target bad-fine-tune""",
)
@_on_own_models
@_model_option("--looping-target", required=True, help="A fine-tune that repeats itself.")
def run_rollout(prompts: Path, out: Path, vllm: str | None, **models: Any) -> None:
    """Gate a healthy canary and broken ones, on probes alone and then with live traffic.

    PROMPTS is as for `traffic`; only those of the usual kind are sent.
    """
    with _as_usage_error():
        dealt = rollout.plan(prompts)
    experiment = partial(rollout.run, models=rollout.RolloutModels(**models), dealt=dealt)
    _run_on_own_models("rollout", experiment, out, vllm)


@main.command(
    "retrain", epilog="Example: python -m specwatch.serving.lab retrain models log.jsonl --out out"
)
@click.argument("models", type=_FOLDER)
@click.argument("prompts", type=click.Path(path_type=Path))
@click.option("--steps", type=click.IntRange(1), default=600, show_default=True)
@_out_option
@_vllm_option
def run_retrain(models: Path, prompts: Path, steps: int, out: Path, vllm: str | None) -> None:
    """Refit the dense head in MODELS on what `specwatch report` names, and measure the gain."""
    workspace = Workspace(models)
    with _as_usage_error():
        start, days = answers.read_trained(workspace), retrain.plan(prompts)
    target = str(workspace.target(DENSE))
    experiment = partial(retrain.run, target=target, start=start, days=days, steps=steps)
    _run_and_exit({"retrain": experiment}, workspace, out, vllm)


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise click.UsageError(str(error)) from None


def _run_on_own_models(name: str, experiment: Experiment, out: Path, vllm: str | None) -> None:
    with TemporaryDirectory() as scratch:
        _run_and_exit({name: experiment}, Workspace(Path(scratch)), out, vllm)


def _run_and_exit(
    chosen: Mapping[str, Experiment], workspace: Workspace, out: Path, vllm: str | None
) -> None:
    command = shlex.split(vllm) if vllm else [sys.executable, "-m", "vllm.entrypoints.cli.main"]
    # The servers have process groups of their own, so only an orderly end stops them.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    results = asyncio.run(run_experiments(chosen, workspace, out, command))

    status = 0
    for name, result in results.items():
        if result is None:
            click.echo(f"????  {name}: did not finish; its logs are in {out / name}")
            status = 3
            continue
        for check, held in result.checks.items():
            click.echo(f"{'ok  ' if held else 'FAIL'}  {name}: {check}")
            status = max(status, int(not held))
    sys.exit(status)


if __name__ == "__main__":
    main(prog_name="python -m specwatch.serving.lab")
