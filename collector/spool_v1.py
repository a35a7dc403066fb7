"""Bring spools of format 1 into today's. Each was a locked folder, `DESTINATION/SLOT/`."""

import contextlib
import fcntl
import secrets
from pathlib import Path


def migrate_spools(folder: Path) -> None:
    """Each that no collector holds becomes an ended run, of an engine that is not known."""
    for lock_path in folder.glob("*/*/lock"):
        slot = lock_path.parent
        with contextlib.suppress(OSError), lock_path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            run = f"{slot.parent.name}-unknown-{secrets.token_hex(8)}"
            for path in sorted(slot.glob("*.jsonl")):
                path.rename(folder / f"{run}.{path.name}")
            for path in slot.iterdir():
                path.unlink()
            slot.rmdir()
            slot.parent.rmdir()
