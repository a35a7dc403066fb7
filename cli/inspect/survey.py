"""One pass over the readings of an input, which keeps all that a report needs of them."""

from collections import Counter, defaultdict

from specwatch.cli.inspect.detectors import Detectors
from specwatch.cli.inspect.figures import ENOUGH_MEANS, FigureSum, LogTimeline
from specwatch.cli.inspect.inputs.readings import ParsedInput, Reading
from specwatch.cli.inspect.shapes import ReplicaSeries

_MAX_NAMES = 100


class Survey:
    def __init__(self, parsed: ParsedInput, default_k: int | None) -> None:
        self.kind, self.k, self.time_at = parsed.kind, parsed.k or default_k, parsed.time_at
        self.tally, self._timeline = FigureSum(), LogTimeline(parsed.measured)
        self.series: dict[str, ReplicaSeries] = defaultdict(lambda: ReplicaSeries(self.k))
        """By replica."""
        self.names: dict[str, Counter[str]] = defaultdict(Counter)
        self.caveats: dict[str, None] = {}
        self.speculates = self.depth_unknown = self.is_prefill = False
        self.waiting = self.failed = self._plain = 0
        detectors, dumps = Detectors(self.k, parsed.has_clock), []
        for reading in parsed.readings:
            self._add(reading)
            if self.kind == "log":
                detectors.add_window(reading, self.commonest("method"))
            elif self.kind == "metrics" and reading.has_acceptance:
                dumps.append(reading)
        detectors.add_dumps(dumps)
        shapes = [each for name, series in self.series.items() for each in series.stretches(name)]
        self.stretches = [*detectors.stretches(), *shapes] if self.speculates else []
        self.timeline = self._timeline.parts(self.k, self.time_at)
        self.whole = self.tally.figures(self.k)
        self.replicas = [
            series.tally.part(name or "unnamed", self.k)
            for name, series in sorted(self.series.items())
            if series.tally.measured
        ]
        self.looks_plain = self._plain >= (2 if self.kind == "log" else 1)

    @property
    def is_too_little(self) -> bool:
        has_only_means = self.kind == "response" and self.whole.tokens_tried is None
        return self.tally.measured < ENOUGH_MEANS if has_only_means else not self.whole.is_enough

    def commonest(self, field: str) -> str | None:
        return max(self.names[field], key=self.names[field].__getitem__, default=None)

    def _add(self, reading: Reading) -> None:
        sample = reading.sample
        self.tally.add(reading)
        self.series[reading.replica].add(reading)
        for field in ("engine", "model", "method", "draft"):
            if (name := getattr(sample, field)) and len(self.names[field]) < _MAX_NAMES:
                self.names[field][name] += 1
        self.caveats |= dict.fromkeys(sample.caveats)
        self.speculates |= bool(sample.speculation)
        self.depth_unknown |= sample.depth_unknown
        self.failed += (sample.requests or {}).get("server_error", 0)
        if self.kind == "log":
            self._timeline.add(reading)
            self.waiting = max(self.waiting, sample.waiting or 0)
            self._plain += reading.is_undrafted
        else:
            self.waiting += sample.waiting or 0
            self.is_prefill |= sample.role == "prefill"
            # A part of a page shows nothing, nor do series that stand at 0 until the first request.
            is_whole = sample.output_tokens is not None and sample.running is not None
            has_shown = sample.output_tokens or (sample.engine == "vllm" and sample.drafted is None)
            self._plain += bool(sample.speculation is False and is_whole and has_shown)
