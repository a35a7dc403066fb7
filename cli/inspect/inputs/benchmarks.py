"""Read what the engines' own benchmarks print or save: a name and a figure on each line."""

import re

from specwatch.cli.inspect.inputs.pasted import PastedLine
from specwatch.cli.inspect.inputs.readings import (
    MAX_REPLICAS,
    ParsedInput,
    Reading,
    parsed_input,
)
from specwatch.engines.dialects import DIALECTS
from specwatch.engines.sample import EngineSample
from specwatch.errors import BadInput
from specwatch.record import MAX_K

_HEADING = "Serving Benchmark Result"
_MAX_LINE_CHARS = 300
_FIGURES = [
    (dialect.name, figure, names)
    for dialect in DIALECTS.values()
    for figure, names in dialect.result_names.items()
]
_LINE = re.compile(
    r"(?<![\w#])(?:{})[\s\"'*`]*[:|=][\s|*`]*(\d[\d,]{{0,18}}(?:\.\d+)?(?:e-\d+)?)[\s|,%*`]*$".format(
        "|".join(f"({names})" for _, _, names in _FIGURES)
    )
)


class BenchmarkReader:
    """A heading, or a figure that comes again, starts another run."""

    def __init__(self) -> None:
        self._runs: list[dict[tuple[str, int], float]] = []
        self._engine = ""

    def add(self, line: PastedLine) -> None:
        text = line.text
        if _HEADING in text:
            self._start_run()
        ends_in_a_figure = len(text) < _MAX_LINE_CHARS and text.rstrip(" \t|,%*`")[-1:].isdigit()
        if ends_in_a_figure and (match := _LINE.search(text)):
            self._take(match)

    def parsed(self) -> ParsedInput:
        runs = [run for run in self._runs if run] or self._runs[:1]
        samples = [_sample(self._engine, run) for run in runs]
        readings = [Reading(each, each.totals, f"run {n}") for n, each in enumerate(samples, 1)]
        return parsed_input("benchmark", readings)

    def _take(self, match: re.Match[str]) -> None:
        *names, value = match.groups()
        index, name = next((index, name) for index, name in enumerate(names) if name)
        self._engine, figure, _ = _FIGURES[index]
        position = int(name.rpartition(" ")[2][:9]) if figure.endswith("_at") else 0
        number = float(value.replace(",", ""))
        if figure == "percent_at":
            figure, number = "share_at", number / 100
        if not self._runs or (figure, position) in self._runs[-1]:
            self._start_run()
        if position < MAX_K and number < 2**53:
            self._runs[-1][figure, position] = number

    def _start_run(self) -> None:
        if len(self._runs) >= MAX_REPLICAS:
            raise BadInput(f"there are over {MAX_REPLICAS:,} results; give fewer at a time")
        self._runs.append({})


def _sample(engine: str, run: dict[tuple[str, int], float]) -> EngineSample:
    steps, drafted, verified, accepted = (
        round(run[name, 0]) if (name, 0) in run else None
        for name in ("steps", "drafted", "verified", "accepted")
    )
    shares = [
        run.get(("share_at", n), 0) for n in range(sum(name == "share_at" for name, _ in run))
    ]
    length = run.get(("length", 0), 0)
    if steps and accepted is not None:
        length = 1 + accepted / steps
    # A paste may lack the last positions. The offline example gives two decimals.
    is_whole = abs(1 + sum(shares) - length) <= 0.0051 * (len(shares) + 1)
    is_whole &= (drafted or 0) <= (steps or 0) * len(shares)
    fixed_k = drafted // steps if steps and drafted and not drafted % steps else None
    return EngineSample(
        engine=engine,
        speculation=True if length >= 1 or drafted else None,
        k=len(shares) if is_whole and shares else fixed_k if (fixed_k or 0) <= MAX_K else None,
        steps=steps,
        drafted=drafted,
        verified=verified,
        accepted=accepted,
        position_accepted=tuple(round(share * steps) for share in shares)
        if is_whole and steps
        else None,
        gauge_length=length if 1 <= length <= MAX_K else None,
    )
