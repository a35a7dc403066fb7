"""Make the stack's passwords and tokens, once, and give each service's folder only its own."""

import secrets
import sys
from pathlib import Path

HOLDERS = {
    "ingest_token": ("monitor", "collector"),
    "admin_token": ("monitor", "collector"),
    "superuser_password": ("postgres",),
    "monitor_password": ("postgres",),
    "reader_password": ("postgres", "grafana"),
    "admin_password": ("grafana",),
}


def issue(root: Path) -> None:
    for name, services in HOLDERS.items():
        copies = [root / service / name for service in services]
        known = (copy.read_text() for copy in copies if copy.exists())
        value = next(filter(None, known), None) or secrets.token_hex(24)
        for copy in copies:
            _write(copy, value, 0o644)  # each image has its own user; the volume is the boundary
    password = (root / "postgres/monitor_password").read_text()
    _write(root / "monitor/pgpass", f"*:*:*:specwatch:{password}\n", 0o600)


def _write(path: Path, text: str, mode: int) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(text)
    partial.chmod(mode)
    partial.replace(path)


if __name__ == "__main__":
    issue(Path(sys.argv[1]))
