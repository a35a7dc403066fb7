"""The `specwatch` command. Each subcommand is imported only when it is run."""

import importlib
import io
import os
import sys

import click

from specwatch import __version__
from specwatch.cli.output import plain
from specwatch.errors import BadInput, CannotTell

COMMANDS = {
    "demo": "Play the whole story on recorded traffic, without a GPU.",
    "up": "Run a collector and a monitor together.",
    "collect": "Run the sidecar alone.",
    "monitor": "Run the monitor alone.",
    "replay": "Run recorded requests through the detector.",
    "audit": "Query findings and the history of versions.",
    "report": "Say what speculation saved, and what would save more.",
    "baseline": "Show, adopt, undo, reset, export or import a baseline.",
    "fallback": "Show or override the fallback.",
    "gate": "Decide whether a rollout may go on.",
    "generate": "Write Prometheus rules, Alertmanager routes and dashboards.",
    "inject": "Add the tap and a collector to Kubernetes workloads.",
    "store": "Back up a SQLite store, or move it to PostgreSQL.",
    "inspect": "Read a /metrics dump, a log or a response of any engine.",
    "check": "Tell whether a draft can serve a target.",
    "serve": "Start an engine with its sidecar.",
    "bench": "Measure whether speculation pays.",
}


class _LazyGroup(click.Group):
    """Finds the command NAME as `command` in the module `specwatch.cli.NAME`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.UsageError(f"no command {cmd_name!r}; use one of {', '.join(COMMANDS)}")
        command: click.Command = importlib.import_module(f"specwatch.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    "specwatch",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: specwatch demo",
)
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def _specwatch(ctx: click.Context) -> None:
    """Observability and SLOs for speculative LLM serving.

    Exit status: 0 fine, 1 a check or gate failed, 2 bad input or usage, 3 cannot tell.
    """
    # Our matrices are small, and a thread for each of the node's cores would only spin beside the
    # engine. An engine that `serve` starts must not inherit this.
    if ctx.invoked_subcommand != "serve":
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main(argv: list[str] | None = None) -> int:
    """Run a command and return its exit status, which a command sets with `ctx.exit`."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # reports hold × and ≤, which not every locale has
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _specwatch.main(argv, prog_name="specwatch", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        return 2
    except click.ClickException as error:
        return _fail(error.format_message(), 2)
    except BadInput as error:
        return _fail(str(error), 2)
    except CannotTell as error:
        return _fail(str(error), 3)
    except click.Abort:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status if isinstance(status, int) else 0


def _fail(message: str, status: int) -> int:
    from specwatch.network import without_secrets

    lines = map(plain, without_secrets(message).splitlines())
    click.echo("specwatch: " + "\n  ".join(lines), err=True)
    return status
