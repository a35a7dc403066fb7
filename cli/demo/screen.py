"""What the demo shows: a moving picture on a terminal, and the same story in lines in a pipe."""

import contextlib
import io
import sys
from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner
from rich.text import Text

from specwatch.cli.demo import chart
from specwatch.cli.demo.threshold import ServedRequest

_WIDTH = 80
_INDENT = 3
_LABEL_WIDTH, _BADGE_WIDTH = 17, 9


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # for `main` to handle, as with any command


class Screen:
    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        self._console = _Console(markup=False, highlight=False, emoji=False)
        self._console.width = min(self._console.width, _WIDTH)
        self._can_draw = not self._console.options.ascii_only
        self._is_live = self._console.is_interactive and self._can_draw
        self._spinner = Spinner("dots", style="cyan")
        self._served: Sequence[ServedRequest] = ()
        self._phases: list[chart.ChartPart] = []
        self._doing = ("starting the collector and the monitor", 0, 0)
        self._acts = self._total = 0
        self.line: float | None = None
        self._live = Live(console=self._console, get_renderable=self._frame, transient=True)

    def title(self, title: str, words: str) -> None:
        self._console.print(Text.assemble((title, "bold"), "\n", (words, "dim")))

    def act(self, title: str, words: str) -> None:
        self._acts += 1
        self._console.print()
        self._console.print(Text.assemble((f"{self._acts}  ", "bold cyan"), (title, "bold")))
        self._indented(Text(words, "dim"))

    def fact(self, label: str, words: str, badge: str = "", colour: str = "") -> None:
        text = Text(self._spelled(words))
        if badge:
            text = Text.assemble((badge.ljust(_BADGE_WIDTH), f"bold {colour}"), text)
        self._row(label, text)

    def quote(self, words: str) -> None:
        self._row("", Text(self._spelled(words), "italic"))

    def heading(self, words: str) -> None:
        self._console.print(Text(f"\n{words}", "bold"))

    def to_copy(self, words: str, style: str = "") -> None:
        """Never wrapped, so that it can be copied or clicked."""
        self._console.print(Text.assemble(" " * _INDENT, (words, style)), soft_wrap=True)

    def begin(self, name: str, colour: str) -> int:
        """Start a stretch of the chart. Returns the number of requests before it."""
        self._phases.append(chart.ChartPart(len(self._served), name, colour))
        return len(self._served)

    def doing(self, words: str, requests: int | None = None) -> None:
        self._doing = (words, len(self._served), requests or 0)
        if requests and not self._is_live:
            self._indented(Text(f"... {words}: {requests:,} requests", "dim"))

    @contextlib.contextmanager
    def moving(self) -> Iterator[None]:
        """Keep the chart and the progress at the foot of a terminal, until `settle`."""
        if self._is_live:
            self._live.start(refresh=True)
        try:
            yield
        finally:
            self._live.stop()

    def follow(self, served: Sequence[ServedRequest], total: int) -> None:
        self._served, self._total = served, total

    def settle(self) -> None:
        self._live.stop()
        if self._can_draw:
            self._console.print(self._chart(), no_wrap=True, overflow="crop")

    def _frame(self) -> RenderableType:
        return Group(*([self._chart()] if self._phases else []), Text(), self._status())

    def _chart(self) -> Text:
        width = self._console.width
        total = max(self._total, len(self._served))
        return Text("\n") + chart.draw(self._served, total, self._phases, self.line, width)

    def _status(self) -> RenderableType:
        words, start, requests = self._doing
        count = f"  {len(self._served) - start:,} of {requests:,} requests" if requests else ""
        self._spinner.update(text=Text.assemble(words, (count, "dim")))
        return Padding.indent(self._spinner, _INDENT)

    def _spelled(self, words: str) -> str:
        return words if self._can_draw else words.replace("→", "->")

    def _row(self, label: str, text: Text) -> None:
        lines = text.wrap(self._console, max(20, self._console.width - _INDENT - _LABEL_WIDTH))
        for number, line in enumerate(lines):
            line.rstrip()
            self._indented(Text(("" if number else label).ljust(_LABEL_WIDTH)) + line)

    def _indented(self, text: Text) -> None:
        self._console.print(Text(" " * _INDENT) + text)
