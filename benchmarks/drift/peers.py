"""The usual ways to watch acceptance. None knows of segments, and each looks only for a fall."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from river.drift import ADWIN, PageHinkley
from scipy.stats import chi2_contingency, ks_2samp

from specwatch.record import Record

_WINDOW, _STRIDE = 500, 25


class Series(NamedTuple):
    """The requests of one run, of which the first `reference` are the baseline."""

    reference: int
    alphas: NDArray[np.float64]
    histograms: NDArray[np.int64]
    """Running totals of the steps that accepted 0, 1, ... tokens; row n covers n requests."""


class Peer(NamedTuple):
    name: str
    settings: Sequence[float]
    """From the most sensitive to the least."""
    pages: Callable[[Series, float], Iterator[int]]
    """The counts of requests, baseline included, at which it would page."""

    def delay(self, series: Series, setting: float) -> int | None:
        return next((n - series.reference for n in self.pages(series, setting)), None)


def series_of(baseline: Sequence[Record], later: Sequence[Record]) -> Series:
    k = baseline[0].k or 0
    requests = [record.accepted for record in (*baseline, *later) if record.accepted]
    counts = np.array([[steps.count(tokens) for tokens in range(k + 1)] for steps in requests])
    accepted = counts @ np.arange(k + 1)
    return Series(
        reference=sum(bool(record.accepted) for record in baseline),
        alphas=accepted / (accepted + counts[:, :k].sum(axis=1)),
        histograms=np.vstack([np.zeros(k + 1, dtype=np.int64), counts.cumsum(axis=0)]),
    )


def _lower_windows(series: Series, by: float = 0.0) -> Iterator[int]:
    """The ends of the windows whose pooled acceptance rate is lower than the baseline's."""

    def rate(histogram: NDArray[np.int64]) -> float:
        return float(histogram @ np.arange(len(histogram)) / histogram.sum())

    limit = (1 - by) * rate(series.histograms[series.reference])
    for end in range(series.reference + _STRIDE, len(series.alphas) + 1, _STRIDE):
        if rate(series.histograms[end] - series.histograms[max(0, end - _WINDOW)]) < limit:
            yield end


def _ks(series: Series, level: float) -> Iterator[int]:
    for end in _lower_windows(series):
        reference, window = (
            series.alphas[: series.reference],
            series.alphas[max(0, end - _WINDOW) : end],
        )
        if ks_2samp(reference, window, alternative="less", method="asymp").pvalue < level:
            yield end


def _chi_square(series: Series, level: float) -> Iterator[int]:
    for end in _lower_windows(series):
        window = series.histograms[end] - series.histograms[max(0, end - _WINDOW)]
        if chi2_contingency([series.histograms[series.reference], window]).pvalue < level:
            yield end


def _river(series: Series, detector: ADWIN | PageHinkley) -> Iterator[int]:
    usual = series.alphas[: series.reference].mean()
    for count, alpha in enumerate(series.alphas.tolist(), 1):
        detector.update(alpha)
        alarmed = detector.drift_detected and count > series.reference
        if alarmed and series.alphas[count - 100 : count].mean() < usual:
            yield count


PEERS = (
    Peer("fixed threshold", tuple(n / 100 for n in range(2, 40)), _lower_windows),
    Peer("KS", tuple(10 ** (-n / 2) for n in range(2, 60)), _ks),
    Peer("chi-square", tuple(10.0**-n for n in range(4, 300, 4)), _chi_square),
    Peer(
        "ADWIN",
        (0.9, *(10 ** (-n / 2) for n in range(1, 60))),
        lambda series, delta: _river(series, ADWIN(delta=delta)),
    ),
    Peer(
        "Page-Hinkley",
        tuple(1.2**n for n in range(40)),
        lambda series, limit: _river(series, PageHinkley(delta=0.01, threshold=limit, mode="down")),
    ),
)
