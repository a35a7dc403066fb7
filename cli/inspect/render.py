"""A report as text for a terminal."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence

import click

from specwatch.cli.inspect.figures import NamedFigures
from specwatch.cli.inspect.report import Inspection
from specwatch.cli.output import plain
from specwatch.engines.dialects import DIALECTS

_BAR_CELLS = 30
_MAX_REPLICA_ROWS = 24
_INPUTS = {"metrics": "counters", "log": "log", "benchmark": "benchmark", "response": "response"}


def render(report: Inspection) -> str:
    lowest_first = sorted(report.replicas, key=lambda part: part.acceptance_rate or 0)
    several = len(lowest_first) > _MAX_REPLICA_ROWS
    sections = (
        ("", [_title(report)]),
        ("", _figures(report)),
        (
            "By draft position",
            _positions(report.per_position or [], k_is_fixed=report.alpha is not None),
        ),
        (
            f"The lowest {_MAX_REPLICA_ROWS} of {len(lowest_first)}" if several else "By replica",
            _parts(lowest_first[:_MAX_REPLICA_ROWS], report.k),
        ),
        ("Over time", _parts(report.timeline, report.k)),
        ("What looks wrong", _problems(report)),
        ("What traffic may explain", _bullets(report.doubts, click.style("?", fg="yellow"))),
        ("Keep in mind", _bullets(report.notes[len(report.doubts) :], "-")),
        ("To learn more", _bullets(report.next_steps, "-")),
    )
    blocks = []
    for heading, body in sections:
        if lines := list(body):
            blocks.append(
                "\n".join([click.style(heading, bold=True), *lines] if heading else lines)
            )
    return "\n\n".join(blocks)


def _title(report: Inspection) -> str:
    engine = DIALECTS[report.engine].title if report.engine else "An engine's"
    what = " ".join(filter(None, (engine, report.engine_version, _INPUTS[report.input])))
    draft = " ".join(filter(None, (report.method, report.draft)))
    facts = (report.model, draft, report.k and f"k={report.k}")
    known = ", ".join(str(fact) for fact in facts if fact)
    return click.style(plain(what), bold=True) + (f": {plain(known)}" if known else "")


def _figures(report: Inspection) -> Iterator[str]:
    if report.acceptance_length is not None:
        most = f", of {report.k + 1} at most" if report.k else ""
        steps = f" ({report.steps:,} steps)" if report.steps else ""
        meaning = f"tokens a verify step{most}{steps}"
        yield _figure("Acceptance length", f"{report.acceptance_length:.2f}", meaning)
    if report.acceptance_rate is not None:
        counts = f"{report.accepted:,} of {report.drafted:,}" if report.drafted else "of the"
        meaning = f"{counts} draft tokens; it falls as k grows"
        yield _figure("Acceptance rate", f"{report.acceptance_rate:.1%}", meaning)
    if report.alpha is not None:
        meaning = "the chance of the next draft token; compare this across k"
        yield _figure("Alpha", f"{report.alpha:.3f}", meaning)
    if report.acceptance_length is None and report.acceptance_rate is None:
        if report.speculation:
            nothing = (
                "nothing has been drafted yet" if report.drafted == 0 else "this has no counts"
            )
            yield f"  Speculation is on, but {nothing}."
        elif report.speculation is None:
            yield "  This does not show whether the engine speculates."
        else:
            yield "  Nothing was drafted: speculation is off."


def _figure(name: str, value: str, meaning: str) -> str:
    return f"  {name:<18}{click.style(f'{value:>6}', bold=True)}  {click.style(meaning, dim=True)}"


def _positions(rates: Sequence[float], k_is_fixed: bool) -> Iterator[str]:
    for position, rate in enumerate(rates):
        before = rates[position - 1] if position and k_is_fixed else None
        given = f"  {min(1, rate / before):.0%} of those that got this far" if before else ""
        yield f"  {position:>2}  {_bar(rate)} {rate:>6.1%}{click.style(given, dim=True)}"


def _parts(parts: Sequence[NamedFigures], k: int | None) -> Iterator[str]:
    if not parts:
        return
    longest = max(k + 1 if k else 0, *(part.acceptance_length or 0 for part in parts))
    columns = {
        "length": [_cell(part.acceptance_length, ".2f") for part in parts],
        "rate": [_cell(part.acceptance_rate, ".1%") for part in parts],
        "steps": [_cell(part.steps, ",") for part in parts],
        "running": [_cell(part.running, ",") for part in parts],
    }
    rows = [
        [text.rjust(max(map(len, (title, *cells))) + 2) for text in (title, *cells)]
        for title, cells in columns.items()
        if set(cells) != {"-"}
    ]
    header, *figures = ("".join(row) for row in zip(*rows, strict=True))
    names = [plain(part.name) for part in parts]
    width = max(map(len, names))
    yield click.style(" " * (width + _BAR_CELLS + 4) + header, dim=True)
    for name, part, row in zip(names, parts, figures, strict=True):
        length = part.acceptance_length
        share = length / longest if length else part.acceptance_rate or 0
        yield f"  {name:<{width}}  {_bar(share)}{row}"


def _cell(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def _bar(share: float) -> str:
    filled = round(share * _BAR_CELLS)
    return click.style("█" * filled, fg="cyan") + click.style("·" * (_BAR_CELLS - filled), dim=True)


def _problems(report: Inspection) -> Iterator[str]:
    yield from _bullets(report.problems, click.style("!", fg="red", bold=True))
    if not report.problems and (report.acceptance_rate or report.acceptance_length):
        if report.too_little:
            yield "  There is too little here to tell."
        elif report.doubts:
            yield "  Nothing for certain."
        else:
            yield "  Nothing, as far as this can show."


def _bullets(items: Sequence[str], mark: str) -> Iterator[str]:
    """An item's second line is a command, which must stay whole to be copied."""
    width = max(40, min(100, shutil.get_terminal_size((100, 24)).columns)) - 4
    for item in items:
        sentence, has_command, command = item.partition("\nspecwatch ")
        lines = textwrap.wrap(plain(sentence), width, break_on_hyphens=False)
        yield from (f"  {' ' if number else mark} {line}" for number, line in enumerate(lines))
        if has_command:
            yield click.style(f"      specwatch {plain(command)}", fg="green")
