"""A real, small disk that a test can fill."""

import contextlib
import shutil
import subprocess
import threading
from pathlib import Path

from tests.support.processes import missing, wait_until


class SmallDisk:
    """It is mounted in a namespace of its own, and so needs no root and goes with its process."""

    def __init__(self, processes, size_mb=16):
        if not shutil.which("unshare"):
            missing("unshare", "apt-get install util-linux")
        unshare = ("unshare", "--mount", "--map-root-user")
        if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode:
            missing("user namespaces", "sysctl kernel.unprivileged_userns_clone=1")
        place = processes.folder / "disk"
        place.mkdir()
        script = f'mount -t tmpfs -o size={size_mb}m disk "$0" && touch "$0/on" && exec sleep 3600'
        holder = processes.start("disk", *unshare, "sh", "-c", script, place)
        self.path = Path(f"/proc/{holder.pid}/root{place}")
        wait_until((self.path / "on").exists, "the disk")
        self._filler = self.path / "filler"

    @contextlib.contextmanager
    def kept_full(self):
        """As by a log that goes on growing: room that becomes free is soon taken too."""
        stop = threading.Event()

        def refill():
            while not stop.wait(0.05):
                self._fill()

        self._fill()
        thread = threading.Thread(target=refill)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._filler.unlink()

    def _fill(self):
        with contextlib.suppress(OSError), self._filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(2**16))
