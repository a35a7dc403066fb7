"""Read a log as one series over time for each replica and rank, whatever the order of its lines."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter

import msgspec
from msgspec.structs import replace

from specwatch.cli.disk_sort import DiskSort
from specwatch.cli.inspect.inputs.log_lines import TimedLine, Unwrapper, Writer
from specwatch.cli.inspect.inputs.log_names import ReplicaNames, WriterRank
from specwatch.cli.inspect.inputs.log_pairs import paired
from specwatch.cli.inspect.inputs.pasted import PastedLine
from specwatch.cli.inspect.inputs.readings import MAX_REPLICAS, ParsedInput, Reading
from specwatch.engines import vllm
from specwatch.engines.dialect import LogLine
from specwatch.engines.sample import EngineSample
from specwatch.engines.windows import Windows
from specwatch.errors import BadInput

_DAY_S = 86400
_YEAR_S, _JULY_S = 366 * _DAY_S, 182 * _DAY_S
_STEP_S = 10
"""Stands in for the time between two reports of a log without times."""
_OUT_OF_ORDER = 0.2
"""The share of lines that are earlier than the one before. Restarts do not explain more."""
_MAX_WRITERS, _MAX_LINES_AT_ONCE = 8 * MAX_REPLICAS, 20_000
_CUT_OFF = "Some lines are cut off. Only their whole figures were read."
_decode = msgspec.msgpack.Decoder(tuple[Writer, LogLine]).decode


class _Process(msgspec.Struct):
    """Where its last line stood."""

    turn: int = 0
    time_s: int | None = None
    is_followed: bool = True


class LogReader:
    def __init__(self) -> None:
        self._unwrapper = Unwrapper()
        self._lines = DiskSort()
        self._processes: dict[tuple[str, str], _Process] = defaultdict(_Process)
        self._spans: dict[WriterRank, tuple[int, int]] = {}
        self._votes_for_k: Counter[int] = Counter()
        self._seen: Counter[str] = Counter()
        self._version: str | None = None
        self._engine = ""

    def add(self, line: PastedLine) -> None:
        if said := self._unwrapper.add(line):
            self._keep(said)

    def parsed(self) -> ParsedInput:
        if said := self._unwrapper.end():
            self._keep(said)
        (k, votes), (_, runner_up) = (*self._votes_for_k.most_common(2), (None, 0), (None, 0))[:2]
        k = k if votes > runner_up else None
        return ParsedInput(
            "log",
            self._readings(k) if self._seen["lines"] else (),
            self._seen["windows"] or self._seen["totals"],
            k,
            self._version,
            notes=[_CUT_OFF] if self._seen["cut"] else [],
            has_unread=self._unwrapper.has_unread,
            has_clock=bool(self._seen["clocks"]),
            time_at=self._time_at,
        )

    def _keep(self, said: TimedLine) -> None:
        logged, writer, seen = said.logged, said.writer, self._seen
        sample = logged.sample
        if len(self._spans) > _MAX_WRITERS // 2 and (writer, sample.rank) not in self._spans:
            writer = writer._replace(prefix="")
        if len(self._processes) + len(self._spans) > 2 * _MAX_WRITERS:
            raise BadInput(f"the log is of over {_MAX_WRITERS:,} processes; give fewer at a time")
        process = self._processes[writer.pod, writer.process]
        time_s = said.uptime_s if said.clock_s is None else said.clock_s
        before = process.time_s
        if time_s is not None and before is not None and time_s != before:
            seen["later" if time_s > before else "earlier"] += 1
        # A second may end between a line and the one that adds to it.
        if logged.follows != process.is_followed and before is not None:
            time_s = before if time_s == before + (1 if logged.follows else -1) else time_s
        process.turn += not logged.follows or (process.is_followed and sample.engine == vllm.NAME)
        process.time_s, process.is_followed = before if time_s is None else time_s, logged.follows
        at = process.time_s or 0
        self._lines.add(msgspec.msgpack.encode((writer, logged)), at, process.turn * _STEP_S)
        if sample.running is not None or sample.drafted is not None or sample.gauge_length:
            first, last = self._spans.get((writer, sample.rank), (at, at))
            self._spans[writer, sample.rank] = min(first, at), max(last, at)
        if sample.drafted or sample.gauge_length:
            seen["totals" if logged.cumulative else "windows"] += 1
        seen["lines"] += 1
        seen["cut"] += logged.cut_off and bool(sample.speculation or sample.running)
        if said.clock_s is not None:
            seen["January" if at < 31 * _DAY_S else "December" if at > 335 * _DAY_S else ""] += 1
            seen["clocks"] += 1
        for k in [sample.k] if sample.k else logged.possible_k or [len(logged.rates)]:
            self._votes_for_k[k] += bool(k)
        self._version, self._engine = logged.version or self._version, sample.engine

    def _order(self) -> str:
        """On disk, `a` is a line's time, and `b` its turn among those of its process."""
        seen = self._seen
        if seen["December"] and seen["January"]:
            return f"a + {_YEAR_S} * (a < {_JULY_S})"
        is_shuffled = seen["earlier"] > _OUT_OF_ORDER * (seen["earlier"] + seen["later"])
        # A time since the start begins anew at a restart, so there the lines' own order is better.
        has_restarted = seen["earlier"] and not is_shuffled
        return (
            "a"
            if seen["clocks"] or (seen["later"] + seen["earlier"] and not has_restarted)
            else "b"
        )

    def _time_at(self, at_s: float) -> str:
        if self._seen["clocks"]:
            return f"{datetime(2000, 1, 1) + timedelta(seconds=at_s % _YEAR_S):%m-%d %H:%M:%S}"
        if self._order() == "a":
            return f"{at_s // 60:.0f}.{at_s % 60:02.0f}"
        return f"#{at_s / _STEP_S:.0f}"

    def _readings(self, k: int | None) -> Iterator[Reading]:
        seen = self._seen
        rows = self._lines.sorted_by(
            self._order(), "-rowid" if seen["earlier"] > seen["later"] else "rowid"
        )
        names = ReplicaNames(self._spans, seen["lines"], bool(seen["clocks"]), self._engine)
        running_totals: dict[tuple[Writer, str | None], Windows] = {}
        for at_s, moment in groupby(rows, itemgetter(0)):
            for writer, lines in _by_writer(moment, names):
                lines = [_as_window(line, writer, running_totals) for line in lines]
                for line in paired(lines, counts_alone=not seen["windows"]):
                    sample = _completed(line, k)
                    yield Reading(sample, sample.totals, names.of(writer, sample.rank), at_s)


def _by_writer(
    moment: Iterator[tuple[float, bytes]], names: ReplicaNames
) -> Iterator[tuple[Writer, list[LogLine]]]:
    lines: dict[Writer, list[LogLine]] = defaultdict(list)
    for count, (_, item) in enumerate(moment, 1):
        writer, line = _decode(item)
        lines[names.writer(writer)].append(line)
        if not count % _MAX_LINES_AT_ONCE:
            yield from lines.items()
            lines.clear()
    yield from sorted(lines.items(), key=itemgetter(0))


def _as_window(
    line: LogLine, writer: Writer, totals: dict[tuple[Writer, str | None], Windows]
) -> LogLine:
    if not line.cumulative:
        return line
    nothing = EngineSample(engine=line.sample.engine)
    if (drafter := (writer, line.sample.method)) not in totals:
        totals[drafter] = Windows()
        totals[drafter].advance(nothing)
    return replace(line, sample=totals[drafter].advance(line.sample) or nothing)


def _completed(line: LogLine, k: int | None) -> EngineSample:
    """With the log's k, and what follows from it."""
    sample = line.sample
    if not (sample.drafted or sample.gauge_length):
        return sample
    k, steps = sample.k or len(line.rates) or k, sample.steps
    if sample.accepted and sum(line.rates) and not sample.position_accepted:
        steps = round(sample.accepted / sum(line.rates))  # they have more digits than a length
    # Only llama.cpp counts requests in its log. Its drafts vary in length.
    if sample.drafted and steps is None and k and not (sample.requests and sample.accepted):
        steps = round(sample.drafted / k)
    positions = tuple(round(rate * steps) for rate in line.rates) if steps else ()
    return replace(
        sample, k=k, steps=steps, position_accepted=positions or sample.position_accepted
    )
