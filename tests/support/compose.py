"""Run docker-compose.yml without Docker: each service's own command, as a process on loopback.

Paths in a container become folders under the test's, and each port becomes a free one. Grafana and
the `gpu` profile are left out. PostgreSQL is the test's own server, given the same first script.
"""

import re
import signal
import subprocess
import sys
from collections import defaultdict

import yaml

from tests.support.processes import ROOT, SPECWATCH, free_port, require, wait_until
from tests.support.prometheus import PrometheusApi, program, speed_up

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
_ADDRESS = re.compile(r"(?<![\w.-])([a-z][a-z-]*|0\.0\.0\.0|127\.0\.0\.1):(\d{4})\b")


def mounts(service):
    """Pairs of a volume's name or a file in the repository, and its path in the container."""
    return [volume.split(":")[:2] for volume in SERVICES[service].get("volumes", [])]


class Stack:
    """`env` is for Specwatch's commands. Rules and routes run sixty times as fast as written."""

    def __init__(self, processes, postgres, env):
        self._processes, self._postgres, self._env = processes, postgres, env
        self._ports = defaultdict(free_port, {"5432": postgres.port})
        self.children = {}
        self._finish("secrets")
        self._finish("generate")
        speed_up(self.volume("generated"))
        self._initialise_postgres()
        rules = self.volume("generated") / "rules"
        set_aside = rules.rename(rules.with_name("later"))
        self.start("monitor", "engine", "alertmanager", "prometheus")
        self.start("collector")
        self.start("traffic")
        self.prometheus = PrometheusApi(self.url(9090))
        self.prometheus.wait_for_targets(2)
        set_aside.rename(rules)
        self.children["prometheus"].send_signal(signal.SIGHUP)

    def url(self, port):
        return f"http://127.0.0.1:{self._ports[str(port)]}"

    def volume(self, name):
        folder = self._processes.folder / "volumes" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _finish(self, service):
        assert self._launch(service).wait(120) == 0, self._processes.log(service)

    def _initialise_postgres(self):
        script = self._paths("postgres")["/docker-entrypoint-initdb.d/specwatch.sql"]
        psql = require("psql", "apt-get install postgresql")
        command = [psql, self._postgres.url(), "--set=ON_ERROR_STOP=1", f"--file={script}"]
        subprocess.run(command, check=True, capture_output=True)

    def start(self, *services):
        for service in services:
            self._launch(service)
        for service in services:
            wait_until(lambda s=service: self._is_healthy(s), f"{service} to be healthy", 120)

    def _is_healthy(self, service):
        assert self.children[service].poll() is None, self._processes.log(service)
        if "healthcheck" not in SERVICES[service]:
            return True
        _, name, *words = SERVICES[service]["healthcheck"]["test"]
        tool = sys.executable if name == "python" else require(name, f"apt-get install {name}")
        command = [tool, *(self._on_loopback(word) for word in words)]
        return subprocess.run(command, capture_output=True).returncode == 0

    def _launch(self, service):
        spec, paths = SERVICES[service], self._paths(service)
        if "entrypoint" in spec:
            start = [sys.executable, *spec["entrypoint"][1:]]
        elif "build" in spec:
            start = SPECWATCH
        else:
            start = [program(service.replace("alertmanager", "prometheus-alertmanager"), 3)]
        words = [start[0], *(self._native(word, paths) for word in (*start[1:], *spec["command"]))]
        env = {key: self._native(text, paths) for key, text in spec.get("environment", {}).items()}
        env["SPECWATCH_STATE_DIR"] = paths.get("/var/lib/specwatch", self.volume(service))
        self.children[service] = self._processes.start(service, *words, env=env | self._env)
        return self.children[service]

    def _paths(self, service):
        """Lay out the service's mounts, and return where each path in its container now is."""
        root = self._processes.folder / "containers" / service
        paths, files = {}, {}
        for source, inside in mounts(service):
            paths[inside] = place = root / inside.lstrip("/")
            place.parent.mkdir(parents=True, exist_ok=True)
            if source.startswith("./"):
                files[source] = place
            elif not place.exists():
                place.symlink_to(self.volume(source))
        for source, place in files.items():
            text = self._native((ROOT / source).read_text(), paths)
            place.write_text(text.replace("scrape_interval: 15s", "scrape_interval: 1s"))
        if "/run/specwatch" in paths:  # a socket's path must be short
            paths["/run/specwatch"] = self.volume("tap")
        return paths | {"/issued": root / "issued"}

    def _native(self, text, paths):
        inside = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
        moved = re.sub(rf"(?<![\w/.])({inside})\b", lambda found: str(paths[found[0]]), text)
        return self._on_loopback(moved)

    def _on_loopback(self, text):
        def address(found):
            host, port = found.groups()
            if host in SERVICES and "profiles" in SERVICES[host]:
                port = f"{host}:{port}"  # nothing listens there, as without the profile
            elif host in SERVICES and host != "postgres":
                assert f"0.0.0.0:{port}" in str(SERVICES[host]["command"]), (
                    f"nothing is at {found[0]}"
                )
            else:
                assert host[0].isdigit() or host == "postgres", f"{host} is no service"
            return f"127.0.0.1:{self._ports[port]}"

        return _ADDRESS.sub(address, text)
