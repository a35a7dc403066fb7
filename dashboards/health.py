"""Can Specwatch see, do the relay, probes and fallback work, and what does it cost?"""

from grafanalib import core as g

from specwatch.catalogue import collector, fallback, fleet, monitor, probes, relay, rules
from specwatch.catalogue.metric import BUILD_INFO, Metric
from specwatch.dashboards.board import board
from specwatch.dashboards.panels import NAMESPACE, Column, GrafanaJson, graph, prom, stat, table
from specwatch.dashboards.view import (
    NEEDS_RULES,
    NEEDS_SIDECAR,
    NEEDS_TAP,
    WHERE,
    View,
    by,
    per_second,
)

_NO_MONITOR, _NO_COLLECTOR = "No monitor", "No collector"
_NEEDS_RELAY = "Needs the relay"
_SILENT_S = 120


def dashboard(view: View) -> GrafanaJson:
    return board(
        "health",
        "Health",
        "Whether Specwatch itself is up, how much it sees, and what it costs.",
        {
            "": [*_parts(view), _down(view)],
            "How much it sees": _sight(view),
            "The way of the records": _records(view),
            "Relay and fallback": _serving(view),
            "What it costs": _cost(view),
        },
        variables=view.variables(),
        annotations=view.annotations(),
    )


def _parts(view: View) -> list[g.Panel]:
    def share(title: str, description: str, series: str, empty: str) -> g.Panel:
        steps = ((None, "red"), (0.51, "orange"), (1, "green"))
        target = prom(f"floor(100 * min(avg {by()} ({series}))) / 100")  # 199 of 200 is not 100%
        description += " It is of the worst deployment."
        return stat(title, description, "percentunit", target, empty=empty, decimals=0, steps=steps)

    monitors = view(BUILD_INFO, 'role="monitor"')
    return [
        stat(
            "Monitors",
            "Monitors that Prometheus reaches. One is enough.",
            "none",
            prom(f"count({monitors}) or vector(0)"),
            steps=((None, "red"), (1, "green")),
        ),
        stat(
            "Database",
            "Whether the monitor's writes work.",
            "none",
            prom(f"min({view(monitor.STORE_UP)})"),
            empty=_NO_MONITOR,
            words={0: ("Failing", "red"), 1: ("Writable", "green")},
        ),
        share(
            "Collectors up",
            "Of those that Prometheus lists and once reached.",
            view(rules.COLLECTOR_UP),
            f"{NEEDS_RULES}, and collectors",
        ),
        share(
            "Reaching the monitor",
            "Collectors whose last batch of records was taken.",
            view(collector.MONITOR_REACHABLE),
            _NO_COLLECTOR,
        ),
        share(
            "Engines up",
            "Engines that answer their collector.",
            view(collector.ENGINE_UP),
            _NO_COLLECTOR,
        ),
        share(
            "Taps connected",
            "Collectors that listen for a tap and have one.",
            f"{view(collector.TAP_CONNECTED)} > bool 0",
            NEEDS_TAP,
        ),
    ]


def _down(view: View) -> g.Panel:
    silent = f"time() - {view(monitor.COLLECTOR_LAST_SEEN)} > {_SILENT_S}"
    faults = {
        "Its collector does not answer": f"{view(rules.COLLECTOR_UP)} == 0",
        "The monitor hears nothing from it": (
            f'label_replace(max {by("replica")} ({silent}), "instance", "$1", "replica", "(.*)")'
        ),
        "It cannot reach the monitor": f"{view(collector.MONITOR_REACHABLE)} == 0",
        "Its engine is down": (
            f"{view(collector.ENGINE_UP)} == 0 or on (job, instance) {view(rules.ENGINE_UP)} == 0"
        ),
        "Its tap is not connected": f"{view(collector.TAP_CONNECTED)} == 0",
        "A hook of its tap does not fit the engine": f"{view(collector.TAP_HOOK_FAILED)} == 1",
        "Its relay is down": f"{view(relay.RELAY_UP)} == 0",
        "Several namespaces share its name and its baseline": (
            f"max {by()} ({view(monitor.NAMESPACES)}) > 1"
        ),
    }
    found = " or ".join(
        f'label_replace({series}, "fault", "{fault}", "", "")' for fault, series in faults.items()
    )
    return table(
        "What is down",
        "Each part of a replica or a deployment that does not work now.",
        [
            NAMESPACE,
            Column("deployment", "Deployment"),
            Column("instance", "Instance"),
            Column("pod", "Pod"),
            Column("fault", "Fault"),
            Column("hook", "Hook"),
        ],
        prom(f"group {by('instance, pod, fault, hook')} ({found})"),
        height=6,
        empty="None that Specwatch can see",
        sort_by="Fault",
    )


def _an_hour(view: View, counter: Metric, label: str = "") -> g.Target:
    """For what is too rare to show as a rate."""
    legend = f"{WHERE}: {{{{{label}}}}}" if label else WHERE
    return prom(f"sum {by(label)} (increase({view(counter)}[1h]))", legend)


def _serving(view: View) -> list[g.Panel]:
    return [
        graph(
            "Relays up",
            "The share that takes requests. Clients of the others cannot reach their engine.",
            "percentunit",
            prom(f"avg {by()} ({view(relay.RELAY_UP)})", WHERE),
            empty=_NEEDS_RELAY,
            limits=(0, 1),
        ),
        graph(
            "Relay restarts",
            "In the last hour. Each failed the requests that were in flight.",
            "short",
            _an_hour(view, relay.RELAY_RESTARTS),
            empty=_NEEDS_RELAY,
            at_least=3,
        ),
        graph(
            "Fallback",
            "Pods that left their draft, that could not for want of a standby, or that are held.",
            "short",
            prom(f"sum {by()} ({view(fallback.FALLBACK_ACTIVE)})", f"{WHERE}: on the fallback"),
            prom(f"sum {by()} (1 - {view(fallback.STANDBY_READY)})", f"{WHERE}: no standby"),
            prom(
                f"max {by('cause')} ({view(fallback.FALLBACK_HELD)})", WHERE + ": held, {{cause}}"
            ),
            empty="Needs a fallback",
            at_least=1,
        ),
    ]


def _sight(view: View) -> list[g.Panel]:
    return [
        graph(
            "Coverage",
            "Verify steps seen over those that the engine counted, on the worst replica.",
            "percentunit",
            prom(f"min {by()} ({view(collector.COVERAGE)})", WHERE),
            empty=f"{NEEDS_SIDECAR}, and traffic",
            marks=((None, "transparent"), (0.8, "orange")),
        ),
        graph(
            "Requests not scored",
            "They are unlike any in the baseline, so drift in them goes unseen.",
            "percentunit",
            prom(f"max {by()} ({view(monitor.UNSCORED)})", WHERE),
            empty=f"{NEEDS_SIDECAR}, and a baseline",
            limits=(0, 1),
            marks=((None, "transparent"), (0.5, "orange")),
        ),
        graph(
            "Detector's lag",
            "How long records wait to be judged, and how old the last reading of Prometheus is.",
            "s",
            prom(f"min {by()} ({view(monitor.DETECTOR_LAG)})", WHERE),
            prom(f"time() - max({view(fleet.PROMETHEUS_READ_UNTIL)} > 0)", "reading Prometheus"),
            empty=_NO_MONITOR,
            at_least=30,
        ),
        graph(
            "Probes",
            "Sent in the last hour. While they fail, drift may go unconfirmed.",
            "short",
            _an_hour(view, probes.PROBES, "result"),
            empty="Needs probes",
        ),
        graph(
            "Reading Prometheus",
            "1 while the monitor gets no engine's counters, and replicas whose samples stopped.",
            "short",
            prom(f"1 - max({view(fleet.PROMETHEUS_UP)})", "failing"),
            prom(f"max {by()} ({view(fleet.PROMETHEUS_STALE_REPLICAS)})", f"{WHERE}: stale"),
            empty="Needs `monitor --prometheus`",
            at_least=1,
        ),
        graph(
            "Detector's errors",
            "In the last hour. Each is a bug in Specwatch, and the monitor's log has its cause.",
            "short",
            _an_hour(view, monitor.DETECTOR_ERRORS),
            empty=_NO_MONITOR,
            at_least=1,
        ),
    ]


def _records(view: View) -> list[g.Panel]:
    def total(metric: Metric, label: str = "") -> str:
        return f"sum by ({label}) ({per_second(view(metric))})"

    unread = total(relay.RELAY_UNOBSERVED, "reason")
    unread = f'label_replace({unread}, "reason", "relay: $1", "reason", "(.*)")'
    return [
        graph(
            "Records a second",
            "Shipped by the picked collectors, and what the monitor made of all that it got.",
            "short",
            prom(total(collector.RECORDS_SHIPPED), "shipped"),
            prom(total(monitor.RECORDS_INGESTED, "result"), "{{result}}"),
            empty=_NO_COLLECTOR,
            colours={
                "shipped": "blue",
                "duplicate": "yellow",
                "accepted": "green",
                "rejected": "red",
            },
        ),
        graph(
            "Records lost a second",
            "Dropped on the way, or relayed without being read. Serving is not affected.",
            "short",
            prom(f"{total(collector.RECORDS_DROPPED, 'reason')} or {unread}", "{{reason}}"),
            at_least=1,
            empty=_NO_COLLECTOR,
        ),
        graph(
            "Fullest spool",
            "Records that wait on a collector's disk. It grows while the monitor is away.",
            "bytes",
            prom(f"max {by()} ({view(collector.SPOOL_BYTES)})", WHERE),
            at_least=2**20,
            empty=_NO_COLLECTOR,
        ),
    ]


def _cost(view: View) -> list[g.Panel]:
    def busiest(series: str) -> g.Target:
        roles = f"group by (job, instance, role) ({view(BUILD_INFO)})"
        return prom(
            f"max by (role) ({roles} * on (job, instance) group_left () {series})", "{{role}}"
        )

    steps = view.rate(collector.STEP_DURATION, suffix="_sum")
    return [
        graph(
            "The tap's share of a step",
            "Time that the tap takes inside the engine, over the time of the engine's steps.",
            "percentunit",
            prom(
                f"{view.rate(collector.TAP_BUSY)} / ({steps} > 0)",
                WHERE,
            ),
            empty=NEEDS_TAP,
            at_least=0.02,
        ),
        graph(
            "CPU",
            "Of the busiest process in each role, less the relay's. 100% is one core.",
            "percentunit",
            busiest(per_second(view.at("process_cpu_seconds_total"))),
            empty="Needs Linux",
        ),
        graph(
            "Memory",
            "Resident, of the largest process in each role.",
            "bytes",
            busiest(view.at("process_resident_memory_bytes")),
            empty="Needs Linux",
        ),
    ]
