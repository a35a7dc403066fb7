"""`specwatch baseline`: what healthy acceptance looks like for each deployment."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from msgspec.structs import asdict

from specwatch.cli import options
from specwatch.cli.audit import common
from specwatch.cli.output import plain, utc
from specwatch.errors import BadInput
from specwatch.files import read_file
from specwatch.ingest import MAX_BODY_BYTES

if TYPE_CHECKING:
    from specwatch.drift.rollout.adoption import LeftOut
    from specwatch.monitor.audit.messages import BaselineAnswer

_COLUMNS = (
    *("deployment", "state", "requests", "needs", "created_at", "target", "draft", "method"),
    *("engine_version", "k", "feature_kind", "alpha"),
)


@click.group("baseline", epilog="Example: specwatch baseline show")
def command() -> None:
    """Show, adopt, undo, reset, export or import a baseline.

    Each works on the store (--db) or through a monitor (--monitor), also while a monitor runs on
    that store. A baseline that is replaced is kept, and the change is in `specwatch audit log`.
    """


@command.command(epilog="Example: specwatch baseline show --deployment chat")
@options.deployment
@common.formats
@common.source
def show(**flags: Any) -> None:
    """Show each deployment's baseline; for just one, also its segments and earlier baselines."""
    from specwatch.monitor.audit.operations import BASELINES

    answer = common.ask(BASELINES, **flags)
    is_ready = all(baseline.state != "learning" for baseline in answer.baselines)
    rows = [asdict(baseline) for baseline in answer.baselines]
    common.print_rows(rows, _COLUMNS, flags["as_csv"], ("needs",) if is_ready else ())
    if len(rows) == 1 and not flags["as_csv"]:
        common.print_structs("", answer.baselines[0].segments)
        earlier = "\nEarlier baselines, for `specwatch baseline export --id`:"
        common.print_structs(earlier, answer.baselines[0].earlier)
    common.note(None if rows else "No deployment has reported yet.")


@command.command(epilog="Example: specwatch baseline adopt v2,head-v2 --reason 'release 2'")
@click.argument("version")
@common.scope
@common.signature
@options.as_json
@common.source
def adopt(**flags: Any) -> None:
    """Make VERSION's baseline from its stored records, and score against it at once.

    VERSION is a target, a draft, TARGET,DRAFT or a number from `specwatch audit versions`. Its
    findings end as accepted by you. Replicas on an earlier version keep their own baseline.
    --since and --until choose which of its records count.
    """
    from specwatch.monitor.audit.operations import ADOPT_BASELINE

    new = common.ask(ADOPT_BASELINE, **flags)
    lines = [f"{new.deployment} now has {_in_words(new)}.", *map(_left_out, new.left_out)]
    if new.probe_prompts:
        lines.append(f"The probes have a reference for {new.probe_prompts} prompts.")
    else:
        lines.append("No probes of this version are stored, so its next round is their reference.")
    if new.accepted:
        lines.append(f"Findings that ended as accepted: {', '.join(new.accepted)}.")
    if new.replaced is not None:
        undoing = shlex.join(("specwatch", "baseline", "undo", "--deployment", new.deployment))
        lines.append(f"To go back, run `{undoing}`.")
    click.echo("\n".join(map(plain, lines)))


def _in_words(baseline: "BaselineAnswer") -> str:
    if baseline.state == "learning":
        return "its earlier reference for probes, and learns a baseline from the requests to come"
    named = {"target": baseline.target, "draft": baseline.draft}
    names = " and ".join(f"{field} {name}" for field, name in named.items() if name)
    return f"a baseline of {baseline.requests:,} requests" + (f" to {names}" if names else "")


def _left_out(part: "LeftOut") -> str:
    more = f" and {len(part.replicas) - 3} more" if part.replicas[3:] else ""
    where = f" of {', '.join(part.replicas[:3])}{more}" if part.replicas else ""
    times = (("from", part.since), ("until", part.until))
    when = "".join(f" {word} {utc(ts)}" for word, ts in times if ts is not None)
    why = f"the page {part.finding} was about them" if part.finding else "they did clearly worse"
    return f"It leaves out {part.records:,} records{where}{when}, since {why}."


@command.command(epilog="Example: specwatch baseline undo --reason 'rolled back'")
@options.deployment
@common.signature
@options.as_json
@common.source
def undo(**flags: Any) -> None:
    """Put back the baseline that the last adopt, reset or import replaced.

    The references of probes and counters go back with it. Each undo goes one step further back.
    """
    from specwatch.monitor.audit.operations import UNDO_BASELINE

    old = common.ask(UNDO_BASELINE, **flags)
    click.echo(plain(f"{old.deployment} is back on {_in_words(old)}."))


@command.command(epilog="Example: specwatch baseline reset --reason 'speculation is off for good'")
@options.deployment
@common.signature
@options.as_json
@common.source
def reset(**flags: Any) -> None:
    """Accept what is served now as healthy, and learn a new baseline from it.

    Open findings end as accepted by you. Until the new baseline is learned, only gross faults are
    noticed; `specwatch baseline adopt` has no such spell.
    """
    from specwatch.monitor.audit.operations import RESET_BASELINE

    new = common.ask(RESET_BASELINE, **flags)
    done = f"{new.deployment} learns a new baseline from its next {new.needs:,} requests."
    click.echo(plain(done))


@command.command(epilog="Example: specwatch baseline export --deployment chat > chat.json")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), default="-")
@options.deployment
@click.option("--id", type=int, help="An earlier baseline, as `show` lists them.")
@options.as_json
@common.source
def export(file: Path, **flags: Any) -> None:
    """Write a baseline as JSON, to FILE or to standard output. It holds no text of any request."""
    from specwatch.monitor.audit.operations import EXPORT_BASELINE

    del flags["as_json"]  # it is JSON anyway
    document = msgspec.json.encode(common.ask(EXPORT_BASELINE, **flags))
    if file == Path("-"):
        click.echo(document)
        return
    try:
        file.write_bytes(document + b"\n")
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from None


@command.command(
    "import", epilog="Example: specwatch baseline import chat.json --deployment chat-eu"
)
@click.argument("file", default="-")
@click.option("--deployment", metavar="NAME", help="[default: the one that it was exported from]")
@common.signature
@options.as_json
@common.source
def import_(file: str, **flags: Any) -> None:
    """Pin an exported baseline, from FILE or from standard input. The deployment may be new."""
    from specwatch.monitor.audit.operations import IMPORT_BASELINE

    new = common.ask(IMPORT_BASELINE, baseline=_read_export(file), **flags)
    done = f"{new.deployment} now has the imported baseline of {new.requests:,} requests."
    click.echo(plain(done))


def _read_export(file: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(read_file(file, MAX_BODY_BYTES), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise BadInput(f"this is not what `specwatch baseline export` writes: {error}") from None
