"""Which of a log's processes are one replica, and what to call it."""

from collections import defaultdict
from itertools import pairwise

from specwatch.cli.inspect.inputs.log_lines import Writer
from specwatch.engines import vllm

_RESTART_S = 15
"""No engine starts faster, so processes whose lines come closer ran side by side."""
_LINES_A_NAME = 3
"""A prefix that is on fewer lines, on average, is a line number or an id, and names no replica."""
WriterRank = tuple[Writer, int | None]
"""A writer and a rank."""


class ReplicaNames:
    """A name for each series, with no more in it than tells it from the others."""

    def __init__(
        self, spans: dict[WriterRank, tuple[int, int]], lines: int, has_clock: bool, engine: str
    ) -> None:
        prefixes = {writer.prefix for writer, _ in spans}
        self._by_prefix = len(prefixes) > 1 and len(prefixes) * _LINES_A_NAME <= lines
        self._ranks: dict[Writer, set[int]] = defaultdict(set)
        for writer, rank in spans:
            self._ranks[self.writer(writer)].update(() if rank is None else [rank])
        self._has_ranks = len(set().union(*self._ranks.values())) > 1
        places: dict[WriterRank, dict[str, tuple[int, int]]] = defaultdict(dict)
        for (writer, rank), span in spans.items():
            if rank is not None or not self._ranks[self.writer(writer)]:
                places[self.writer(writer)._replace(process=""), rank][writer.process] = span
        self._shared = {
            place
            for place, processes in places.items()
            for (_, end), (start, _) in pairwise(sorted(processes.values()))
            if not has_clock or start - end < _RESTART_S
        }
        if self._has_ranks and engine == vllm.NAME:  # each of its API servers reports on every rank
            self._shared = {
                place
                for place in self._shared
                if len({process.rpartition("pid=")[0] for process in places[place]}) > 1
            }

    def writer(self, writer: Writer) -> Writer:
        return writer if self._by_prefix or not writer.prefix else writer._replace(prefix="")

    def of(self, writer: Writer, rank: int | None) -> str:
        if rank is None and len(ranks := self._ranks.get(writer, set())) == 1:
            (rank,) = ranks
        is_shared = (Writer(writer.pod, "", writer.prefix), rank) in self._shared
        named_rank = f"dp{rank}" if self._has_ranks and rank is not None else ""
        parts = (writer.pod, writer.prefix, writer.process if is_shared else "", named_rank)
        return "/".join(filter(None, parts))
