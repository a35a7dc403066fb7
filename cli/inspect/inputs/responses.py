"""Read responses, whole or as streams."""

import re
from collections import Counter

import msgspec

from specwatch.cli.disk_sort import DiskSort
from specwatch.cli.inspect.inputs.envelopes import ResponseText
from specwatch.cli.inspect.inputs.readings import ParsedInput, Reading
from specwatch.engines.responses import ResponseStats, merge_stats, read_response
from specwatch.engines.sample import EngineSample

_VERSION = re.compile(r"vllm-(\d[\w.]*)")
_COUNTS = re.compile(r'"(?:num_spec_steps|draft_n|spec_verify_ct)": "?[1-9]')
_decode = msgspec.msgpack.Decoder(Reading).decode


class ResponseReader:
    def __init__(self) -> None:
        self._readings = DiskSort()
        self._request: ResponseStats | None = None
        self._in_stream = self._has_unread = False
        self._count = self._measured = 0
        self._depths: Counter[int] = Counter()
        self._version: str | None = None

    def add(self, body: ResponseText) -> None:
        try:
            stats = read_response(body.text)
        except ValueError:  # the end of a stream
            self._in_stream = False
            return
        self._has_unread |= not (
            stats.totals or stats.gauge_length or not _COUNTS.search(body.text)
        )
        before = self._request
        if before and self._in_stream and body.is_event and stats.id in (before.id, None):
            stats = merge_stats((before, stats))
        else:
            self._keep()
        self._request, self._in_stream = stats, body.is_event

    def parsed(self) -> ParsedInput:
        self._keep()
        readings = (_decode(item) for _, item in self._readings.sorted_by()) if self._count else ()
        k = max(self._depths, key=self._depths.__getitem__, default=None)
        return ParsedInput(
            "response", readings, self._measured, k, self._version, has_unread=self._has_unread
        )

    def _keep(self) -> None:
        if (stats := self._request) is None:
            return
        sample = EngineSample(
            engine=stats.engine or "",
            model=stats.model,
            speculation=True if stats.totals or (stats.gauge_length or 0) > 1 else None,
            k=stats.k,
            gauge_length=stats.gauge_length,
        )
        self._readings.add(msgspec.msgpack.encode(Reading(sample, stats.totals)))
        self._count += 1
        self._measured += bool(stats.totals or stats.gauge_length)
        self._depths.update([stats.k] if stats.k else [])
        if version := _VERSION.match(stats.fingerprint or ""):
            self._version = version[1]
