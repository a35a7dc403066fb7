"""Read /metrics pages, and the series that Prometheus shows for a query."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from specwatch.cli.inspect.inputs.pasted import PastedLine
from specwatch.cli.inspect.inputs.readings import (
    MAX_REPLICAS,
    ParsedInput,
    Reading,
    parsed_input,
)
from specwatch.engines.dialects import DIALECTS
from specwatch.engines.metrics import names_pattern, read_metrics
from specwatch.engines.sample import EngineSample
from specwatch.errors import BadInput

_MAX_SERIES, _MAX_LINE_CHARS = 200_000, 5000
_ENGINE = re.compile("|".join(dialect.prefix for dialect in DIALECTS.values()))
_NAME = re.compile(rf"(?<!\w)(?:{names_pattern(histograms=False)})(?=[ \t{{`]|$)")
_NAME_AS_LABEL = re.compile(r'\{(.*?)__name__="([\w:]+)",? ?')
# Between a series and its value stands a space, a table's bar or comma, or promtool's arrow.
_SERIES = re.compile(
    r"([\w:]+(?:\s*\{.*\})?)([\s`\"]*(?:\||=>|,)\s*|\s+|(?<=\}))([\d.e+]+|NaN)(?!\w)(.*)"
)
_FILE = re.compile(r"([\w./-]*[A-Za-z][\w./-]*):(?:\d+:)?")
_HEADING = re.compile(r"==> (.{1,253}) <==")
_REST_OF_A_NUMBER = re.compile(r"[\d.e+]+")
_WHOLE = re.compile(r"\s\d+\.\d+e\+\d\d\s*$|\s\d+\.0\s*$|\s\S+\s+\d+\s*$")
_GAUGE_WITH_DECIMALS = re.compile(r"[\w:]+(?:_length|_rate|_efficiency)\b.*\s\d+\.\d+\s*$")
_SEVERAL = "The text has several dumps, which were read as so many replicas and added up."


class DumpReader:
    """A series or a comment that comes again starts the page of another replica."""

    def __init__(self) -> None:
        self._pages: dict[str, list[dict[str, str]]] = defaultdict(lambda: [{}])
        self._heading = self._pod = self._held = ""
        self._count = 0
        self._notes: list[str] = []

    def add(self, line: PastedLine) -> None:
        text = line.text
        if self._held:
            if not text.strip():
                return
            if self._is_wrapped(text.strip()):
                self._held += text
                return
            self._keep()
        if text.startswith("==>") and (heading := _HEADING.match(text)):
            self._heading = heading[1]
        elif text.startswith("# HELP"):
            self._put(line.pod or self._heading, text[:100], "")
        elif len(text) < _MAX_LINE_CHARS and _ENGINE.search(text):
            text = text.replace('""', '"') if text.startswith('"') else text  # a row of CSV
            text = _NAME_AS_LABEL.sub(r"\2{\1", text.replace("\\_", "_"), count=1)
            if (name := _NAME.search(text)) and "#" not in text[: name.start()]:
                file = _FILE.fullmatch(text, 0, name.start())  # as grep names it
                self._pod = line.pod or (file[1] if file else self._heading)
                self._held = text[name.start() :]

    def parsed(self) -> ParsedInput:
        if self._held:
            self._keep(is_last=True)
        samples = [
            sample for pod, pages in self._pages.items() for sample in self._read(pod, pages)
        ]
        return parsed_input("metrics", readings_of(samples), self._notes)

    def _is_wrapped(self, text: str) -> bool:
        if _NAME.search(text) or len(self._held) > _MAX_LINE_CHARS:
            return False
        is_open = self._held.count("{") > self._held.count("}")
        if is_open or not _SERIES.match(self._held):
            self._held += " " * (not is_open)
            return is_open or bool(_REST_OF_A_NUMBER.fullmatch(text))
        return bool(_REST_OF_A_NUMBER.fullmatch(text)) and not _WHOLE.search(self._held)

    def _keep(self, is_last: bool = False) -> None:
        held, self._held = self._held, ""
        if not (series := _SERIES.match(held)):
            return
        earlier = list(filter(None, self._pages[self._pod][-1].values()))[-3:] if is_last else []
        # Python's exporters end every count in `.0` or an exponent, so a shortened one shows.
        is_short = not (_WHOLE.search(held) or _GAUGE_WITH_DECIMALS.match(held))
        if earlier and is_short and all(map(_WHOLE.search, earlier)):
            self._notes.append("The last line is cut off, and was left out.")
        elif not re.match(r",\d", series[4]):  # 1,870 is no 1
            self._put(self._pod, series[1], f"{series[1]} {series[3]}")

    def _put(self, pod: str, key: str, text: str) -> None:
        self._count += 1
        pages = self._pages[pod]
        if key in pages[-1]:
            pages.append({})
        if self._count > _MAX_SERIES or len(pages) > MAX_REPLICAS:
            raise BadInput(
                f"there are over {MAX_REPLICAS:,} dumps or {_MAX_SERIES:,} series; give fewer"
            )
        pages[-1][key] = text

    def _read(self, pod: str, pages: list[dict[str, str]]) -> Iterator[EngineSample]:
        """Of several pages of one server, the latest counts."""
        servers: list[list[EngineSample]] = []
        found = filter(None, (read_metrics("\n".join(page.values())) for page in pages))
        for samples in found:
            same = (known for known in servers if pod or _is_one_server(known[0], samples[0]))
            if known := next(same, None):
                known[:] = max(samples, known, key=_fullness)
            else:
                servers.append(samples)
        if len(servers) > 1:
            self._notes.append(_SEVERAL)
        for number, samples in enumerate(servers, 1):
            name = f"dump {number}" if len(servers) > 1 else pod
            for sample in samples:
                yield _without_partial_positions(replace(sample, target=sample.target or name))


def _is_one_server(one: EngineSample, other: EngineSample) -> bool:
    """Prometheus names it; or they started at once, and the counts can have grown so."""
    if one.target or other.target:
        return one.target == other.target
    early, late = sorted((one, other), key=lambda sample: sample.drafted or 0)
    accepted = (late.accepted or 0) - (early.accepted or 0)
    has_grown = 0 <= accepted <= (late.drafted or 0) - (early.drafted or 0)
    return bool(one.started_at) and one.started_at == other.started_at and has_grown


def _fullness(samples: list[EngineSample]) -> int:
    return sum(sample.drafted or sample.steps or 0 for sample in samples)


def readings_of(samples: Sequence[EngineSample]) -> list[Reading]:
    several_models = len({sample.model for sample in samples}) > 1
    readings = []
    for sample in samples:
        rank = None if sample.rank is None else f"dp{sample.rank}"
        model = sample.model if several_models else None
        name = "/".join(filter(None, (sample.target, model, rank)))
        readings.append(Reading(sample, sample.totals, name))
    return readings


def _without_partial_positions(sample: EngineSample) -> EngineSample:
    """A dump that lacks some positions would show too small a k."""
    if not sample.position_accepted or sample.accepted is None:
        return sample
    drafted_beyond = (sample.drafted or 0) > 1.01 * (sample.steps or 0) * (sample.k or 256)
    if sum(sample.position_accepted) >= 0.99 * sample.accepted and not drafted_beyond:
        return sample
    caveat = "Some positions are missing from the dump, so none is shown."
    return replace(sample, k=None, position_accepted=None, position_drafted=None, caveats=(caveat,))
