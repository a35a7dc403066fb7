"""The good records of the files that a user names. Bad lines go to standard error."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from specwatch.cli.output import plain
from specwatch.errors import BadInput
from specwatch.files import name_of
from specwatch.jsonl import Refusal, read_records
from specwatch.record import RecordWithPrompt

_MOST_REFUSALS_SHOWN = 1000


class RecordFiles:
    """It counts as it goes."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files = list(dict.fromkeys(files))
        for file in self._files:  # a mistyped name should not wait for the files before it
            try:
                if file != "-":
                    Path(file).stat()
            except OSError as error:
                raise BadInput(f"cannot read {file}: {error.strerror}") from None
        self.kept = self.rejected = self._shown = 0
        self.first_ts, self.last_ts = math.inf, -math.inf
        self._without_records: list[str] = []

    def records(self) -> Iterator[RecordWithPrompt]:
        for file in self._files:
            yield from self._records_of(file)
        if not self.kept:
            raise BadInput(f"{self._without_records[0]}; see docs/record.md for the format")
        for message in self._without_records:
            click.echo(plain(message), err=True)
        if self._shown == _MOST_REFUSALS_SHOWN < self.rejected:
            click.echo(f"{self.rejected - self._shown:,} more lines were refused", err=True)

    def _records_of(self, file: str) -> Iterator[RecordWithPrompt]:
        """Refusals wait for the first good record: a file of another sort deserves one line."""
        name, kept_before = name_of(file), self.kept
        untold: list[Refusal] = []
        for item in read_records(file, RecordWithPrompt):
            if isinstance(item, Refusal):
                self.rejected += 1
                if len(untold) < _MOST_REFUSALS_SHOWN:
                    untold.append(item)
            else:
                self.kept += 1
                if item.ts < self.first_ts:
                    self.first_ts = item.ts
                if item.ts > self.last_ts:
                    self.last_ts = item.ts
                yield item
            if untold and self.kept > kept_before:
                self._tell(name, untold)
                untold.clear()
        if self.kept == kept_before:
            why = "".join(f" (line {bad.line}: {bad.cause})" for bad in untold[:1])
            self._without_records.append(f"{name} holds no record{why}")

    def _tell(self, name: str, refusals: Sequence[Refusal]) -> None:
        for refusal in refusals[: _MOST_REFUSALS_SHOWN - self._shown]:
            click.echo(plain(f"{name}: line {refusal.line}: {refusal.cause}"), err=True)
            self._shown += 1
