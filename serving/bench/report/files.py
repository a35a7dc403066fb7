"""Write results.json, report.md and report.html."""

import re
from pathlib import Path

import jinja2
import msgspec

from specwatch.serving.bench.report.document import ReportSection, Table, sections
from specwatch.serving.bench.results import Results

TITLE = "Does speculation pay?"
_COLOURS = ("#8b95a7", "#2f7de1", "#e8913a", "#2fa88a", "#b76fd0", "#d6565e", "#c9b22e", "#55b8d9")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$]")


def write_report(results: Results, folder: Path) -> None:
    content = sections(results)
    _replace(folder / "results.json", msgspec.json.format(msgspec.json.encode(results)).decode())
    _replace(folder / "report.md", _markdown(content))
    _replace(folder / "report.html", _html(content))


def _replace(path: Path, text: str) -> None:
    """An interruption leaves the old file or the new, never half of one."""
    unfinished = path.with_name(f".{path.name}.part")
    unfinished.write_text(text + "\n", encoding="utf-8")
    unfinished.replace(path)


def _html(content: list[ReportSection]) -> str:
    template: jinja2.Template = jinja2.Template(
        Path(__file__).with_name("report.html").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return template.render(title=TITLE, sections=content, colours=_COLOURS)


def _markdown(content: list[ReportSection]) -> str:
    blocks = [f"# {TITLE}"]
    for section in content:
        blocks += [f"## {section.title}", _escaped(section.text)]
        blocks.append("\n".join(f"- {_escaped(point)}" for point in section.points))
        blocks += [_markdown_table(table) for table in section.tables if table.rows]
    return "\n\n".join(filter(None, blocks))


def _markdown_table(table: Table) -> str:
    rule = ["---" if n < table.text_columns else "---:" for n in range(len(table.header))]
    rows = [table.header, rule, *([_escaped(cell) for cell in row] for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))
