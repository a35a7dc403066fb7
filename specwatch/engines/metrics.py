"""Read any engine's series, from its own page or from Prometheus, as one sample for each rank."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from specwatch.engines.dialect import Dialect
from specwatch.engines.dialects import DIALECTS
from specwatch.engines.sample import Sample
from specwatch.engines.series import Family, Series, SeriesFinder
from specwatch.record import fit_name

TARGET_LABELS = ("pod", "kubernetes_pod_name", "instance")
"""The first of these that a series has names the server that it came from."""
# Series that differ only in these are several scrapes of one server ...
_SCRAPE_LABELS = (
    "job",
    "instance",
    "service",
    "endpoint",
    "prometheus",
    "prometheus_replica",
    "replica",
    "__replica__",
)
# ... and in these, the same figures from each shard of one model.
_SHARD_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank")


def names_pattern(histograms: bool) -> str:
    """A regular expression, for Python and PromQL alike, of every name that a dialect reads."""
    patterns = []
    for dialect in DIALECTS.values():
        names = [f"(?:{'|'.join(dialect.counters)})(?:_total)?"]
        if histograms and dialect.histograms:
            names.append(f"(?:{'|'.join(dialect.histograms)})_(?:bucket|sum)")
        patterns.append(f"{dialect.prefix}[:_](?:{'|'.join(names)})")
    return "|".join(patterns)


_FINDER = SeriesFinder(names_pattern(histograms=True))
_SPELLINGS = {
    f"{dialect.prefix}{separator}{name}{suffix}": (dialect, name)
    for dialect in DIALECTS.values()
    for separator in ":_"
    for name in (
        *dialect.counters,
        *(f"{histogram}_{part}" for histogram in dialect.histograms for part in ("bucket", "sum")),
    )
    for suffix in ("", "_total")
}


class _Rank(NamedTuple):
    engine: str
    target: str
    model: str
    rank: str


def read_metrics(page: bytes | str) -> list[Sample]:
    """Read a `/metrics` page. One that no known engine wrote gives no sample.

    >>> page = 'vllm:spec_decode_num_drafts_total{engine="0",model_name="chat"} 17.0'
    >>> [(sample.engine, sample.model, sample.steps) for sample in read_metrics(page)]
    [('vllm', 'chat', 17)]
    """
    text = page.decode(errors="replace") if isinstance(page, bytes) else page
    return read_series(_FINDER.find(text))


def read_series(
    found: Iterable[Series], target_labels: Sequence[str] = TARGET_LABELS
) -> list[Sample]:
    """Of a series that is given twice the later counts, and of a server scraped twice the first."""
    ranks: dict[_Rank, dict[str, list[Series]]] = defaultdict(lambda: defaultdict(list))
    for name, labels, value in found:
        if name not in _SPELLINGS:
            continue
        dialect, short_name = _SPELLINGS[name]
        scrape = "\0".join([labels[label] for label in _SCRAPE_LABELS if label in labels])
        rank = _rank_of(dialect, labels, target_labels)
        ranks[rank][scrape].append(Series(short_name, labels, value))

    with_several = {key._replace(rank="") for key in ranks if key.rank not in ("", "0")}
    for key in [key for key in ranks if key.rank == "0"]:
        if (server := key._replace(rank="")) not in with_several:
            for scrape, series in ranks.pop(key).items():
                ranks[server][scrape] += series
    return [_sample(key, ranks[key]) for key in sorted(ranks, key=_order)]


def _rank_of(dialect: Dialect, labels: Mapping[str, str], target_labels: Sequence[str]) -> _Rank:
    target = next((labels[label] for label in target_labels if labels.get(label)), "")
    if target and labels.get("namespace"):
        target = f"{labels['namespace']}/{target}"
    rank = labels.get(dialect.rank_label or "", "")
    is_number = rank.isdecimal() and len(rank) < 7
    return _Rank(dialect.name, target, labels.get("model_name", ""), rank if is_number else "")


def _order(key: _Rank) -> tuple[str, str, str, int]:
    return key.engine, key.target, key.model, int(key.rank or -1)


def _sample(key: _Rank, scrapes: Mapping[str, list[Series]]) -> Sample:
    scraped_by = min(scrapes)
    return msgspec.structs.replace(
        DIALECTS[key.engine].read_metrics(Family(_once_each(scrapes[scraped_by]))),
        model=fit_name(key.model) or None,
        rank=int(key.rank) if key.rank else None,
        target=key.target or None,
        scraped_by=scraped_by,
    )


def _once_each(found: list[Series]) -> Iterable[Series]:
    """Keep the latest value of each series, from the first shard only."""
    shards = [tuple(map(series.labels.get, _SHARD_LABELS, ("", "", ""))) for series in found]
    first_shard = min((shard for shard in shards if any(shard)), default=None)
    return {
        (series.name, frozenset(series.labels.items())): series
        for series, shard in zip(found, shards, strict=True)
        if shard == first_shard or not any(shard)
    }.values()
