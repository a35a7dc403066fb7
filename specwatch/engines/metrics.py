"""Read any engine's series, from its own page or from Prometheus, as one sample for each rank."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import msgspec

from specwatch.engines.dialects import DIALECTS
from specwatch.engines.sample import EngineSample
from specwatch.engines.series import Labels, RankSeries, Series, SeriesFinder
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
    f"{dialect.prefix}{separator}{name}{suffix}": (dialect.name, name)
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


class _Copy(NamedTuple):
    scrape: str
    shard: str


_Copies = dict[_Copy, dict[object, Series]]


def read_metrics(page: bytes | str) -> list[EngineSample]:
    """Read a `/metrics` page. One that no known engine wrote gives no sample.

    >>> page = 'vllm:spec_decode_num_drafts_total{engine="0",model_name="chat"} 17.0'
    >>> [(sample.engine, sample.model, sample.steps) for sample in read_metrics(page)]
    [('vllm', 'chat', 17)]
    """
    text = page.decode(errors="replace") if isinstance(page, bytes) else page
    return read_series(_FINDER.find(text))


def read_series(
    found: Iterable[Series], target_labels: tuple[str, ...] = TARGET_LABELS
) -> list[EngineSample]:
    """Of a series that is given twice the later counts, and of a server scraped twice the first."""
    ranks: dict[_Rank, _Copies] = defaultdict(lambda: defaultdict(dict))
    for name, labels, value in found:
        if name in _SPELLINGS:
            engine, short_name = _SPELLINGS[name]
            rank, copy = _origin(engine, labels, target_labels)
            ranks[rank][copy][short_name, labels.key] = Series(short_name, labels, value)

    with_several = {key._replace(rank="") for key in ranks if key.rank not in ("", "0")}
    for key in [key for key in ranks if key.rank == "0"]:
        if (server := key._replace(rank="")) not in with_several:
            for copy, series in ranks.pop(key).items():
                ranks[server][copy] |= series
    return [_sample(key, ranks[key]) for key in sorted(ranks, key=_order)]


@lru_cache(maxsize=8192)
def _origin(engine: str, labels: Labels, target_labels: tuple[str, ...]) -> tuple[_Rank, _Copy]:
    target = next((labels[label] for label in target_labels if labels.get(label)), "")
    if target and labels.get("namespace"):
        target = f"{labels['namespace']}/{target}"
    rank = labels.get(DIALECTS[engine].rank_label or "", "")
    rank = rank if rank.isdecimal() and len(rank) < 7 else ""
    scrape, shard = (
        "\0".join(labels[label] for label in names if label in labels)
        for names in (_SCRAPE_LABELS, _SHARD_LABELS)
    )
    return _Rank(engine, target, labels.get("model_name", ""), rank), _Copy(scrape, shard)


def _order(key: _Rank) -> tuple[str, str, str, int]:
    return key.engine, key.target, key.model, int(key.rank or -1)


def _sample(key: _Rank, copies: _Copies) -> EngineSample:
    scrape = min(copies).scrape
    shards = sorted(copy for copy in copies if copy.scrape == scrape)
    # Series of no shard sort first, and belong with those of the first shard.
    chosen = shards[:1] if shards[0].shard else shards[:2]
    family = RankSeries(series for copy in chosen for series in copies[copy].values())
    return msgspec.structs.replace(
        DIALECTS[key.engine].read_metrics(family),
        model=fit_name(key.model) or None,
        rank=int(key.rank) if key.rank else None,
        target=key.target or None,
        scraped_by=scrape,
    )
