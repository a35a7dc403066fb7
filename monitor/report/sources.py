"""What a deployment's speculation is held against, and why that may be lacking."""

import difflib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from specwatch.errors import BadInput
from specwatch.monitor.payoff.curve import (
    MIN_REQUESTS,
    StepCurve,
    curve_of_benchmark,
    curve_of_requests,
)
from specwatch.monitor.report.reading import service_by_step, total_of
from specwatch.monitor.store.deployments import list_deployments
from specwatch.monitor.store.periods import PeriodRange
from specwatch.monitor.store.timing import NO_SPECULATION, Timings
from specwatch.settings.model import Settings
from specwatch.settings.payoff import PayoffSettings

BENCH = "`specwatch bench --arm none=URL --prompts FILE --concurrency {} --out DIR`"
"""URL is an engine without speculation."""


class CurveSource(NamedTuple):
    curve: StepCurve
    source: str | None = None
    lack: str | None = None


def curve_for(
    db: sa.Connection, name: str, settings: PayoffSettings, window: PeriodRange, own: Timings
) -> CurveSource:
    if settings.curve:
        try:
            path = Path(settings.curve).expanduser()
            return CurveSource(curve_of_benchmark(path), f"the benchmark {settings.curve}")
        except BadInput as error:
            cause = str(error).removeprefix("payoff: ")
            return _lacking(f"`payoff.{name}.curve` cannot be used: {cause}", name)
    if settings.baseline:
        return _of_baseline(db, name, settings.baseline, window)
    if (curve := curve_of_requests(own, is_baseline=False)).points:
        return CurveSource(curve, "its own requests without speculation")
    return _lacking("Nothing gives the time of a step without speculation", name)


def _of_baseline(db: sa.Connection, name: str, baseline: str, window: PeriodRange) -> CurveSource:
    known = {deployment.name: deployment for deployment in list_deployments(db)}
    setting = f"`payoff.{name}.baseline` names {baseline!r}"
    if baseline not in known:
        return _lacking(f"{setting}, {_absent(baseline, known)}", name)
    counts = total_of(service_by_step(db, known[baseline], window))
    if counts.verify_steps() and NO_SPECULATION not in counts.timings:
        return _lacking(f"{setting}, which speculates", name)
    if not (curve := curve_of_requests(counts.timings, is_baseline=True)).points:
        few = f"which has under {MIN_REQUESTS} timed requests at each batch size in this span"
        return _lacking(f"{setting}, {few}", name)
    return CurveSource(curve, f"the deployment {baseline}")


def _lacking(cause: str, name: str) -> CurveSource:
    remedy = (
        f"Run {BENCH.format('1,8,32')} on an engine without speculation and set "
        f"`payoff.{name}.curve` to DIR/results.json, or name such a deployment in "
        f"`payoff.{name}.baseline`."
    )
    return CurveSource(StepCurve([]), lack=f"{cause}. {remedy}")


def _absent(name: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, known, n=3, cutoff=0)
    there = f"; there is {', '.join(map(repr, nearest))}" if nearest else ""
    return f"which is no deployment of this store{there}"


def stray_settings(settings: Settings, known: Collection[str]) -> Iterator[str]:
    for name in settings.payoff:
        if name not in known:
            yield f"`payoff` names {name!r}, {_absent(name, known)}."
    named = {name for slo in settings.slos.every() for name in slo.objective.deployments}
    for name in sorted(named - set(known)):
        yield f"An objective in `slos` names {name!r}, {_absent(name, known)}."
