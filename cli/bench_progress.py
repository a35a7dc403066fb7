"""A benchmark's progress on standard error: a bar in a terminal, and a line for each cell."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from specwatch.cli.output import plain
from specwatch.serving.bench.results import Cell


class BenchProgress:
    def __init__(self, bar: Progress, on_cell: Callable[[], None]) -> None:
        self._bar = bar
        self._on_cell = on_cell
        self._task = bar.add_task("", total=None)

    def begin(self, what: str, requests: int) -> Callable[[], None]:
        self._bar.update(self._task, description=plain(what), total=requests, completed=0)
        return lambda: self._bar.advance(self._task)

    def finished(self, cell: Cell) -> None:
        self._on_cell()
        speed = f"{cell.output_tokens_per_s or 0:,.0f} tokens/s" if cell.output_tokens else "done"
        line = f"{cell.arm} at {cell.load}: {speed}, {cell.failures} of {cell.requests} failed"
        self._bar.console.print(plain(line), markup=False, highlight=False, emoji=False)


@contextlib.contextmanager
def showing_progress(on_cell: Callable[[], None]) -> Iterator[BenchProgress]:
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,  # drawing takes time from the load
        disable=not console.is_terminal,
    ) as bar:
        yield BenchProgress(bar, on_cell)
