"""`specwatch generate`: Prometheus rules, Alertmanager routes and dashboards from the settings."""

import secrets
from pathlib import Path

import click

from specwatch.cli import options
from specwatch.cli.output import plain, print_json
from specwatch.errors import BadInput
from specwatch.files import read_file

_MAX_FILE_BYTES = 64 * 2**20


@click.command(
    "generate", epilog="Example: specwatch generate --config specwatch.yaml --out monitoring"
)
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Where to write."
)
@click.option("--check", is_flag=True, help="Write nothing; exit with 1 if DIR is out of date.")
@options.config
@options.as_json
@click.pass_context
def command(ctx: click.Context, out: Path, check: bool, config: Path | None, as_json: bool) -> None:
    """Write Prometheus rules, Alertmanager routes and Grafana dashboards.

    They go to DIR/rules/, DIR/alertmanager.yml (or DIR/alertmanager-route.yml, to merge into your
    own, or DIR/alertmanager-config.yml for the Prometheus Operator) and DIR/dashboards/. Other
    files in DIR are left alone.
    """
    from specwatch.alerts import files as alerts
    from specwatch.dashboards import files as dashboards
    from specwatch.settings.alerting import Receiver
    from specwatch.settings.loading import load_settings

    settings = load_settings(config)
    named = alerts.files(settings) | dashboards.files(settings)
    files = {out / name: text for name, text in named.items()}
    stale = [path for path, text in files.items() if _read(path) != text]
    if not check:
        for path in stale:
            _write(path, files[path])

    if as_json:
        changed = "stale" if check else "written"
        print_json({"files": list(map(str, files)), changed: list(map(str, stale))})
    else:
        for path in stale:
            click.echo(f"{'stale' if check else 'wrote'} {plain(str(path))}")
        if not stale:
            click.echo(f"{plain(str(out))} is up to date")
    if check and stale:
        click.echo("Run the command without --check to bring them up to date.", err=True)
        ctx.exit(1)
    if not check and settings.alerting.page == Receiver():
        click.echo("alertmanager.yml sends pages to nobody until `alerting.page` is set.", err=True)


def _read(path: Path) -> str | None:
    """A checkout that turned the line ends to CRLF is not out of date."""
    try:
        return read_file(path, _MAX_FILE_BYTES).decode().replace("\r\n", "\n")
    except BadInput:
        return None


def _write(path: Path, text: str) -> None:
    """A server that reloads meanwhile reads the old file or the new one, never half."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(8)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        raise BadInput(f"--out: cannot write {path}: {error.strerror}") from None
