"""The part of vLLM's /metrics that Specwatch reads, under vLLM's names, labels and buckets."""

from collections.abc import Sequence
from typing import Any, TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from specwatch.acceptance import by_position
from specwatch.serving.replay.recording import K

_Metric = TypeVar("_Metric", Counter, Gauge, Histogram)
_LABELS = ("engine", "model_name")
_HELP = "Replayed by Specwatch; no model ran."
_FIRST_TOKEN_S = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5)
_FIRST_TOKEN_TAIL_S = (10, 20, 40, 80, 160, 640, 2560)
_TOKEN_S = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
_TOKEN_TAIL_S = (20, 40, 80)
_REQUEST_S = (0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960)
_REQUEST_TAIL_S = (1920, 7680)
_TOKENS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000)
_FINISH_REASONS = ("stop", "length", "abort", "error")


class EngineMetrics:
    def __init__(self, model: str) -> None:
        self._labels = ("0", model)
        self._always, self._speculation = CollectorRegistry(), CollectorRegistry()
        ProcessCollector(registry=self._always)

        self.running = self._series(Gauge, "num_requests_running")
        self.waiting = self._series(Gauge, "num_requests_waiting")
        by_reason = self._family(Gauge, "num_requests_waiting_by_reason", "reason")
        self.deferred = by_reason.labels(*self._labels, "deferred")
        self.kv_cache_used = self._series(Gauge, "kv_cache_usage_perc")
        self.preemptions = self._series(Counter, "num_preemptions")
        self.prefix_queried = self._series(Counter, "prefix_cache_queries")
        self.prefix_hit = self._series(Counter, "prefix_cache_hits")
        self.prompt_tokens = self._series(Counter, "prompt_tokens")
        self.generation_tokens = self._series(Counter, "generation_tokens")
        self.finished = self._counters("request_success", "finished_reason", _FINISH_REASONS)

        token_s, request_s = _TOKEN_S + _TOKEN_TAIL_S, _REQUEST_S + _REQUEST_TAIL_S
        self.first_token_s = self._histogram(
            "time_to_first_token_seconds", _FIRST_TOKEN_S + _FIRST_TOKEN_TAIL_S
        )
        self.inter_token_s = self._histogram("inter_token_latency_seconds", token_s)
        self.per_token_s = self._histogram("request_time_per_output_token_seconds", token_s)
        self.duration_s = self._histogram("e2e_request_latency_seconds", request_s)
        self.queue_s = self._histogram("request_queue_time_seconds", request_s)
        self.request_tokens = self._histogram("request_generation_tokens", _TOKENS)

        positions = [str(position) for position in range(K)]
        self._drafts = self._series(Counter, "spec_decode_num_drafts")
        self._drafted = self._series(Counter, "spec_decode_num_draft_tokens")
        self._verified = self._series(Counter, "spec_decode_num_verified_tokens")
        self._accepted = self._series(Counter, "spec_decode_num_accepted_tokens")
        self._verified_at = self._counters(
            "spec_decode_num_verified_tokens_per_pos", "position", positions
        )
        self._accepted_at = self._counters(
            "spec_decode_num_accepted_tokens_per_pos", "position", positions
        )

    def count_verify_steps(self, accepted: list[int]) -> None:
        steps = len(accepted)
        self._drafts.inc(steps)
        self._drafted.inc(steps * K)
        self._verified.inc(steps * K)
        self._accepted.inc(sum(accepted))
        for position, count in enumerate(by_position(accepted, K)):
            self._verified_at[str(position)].inc(steps)
            self._accepted_at[str(position)].inc(count)

    def page(self, speculates: bool) -> bytes:
        """Without speculation vLLM leaves those counters out."""
        speculation = generate_latest(self._speculation) if speculates else b""
        return speculation + generate_latest(self._always)

    def _family(self, kind: type[_Metric], name: str, *labels: str, **options: Any) -> _Metric:
        registry = self._speculation if name.startswith("spec_decode") else self._always
        return kind(f"vllm:{name}", _HELP, (*_LABELS, *labels), registry=registry, **options)

    def _series(self, kind: type[_Metric], name: str, **options: Any) -> _Metric:
        return self._family(kind, name, **options).labels(*self._labels)

    def _counters(self, name: str, label: str, values: Sequence[str]) -> dict[str, Counter]:
        family = self._family(Counter, name, label)
        return {value: family.labels(*self._labels, value) for value in values}

    def _histogram(self, name: str, buckets: Sequence[float]) -> Histogram:
        return self._series(Histogram, name, buckets=buckets)
