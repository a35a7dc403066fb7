"""What can go wrong with the rig. Each fault is a generator: it breaks, yields, and then mends."""

import os
import resource
import signal
import socket
from collections.abc import Callable
from typing import NamedTuple

from tests.support.relay import relay_process


class Fault(NamedTuple):
    name: str
    part: str
    """A part has one fault at a time."""
    run: Callable
    unhealthy: bool = True
    """While it lasts, the deployment must not be called healthy."""
    breaks: str | None = None
    """Which requests may fail: `all`, only `new` ones, or only those that are `open`."""


def collector_killed(rig):
    rig.collector.kill()
    yield
    rig.put_in_service(rig.new_collector())


def pod_killed(rig):
    os.killpg(rig.collector.process.pid, signal.SIGKILL)
    rig.collector.process.wait()
    yield
    rig.put_in_service(rig.new_collector())


def relay_killed(rig):
    relay_process(rig.collector.process.pid).kill()
    yield


def collector_frozen(rig):
    rig.collector.process.send_signal(signal.SIGSTOP)
    yield
    rig.collector.process.send_signal(signal.SIGCONT)


def collector_stopped(rig):
    if rig.has_relay:
        rig.clients.url = None
        rig.let_requests_arrive()
    rig.collector.stop()
    yield
    rig.put_in_service(rig.new_collector())


def collectors_overlap(rig):
    old = rig.put_in_service(rig.new_collector())
    yield
    old.stop()


def wrong_monitor(rig):
    """Its spool comes late, when the address is corrected."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        wrong = rig.new_collector(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        rig.put_in_service(wrong).stop()
        yield
        rig.put_in_service(rig.new_collector()).stop()


def disk_full(rig):
    with rig.disk.kept_full():
        yield


def monitor_killed(rig):
    rig.monitor.kill()
    yield
    rig.monitor.start()


def store_full(rig):
    pid, limits = rig.monitor.process.pid, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


def engine_killed(rig):
    rig.engine.process.kill()
    rig.engine.process.wait()
    yield
    rig.restart_engine()


def proxy(fault):
    def run(rig):
        rig.front.start(fault)
        yield
        rig.front.end(fault)

    return run


def faults_of(rig):
    relays = rig.has_relay
    every = [
        Fault("collector killed", "collector", collector_killed, breaks="new" if relays else None),
        Fault("collector frozen", "collector", collector_frozen),
        Fault("collector stopped", "collector", collector_stopped),
        Fault("collectors overlap", "collector", collectors_overlap, unhealthy=False),
        Fault("wrong monitor", "collector", wrong_monitor),
        Fault("disk full", "disk", disk_full),
        Fault("monitor killed", "monitor", monitor_killed),
        Fault("store full", "monitor", store_full),
        Fault("engine killed", "engine", engine_killed, breaks="all"),
        *(Fault(f"proxy gives {s}", "proxy", proxy(s)) for s in (200, 400, 413, 502)),
        Fault("proxy loses replies", "proxy", proxy("lost_reply")),
        Fault("proxy limits bodies", "proxy", proxy("small"), unhealthy=False),
    ]
    of_relays = [
        Fault("pod killed", "collector", pod_killed, breaks="all"),
        Fault("relay killed", "collector", relay_killed, unhealthy=False, breaks="open"),
    ]
    return every + of_relays if relays else every
