"""The report's contents, apart from any format."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from specwatch.finding import Estimate
from specwatch.serving.bench.conclusion import times
from specwatch.serving.bench.report import setup
from specwatch.serving.bench.report.plot import Plot, PlotLine
from specwatch.serving.bench.results import Acceptance, Cell, Results
from specwatch.serving.bench.statistics import P99_SAMPLES

_ACCEPTANCE_COLUMNS = ("length", "rate", "alpha", "by position")


@dataclass(frozen=True)
class Table:
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    text_columns: int = 2
    """The columns after these hold numbers."""


@dataclass(frozen=True)
class ReportSection:
    title: str
    text: str = ""
    points: list[str] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


def sections(results: Results) -> list[ReportSection]:
    found = [
        ReportSection("Conclusion", results.note or "", results.conclusion),
        ReportSection("What ran", points=list(map(setup.describe_arm, results.arms))),
        _speed(results),
        ReportSection("Warnings", points=results.warnings),
        _latency(results),
        _workloads(results),
        _acceptance(results),
        _quality(results),
        _cost(results),
        _traffic(results),
        _method(results),
    ]
    return [s for s in found if s.points or any(table.rows for table in s.tables)]


def speed_table(cells: list[Cell]) -> Table:
    return Table(
        ("load", "arm", "tokens/s", "speed-up", "p99 duration", "requests", "failed", "GPU busy"),
        [
            (
                cell.load,
                cell.arm,
                _number(cell.output_tokens_per_s, ",.0f"),
                times(cell.speedup) if cell.speedup else "-",
                _change(cell.e2e_p99_ratio),
                str(cell.requests),
                str(cell.failures),
                _number(cell.gpu_utilisation_ratio, ".0%"),
            )
            for cell in cells
        ],
    )


def _speed(results: Results) -> ReportSection:
    plots = [
        _plot(results, "Speed-up over the baseline", lambda cell: cell.speedup, reference=1),
        _plot(results, "Output tokens a second", lambda cell: cell.output_tokens_per_s),
    ]
    text = "Speed-up and the change of p99 are against the first arm, with 95% intervals."
    if any(cell.gpu_utilisation_ratio is not None for cell in results.cells):
        text += " GPU busy is of the busiest GPU of the machine that sent the requests."
    return ReportSection("Speed", text, plots=plots, tables=[speed_table(results.cells)])


def _latency(results: Results) -> ReportSection:
    rows = [
        (
            c.load,
            c.arm,
            *map(_ms, (c.ttft_p50_s, c.ttft_p99_s, c.tpot_p50_s, c.tpot_p99_s)),
            *map(_ms, (c.e2e_p50_s, c.e2e_p99_s)),
        )
        for c in results.cells
    ]
    names = (f"{what} p{p}" for what in ("first token", "per token", "duration") for p in (50, 99))
    plots = [
        _plot(results, "Median request duration, seconds", lambda cell: cell.e2e_p50_s),
        _plot(results, "p99 request duration, seconds", lambda cell: cell.e2e_p99_s),
    ]
    table = Table(("load", "arm", *names), rows)
    return ReportSection("Latency", "The table is in milliseconds.", plots=plots, tables=[table])


def _workloads(results: Results) -> ReportSection:
    rows: list[tuple[str, ...]] = [
        (
            workload,
            cell.load,
            cell.arm,
            times(part.speedup) if part.speedup else "-",
            *map(_ms, (part.e2e_p50_s, part.e2e_p99_s)),
            str(part.requests),
        )
        for cell in results.cells
        for workload, part in cell.by_workload.items()
    ]
    header = ("workload", "load", "arm", "speed-up", "duration p50", "duration p99", "requests")
    text = (
        "The workloads ran mixed, so this speed-up is of time per token. Durations are in "
        f"milliseconds; a p99 of under {P99_SAMPLES} requests is little more than the maximum."
    )
    table = Table(header, sorted(rows, key=lambda row: row[0]), text_columns=3)
    return ReportSection("By workload", text, tables=[table])


def _acceptance(results: Results) -> ReportSection:
    by_load = [
        (cell.load, cell.arm, *_measures(cell.acceptance), _number(cell.looping_ratio, ".0%"))
        for cell in results.cells
        if cell.acceptance
    ]
    by_workload = [
        (workload, arm.name, *_measures(found))
        for arm in results.arms
        for workload, found in arm.acceptance_by_workload.items()
    ]
    tables = [
        Table(("load", "arm", *_ACCEPTANCE_COLUMNS, "looping outputs"), by_load),
        Table(("workload", "arm", *_ACCEPTANCE_COLUMNS), sorted(by_workload, key=lambda r: r[0])),
    ]
    text = "Length is tokens a verify step. Rate falls as k grows; alpha does not."
    return ReportSection("Acceptance", text, tables=tables)


def _quality(results: Results) -> ReportSection:
    rows: list[tuple[str, ...]] = [
        (
            arm.name + (", with itself" if arm is results.arms[0] else ""),
            str(found.prompts),
            f"{found.identical_ratio:.0%}",
            f"{found.common_prefix_ratio:.0%}",
        )
        for arm in results.arms
        if (found := arm.agreement)
    ]
    text = (
        "Greedy outputs against the baseline's. Rounding differs with the batch, so even the "
        "baseline may disagree with itself. An arm far below that row serves another model."
    )
    table = Table(("arm", "prompts", "identical", "same until"), rows, text_columns=1)
    return ReportSection("Matched quality", text, tables=[table])


def _cost(results: Results) -> ReportSection:
    ours: list[tuple[str, ...]] = [
        (cell.load, cell.arm, f"${cell.dollars_per_million_tokens:,.3f}")
        for cell in results.cells
        if cell.dollars_per_million_tokens is not None
    ]
    hosted: list[tuple[str, ...]] = [
        (h.name, h.date, h.source, f"${h.dollars_per_million_tokens:,.3f}") for h in results.hosted
    ]
    text = (
        f"For a million output tokens with their prompts, at ${results.gpu_hour_dollars or 0:g} an "
        "hour for a server that is never idle. Hosted models are other models with other "
        "tokenizers: they give a scale, not a like for like."
    )
    tables = [
        Table(("load", "arm", "cost"), ours),
        Table(("hosted API", "price as of", "source", "cost"), hosted, text_columns=3),
    ]
    missing = setup.why_no_cost(results)
    return ReportSection("Cost", text if ours else "", [missing] if missing else [], tables=tables)


def _traffic(results: Results) -> ReportSection:
    rows: list[tuple[str, ...]] = [
        (
            one.name,
            one.values or "-",
            f"replaced by {one.replaced_by}" if one.replaced_by else "sent",
            f"{one.rows:,}",
        )
        for one in (results.traffic.fields if results.traffic else ())
    ]
    table = Table(("field of a row", "values", "what became of it", "rows"), rows, text_columns=3)
    return ReportSection(
        "What was sent", points=list(setup.describe_traffic(results)), tables=[table]
    )


def _method(results: Results) -> ReportSection:
    started = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(results.started_at))
    rounds = max((cell.rounds for cell in results.cells), default=0)
    text = (
        f"Specwatch {results.specwatch_version}, {started}. {results.prompts:,} prompts in the "
        f"order of seed {results.seed}. "
        "After a warm-up every arm got the same requests, in up to "
        f"{rounds} round{'s' * (rounds != 1)} a cell."
    )
    rows: list[tuple[str, ...]] = [
        (
            arm.name,
            arm.source,
            arm.model,
            f"{arm.engine or 'unknown'} {arm.engine_version or ''}".strip(),
            arm.acceptance_from or "-",
        )
        for arm in results.arms
    ]
    table = Table(("arm", "server", "model", "engine", "acceptance from"), rows, text_columns=5)
    return ReportSection("Method", text, tables=[table])


def _plot(
    results: Results,
    title: str,
    read: Callable[[Cell], Estimate | float | None],
    reference: float | None = None,
) -> Plot:
    loads = list(dict.fromkeys(cell.load for cell in results.cells))
    series = {arm.name: PlotLine(arm.name, {}) for arm in results.arms}
    for cell in results.cells:
        if (value := read(cell)) is not None:
            span = value if isinstance(value, Estimate) else Estimate(value, value, value)
            series[cell.arm].points[loads.index(cell.load)] = span
    return Plot(title, loads, list(series.values()), reference)


def _measures(found: Acceptance) -> tuple[str, ...]:
    return (
        _number(found.acceptance_length, ".2f"),
        _number(found.acceptance_rate, ".3f"),
        _number(found.alpha, ".3f"),
        " / ".join(f"{rate:.2f}" for rate in found.per_position) or "-",
    )


def _change(ratio: Estimate | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio.value - 1:+.0%} ({ratio.low - 1:+.0%} to {ratio.high - 1:+.0%})"


def _ms(seconds: float | None) -> str:
    return "-" if seconds is None else format(seconds * 1000, ",.2f" if seconds < 0.1 else ",.0f")


def _number(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)
