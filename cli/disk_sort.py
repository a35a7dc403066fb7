"""Sort any number of items in bounded memory, in a private file that is unlinked as it is made."""

import sqlite3
import weakref
from collections.abc import Iterator

from specwatch.errors import CannotTell


class DiskSort:
    def __init__(self, memory_bytes: int = 16 * 2**20) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self.close = weakref.finalize(self, self._db.close)
        self._db.executescript(
            "PRAGMA page_size = 32768; PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF;"
            f"PRAGMA cache_size = -{memory_bytes // 1024}; CREATE TABLE items (a, b, item)"
        )

    def add(self, item: bytes, a: float = 0, b: float = 0) -> None:
        self._run("INSERT INTO items VALUES (?, ?, ?)", a, b, item)

    def sorted_by(self, key: str = "a", then: str = "rowid") -> Iterator[tuple[float, bytes]]:
        """Each key and item. Both orders are SQL of `a`, `b`, `item` and the `rowid` of arrival."""
        yield from self._run(f"SELECT {key}, item FROM items ORDER BY 1, {then}")

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._db.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise CannotTell(
                f"cannot sort the input in a temporary file: {error}; set TMPDIR to a folder with"
                " room for three times its unpacked size"
            ) from None
