"""`specwatch replay`: recorded requests through the monitor's own detector."""

import gc
import secrets
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click
import msgspec

from specwatch.cli import options
from specwatch.cli.finding_text import print_finding
from specwatch.cli.output import plain, print_json, utc
from specwatch.errors import BadInput
from specwatch.finding import DetectorStatus, Finding
from specwatch.jsonl import Refusal, read_records
from specwatch.record import Record, RecordWithPrompt
from specwatch.settings.drift import MAX_BASELINE_REQUESTS, MIN_BASELINE_REQUESTS

if TYPE_CHECKING:
    from specwatch.settings.model import Settings

_MOST_REFUSALS_SHOWN = 1000
_MOST_DEPLOYMENTS = 1000


@click.command("replay", epilog="Example: specwatch replay requests.jsonl.gz --reference 5000")
@click.argument("file", type=click.Path(allow_dash=True))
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
    file: str, reference: int | None, db: str | None, as_json: bool, config: Path | None
) -> None:
    """Run recorded requests through the detector, in the order of the file and in their own time.

    FILE is JSON Lines, plain, gzipped or xz; - is standard input. A bad line is named on standard
    error and the rest are kept. The exit status is 0 whatever is found.
    """
    from specwatch.settings.loading import load_settings

    settings = load_settings(config, db=db)
    if reference is not None:
        drift = msgspec.structs.replace(settings.drift, baseline_requests=reference)
        settings = msgspec.structs.replace(settings, drift=drift)
    gc.set_threshold(100_000)  # records make no cycles, so do not keep looking for some
    with _open(file) as stream:
        reading = _Reading("standard input" if file == "-" else file, stream)
        # Only the flag counts: a replay must not land in the store that the settings name.
        findings, statuses = (_store if db else _detect)(reading, settings)
    findings.sort(key=lambda finding: (finding.opened_at, finding.id))
    if as_json:
        counts = {"records": reading.kept, "rejected": reading.rejected}
        print_json({**counts, "findings": findings, "deployments": statuses})
    else:
        _print_report(reading, findings, statuses, stored=bool(db))


class _Reading:
    """The good records of a file, with prompts reduced to features. It counts as it goes."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name, self._stream = name, stream
        self.kept = self.rejected = 0
        self.first_ts = self.last_ts = 0.0
        self._untold: list[Refusal] = []

    def records(self, key: bytes) -> Iterator[Record]:
        for item in read_records(self._stream, RecordWithPrompt):
            if isinstance(item, Refusal):
                self._refuse(item)
                continue
            item.reduce(key)
            if not self.kept:
                self.first_ts = item.ts
                self._tell()
            self.kept += 1
            self.last_ts = item.ts
            yield item
        if not self.kept:
            why = "".join(f" (line {bad.line}: {bad.cause})" for bad in self._untold[:1])
            raise BadInput(f"{self.name} holds no record{why}; see docs/record.md for the format")
        if (more := self.rejected - _MOST_REFUSALS_SHOWN) > 0:
            click.echo(f"{plain(self.name)}: {more:,} more lines were refused", err=True)

    def _refuse(self, refusal: Refusal) -> None:
        """Refusals wait for the first good record: a file of another sort deserves one line."""
        self.rejected += 1
        if self.rejected <= _MOST_REFUSALS_SHOWN:
            self._untold.append(refusal)
        if self.kept:
            self._tell()

    def _tell(self) -> None:
        for refusal in self._untold:
            click.echo(plain(f"{self.name}: line {refusal.line}: {refusal.cause}"), err=True)
        self._untold.clear()


def _open(file: str) -> AbstractContextManager[IO[bytes]]:
    if file == "-":
        return nullcontext(sys.stdin.buffer)
    try:
        return Path(file).open("rb")
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None


def _detect(reading: _Reading, settings: "Settings") -> tuple[list[Finding], list[DetectorStatus]]:
    from specwatch.drift.detector import Detector

    detectors: dict[str, Detector] = {}
    findings: dict[str, Finding] = {}
    # Hashes are only compared with one another, so any key gives the same findings.
    for record in reading.records((settings.hash_key or secrets.token_hex()).encode()):
        name = record.deployment or record.model
        if (detector := detectors.get(name)) is None:
            if len(detectors) == _MOST_DEPLOYMENTS:
                raise BadInput(
                    f"{reading.name} has more than {_MOST_DEPLOYMENTS} deployments; split it, or"
                    " give records that share a baseline the same `deployment`"
                )
            detector = detectors[name] = Detector(name, settings.drift, live=False)
        for finding in detector.update(record):
            findings[finding.id] = finding
    for detector in detectors.values():
        findings.update((finding.id, finding) for finding in detector.open_findings())
    return list(findings.values()), [detector.status() for detector in detectors.values()]


def _store(reading: _Reading, settings: "Settings") -> tuple[list[Finding], list[DetectorStatus]]:
    from specwatch.monitor.offline import store_replay
    from specwatch.monitor.store.database import Store

    with Store.open(settings.db_url, create=True) as store:
        key = settings.hash_key or store.hash_key()
    replayed = store_replay(settings, reading.records(key.encode()))
    if replayed.duplicates:
        click.echo(f"{replayed.duplicates:,} records were in the store already", err=True)
    return replayed.findings, replayed.statuses


def _print_report(
    reading: _Reading, findings: Sequence[Finding], statuses: Iterable[DetectorStatus], stored: bool
) -> None:
    refused = f", {reading.rejected:,} refused" if reading.rejected else ""
    click.echo(
        f"{reading.kept:,} records{refused}: {utc(reading.first_ts)} to {utc(reading.last_ts)}"
    )
    for status in statuses:
        own = [finding for finding in findings if finding.deployment == status.deployment]
        click.echo(f"\n{click.style(plain(status.deployment), bold=True)}: {_sight(status)}")
        if not own and status.baseline != "learning":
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
