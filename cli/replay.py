"""`specwatch replay`: recorded requests through the monitor's own detector."""

import gc
import secrets
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from specwatch.cli import options
from specwatch.cli.finding_text import print_finding
from specwatch.cli.output import plain, print_json, utc
from specwatch.cli.record_files import RecordFiles
from specwatch.errors import BadInput
from specwatch.finding import DetectorStatus, Finding
from specwatch.settings.drift import MAX_BASELINE_REQUESTS, MIN_BASELINE_REQUESTS

if TYPE_CHECKING:
    from specwatch.cli.time_order import TimeOrder
    from specwatch.record import Record
    from specwatch.settings.model import Settings

_MOST_DEPLOYMENTS = 1000


@click.command("replay", epilog="Example: specwatch replay requests.jsonl.gz --reference 5000")
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(allow_dash=True)
)
@click.option(
    "--reference",
    type=click.IntRange(MIN_BASELINE_REQUESTS, MAX_BASELINE_REQUESTS),
    metavar="N",
    help="Pin each deployment's baseline after its first N requests.  [default: 2000]",
)
@click.option("--db", metavar="URL", help="Also store records and findings here, for `audit`.")
@options.as_json
@options.config
def command(
    files: Sequence[str], reference: int | None, db: str | None, as_json: bool, config: Path | None
) -> None:
    """Run recorded requests through the detector, in their own time.

    Each FILE is JSON Lines, plain, gzipped or xz; - is standard input. Records are sorted by `ts`,
    so neither their order nor that of the files matters. A bad line is named on standard error and
    the rest are kept. The exit status is 0 whatever is found.
    """
    from specwatch.cli.time_order import TimeOrder
    from specwatch.settings.loading import load_settings

    settings = load_settings(config, db=db)
    if reference is not None:
        drift = msgspec.structs.replace(settings.drift, baseline_requests=reference)
        settings = msgspec.structs.replace(settings, drift=drift)
    gc.set_threshold(100_000)  # records make no cycles, so do not keep looking for some
    reading = RecordFiles(files)
    # Only the flag counts: a replay must not land in the store that the settings name.
    ordered = TimeOrder(reading.records(), _hash_key(settings, stored=bool(db)))
    findings, statuses = (_store if db else _detect)(ordered, settings)
    if ordered.repeats:
        click.echo(
            f"{ordered.repeats:,} records were given more than once, and count once", err=True
        )
    disorder = _disorder(ordered, reading.kept - ordered.repeats)
    findings.sort(key=lambda finding: (finding.opened_at, finding.id))
    if as_json:
        counts = {"records": reading.kept, "rejected": reading.rejected}
        print_json({**counts, "findings": findings, "deployments": statuses})
        if disorder:
            click.echo(disorder, err=True)
    else:
        _print_report(reading, findings, statuses, disorder, stored=bool(db))


def _hash_key(settings: "Settings", *, stored: bool) -> bytes:
    if not stored:  # hashes are only compared with one another, so any key gives the same findings
        return (settings.hash_key or secrets.token_hex()).encode()
    from specwatch.monitor.store.database import Store

    with Store.open(settings.db_url, create=True) as store:
        return (settings.hash_key or store.hash_key()).encode()


def _disorder(ordered: "TimeOrder", records: int) -> str | None:
    if ordered.most_at_one_time <= max(MIN_BASELINE_REQUESTS, records / 2):
        return None
    return (
        f"{ordered.most_at_one_time:,} of the records have the same `ts`, so a change among them"
        " cannot be found. Give each the time at which its request finished."
    )


def _detect(
    records: Iterable["Record"], settings: "Settings"
) -> tuple[list[Finding], list[DetectorStatus]]:
    from specwatch.drift.detector import Detector

    detectors: dict[str, Detector] = {}
    findings: dict[str, Finding] = {}
    for name, its in groupby(records, lambda record: record.deployment_name):
        if (detector := detectors.get(name)) is None:
            if len(detectors) == _MOST_DEPLOYMENTS:
                raise BadInput(
                    f"there are more than {_MOST_DEPLOYMENTS} deployments; replay fewer at once, or"
                    " give records that share a baseline the same `deployment`"
                )
            detector = detectors[name] = Detector(name, settings.drift, live=False)
        for record in detector.reading_ahead(its):
            for finding in detector.update(record):
                findings[finding.id] = finding
    for detector in detectors.values():
        findings.update((finding.id, finding) for finding in detector.open_findings())
    return list(findings.values()), [detector.status() for detector in detectors.values()]


def _store(
    records: Iterable["Record"], settings: "Settings"
) -> tuple[list[Finding], list[DetectorStatus]]:
    from specwatch.monitor.offline import store_replay

    replayed = store_replay(settings, records)
    if replayed.duplicates:
        click.echo(f"{replayed.duplicates:,} records were in the store already", err=True)
    return replayed.findings, replayed.statuses


def _print_report(
    reading: RecordFiles,
    findings: Sequence[Finding],
    statuses: Iterable[DetectorStatus],
    disorder: str | None,
    *,
    stored: bool,
) -> None:
    refused = f", {reading.rejected:,} refused" if reading.rejected else ""
    kept = "1 record" if reading.kept == 1 else f"{reading.kept:,} records"
    click.echo(f"{kept}{refused}: {utc(reading.first_ts)} to {utc(reading.last_ts)}")
    if disorder:
        click.echo(disorder)
    for status in statuses:
        own = [finding for finding in findings if finding.deployment == status.deployment]
        click.echo(f"\n{click.style(plain(status.deployment), bold=True)}: {_sight(status)}")
        if not own and not disorder and status.baseline != "learning":
            click.echo("No findings.")
        for finding in own:
            click.echo()
            # Without a store, the commands that findings suggest have nothing to work on.
            print_finding(
                finding if stored else msgspec.structs.replace(finding, next_command=None)
            )


def _sight(status: DetectorStatus) -> str:
    if status.baseline == "learning":
        return (
            f"the baseline was never completed ({status.baseline_requests:,} of"
            f" {status.baseline_needs:,} requests), so only a dead draft could be found."
            " Give more records, or a smaller --reference."
        )
    learned = f"baseline of {status.baseline_requests:,} requests"
    if status.unscored_ratio is None and status.observed_alpha is None:
        return f"{learned}, and no request after it to compare. Try a smaller --reference."
    sight = f"{learned}."
    if status.observed_alpha is not None and status.expected_alpha is not None:
        sight += (
            f" At the end alpha is {status.observed_alpha:.3f}, and {status.expected_alpha:.3f}"
            " is expected of that traffic."
        )
    if (status.unscored_ratio or 0) >= 0.02:
        sight += f" {status.unscored_ratio:.0%} of it is unlike the baseline's, and not scored."
    return sight
