"""`specwatch serve`: start an engine with its sidecar, from a profile."""

import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click
import msgspec

from specwatch.cli import options
from specwatch.cli.check import print_report
from specwatch.cli.output import plain, print_json, print_table, start_logging
from specwatch.cli.supervisor import Launch, supervise
from specwatch.errors import BadInput, CannotTell
from specwatch.network import COLLECTOR_ADMIN, MONITOR_ADMIN, Address, listen_on, parse_address
from specwatch.serving.launch import engine_version, find_engine
from specwatch.serving.preflight.compatibility import Compatibility
from specwatch.serving.preflight.memory import Fit
from specwatch.serving.profiles.checks import (
    check_profile,
    estimate_memory,
    memory_depends_on_version,
)
from specwatch.serving.profiles.command import (
    depends_on_version,
    engine_command,
    engine_environment,
    version_notes,
)
from specwatch.serving.profiles.profile import (
    EngineName,
    Method,
    Profile,
    built_in_profiles,
    load_profile,
)
from specwatch.settings.loading import load_settings
from specwatch.settings.model import Settings


@click.command(
    "serve",
    epilog=f"""\b
Built-in profiles: {", ".join(built_in_profiles())}

\b
Examples:
  specwatch serve qwen3-8b
  specwatch serve llama-3.3-70b-fp8 --gpus 2 --dry-run
  specwatch serve my-profile.yaml --method ngram -- --max-num-seqs 64""",
)
@click.argument("source", metavar="PROFILE")
@click.argument("arguments", nargs=-1, metavar="[-- ENGINE ARGUMENTS]")
@click.option("--dry-run", is_flag=True, help="Print the commands and the memory; start nothing.")
@click.option("--engine", type=click.Choice(get_args(EngineName), case_sensitive=False))
@click.option("--method", type=click.Choice(get_args(Method), case_sensitive=False))
@click.option("--draft", metavar="PATH", help="Another draft than the profile's.")
@click.option("--k", type=int, metavar="N", help="Draft tokens a step.")
@click.option("--gpus", type=int, metavar="N", help="The tensor-parallel size.")
@click.option("--max-model-len", type=int, metavar="N", help="The longest request, in tokens.")
@click.option(
    "--address",
    default="127.0.0.1:8000",
    show_default=True,
    metavar="HOST:PORT",
    help="Where clients connect.",
)
@click.option(
    "--no-relay", is_flag=True, help="Let clients reach SGLang directly, as they do vLLM."
)
@click.option("--engine-version", "version", metavar="X.Y", help="[default: the installed one]")
@options.admin
@options.monitor
@options.config
@options.as_json
@click.pass_context
def command(
    ctx: click.Context,
    /,
    source: str,
    arguments: tuple[str, ...],
    dry_run: bool,
    address: str,
    no_relay: bool,
    version: str | None,
    admin: str | None,
    monitor: str | None,
    config: Path | None,
    as_json: bool,
    **overrides: str | int | None,
) -> None:
    """Check a profile's draft, then start its engine with the tap and the sidecar.

    PROFILE is a YAML file or a built-in name; flags override it. The sidecar is `specwatch up`, or
    `specwatch collect` if a monitor is set.
    """
    settings = load_settings(config, admin=admin, monitor=monitor)
    profile = load_profile(source, **overrides)
    profile = msgspec.structs.replace(profile, arguments=profile.arguments + arguments)
    memory_needs_version = dry_run and not version and memory_depends_on_version(profile)
    if depends_on_version(profile) or memory_needs_version:
        version = version or engine_version("vllm")
    clients = parse_address(address, "--address")
    with tempfile.TemporaryDirectory(prefix="specwatch-") as folder:
        # Printed commands are run by hand, when the temporary folder has gone.
        tap = settings.tap or f"{settings.state_path if dry_run else folder}/tap.sock"
        relayed = profile.engine == "sglang" and not no_relay
        launch = _plan_launch(profile, settings, config, clients, tap, version, relayed)
        report = check_profile(profile, version, download=not dry_run)
        notes = version_notes(profile, version)
        if memory_needs_version and not version:
            notes.append(
                "The memory estimate is for a recent vLLM, and an older one needs more: "
                "name yours with --engine-version."
            )
        if dry_run:
            _print_plan(profile, launch, report, version, notes, as_json)
        elif report:
            print_report(report, err=True)
        if report and report.verdict == "incompatible":
            ctx.exit(1)
        if not dry_run:
            for note in notes:
                click.echo(f"specwatch: {note}", err=True)
            ctx.exit(_run(launch, Path(folder), clients, settings))


def _plan_launch(
    profile: Profile,
    settings: Settings,
    config: Path | None,
    clients: Address,
    tap: str,
    version: str | None,
    relayed: bool,
) -> Launch:
    """A relay takes the clients' address, and the engine the next port."""
    engine = Address("127.0.0.1", clients.port + 1) if relayed else clients
    secret = {"SPECWATCH_MONITOR": url} if "@" in (url := settings.monitor or "") else {}
    flags = {
        "--upstream": engine.url,
        "--listen": str(clients) if relayed else None,
        "--tap": tap,
        "--admin": settings.admin,
        "--monitor": None if secret else settings.monitor,
        "--config": config and str(config),
    }
    sidecar = ["specwatch", "collect" if settings.monitor else "up"]
    sidecar += [word for flag, value in flags.items() if value for word in (flag, value)]
    environment = {"SPECWATCH_TAP": tap} | engine_environment(profile, version)
    other = profile.falling_back_to(settings.fallback.method)
    fallback = engine_command(other, engine, version) if other else None
    command = engine_command(profile, engine, version)
    return Launch(command, environment, sidecar, relayed, fallback, secret)


def _run(launch: Launch, folder: Path, clients: Address, settings: Settings) -> int:
    from specwatch.admin.access import ALL_ROLES, Access
    from specwatch.cli.lifetime import run_until_signalled

    program = find_engine(launch.engine[0])
    launch = replace(
        launch,
        engine=[program, *launch.engine[1:]],
        engine_env={**launch.engine_env, **_lend_tap(folder / "tap")},
        fallback=launch.fallback and [program, *launch.fallback[1:]],
        sidecar=[sys.executable, "-m", *launch.sidecar],
    )
    # Find what is wrong now, not after the minutes that a model takes to load.
    default_admin = COLLECTOR_ADMIN if settings.monitor else MONITOR_ADMIN
    admin = parse_address(settings.admin or default_admin, "--admin")
    Access(settings, admin, ["admin"] if settings.monitor else ALL_ROLES)
    listen_on(admin, "--admin").close()
    listen_on(clients, "--address").close()
    start_logging()
    if (status := run_until_signalled(lambda stop: supervise(launch, folder, stop))) is None:
        return 0
    click.echo(f"specwatch: the engine exited with status {status}; its log is above", err=True)
    return 1


def _lend_tap(directory: Path) -> dict[str, str]:
    """The variables with which an engine finds the tap, also in another Python environment."""
    from specwatch.serving.tap.volume import PLUGIN_NAME, write_tap

    write_tap(directory)
    path = os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))
    lists = {name: os.environ.get(name) for name in ("VLLM_PLUGINS", "SGLANG_PLUGINS")}
    return {"PYTHONPATH": path} | {
        name: f"{PLUGIN_NAME},{plugins}" for name, plugins in lists.items() if plugins
    }


def _print_plan(
    profile: Profile,
    launch: Launch,
    report: Compatibility | None,
    version: str | None,
    notes: list[str],
    as_json: bool,
) -> None:
    try:
        fits = estimate_memory(profile, version)
    except (CannotTell, BadInput) as error:
        fits = []
        notes = [*notes, f"No memory estimate: {error}."]
    if as_json:
        commands = {"engine": launch.engine, "env": launch.engine_env, "sidecar": launch.sidecar}
        print_json(
            commands
            | {"fallback": launch.fallback, "check": report, "memory": fits, "notes": notes}
        )
        return
    variables = [f"{name}={shlex.quote(value)} " for name, value in launch.engine_env.items()]
    _print_command("Engine", "".join(variables), launch.engine)
    _print_command(
        "Sidecar", "".join(f"{name}=... " for name in launch.sidecar_env), launch.sidecar
    )
    if launch.fallback:
        _print_command("Engine, if it falls back", "".join(variables), launch.fallback)
    if fits:
        click.secho(f"Estimated memory in GiB, on each of {profile.gpus} GPU(s)", bold=True)
        print_table(
            ("GPU", "usable", "weights", "overhead", "KV cache", "tokens", "full requests", "fits"),
            [_memory_row(fit) for fit in fits],
        )
    if report:
        click.secho("\nDraft", bold=True)
        print_report(report)
    for note in notes:
        click.echo(f"\n{plain(note)}")


def _memory_row(fit: Fit) -> tuple[object, ...]:
    sizes = (fit.budget_gib, fit.weights_gib, fit.overhead_gib, fit.kv_cache_gib)
    room = (f"{fit.kv_cache_tokens:,}", fit.full_requests, "yes" if fit.fits else "no")
    return fit.gpu, *sizes, *room


def _print_command(title: str, prefix: str, words: Sequence[str]) -> None:
    click.secho(title, bold=True)
    quoted = (("\\\n    " if w.startswith("--") else "") + plain(shlex.quote(w)) for w in words)
    click.echo(f"  {prefix}{' '.join(quoted)}\n")
