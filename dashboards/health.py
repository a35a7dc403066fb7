"""Can Specwatch see, and what does it cost?"""

from grafanalib import core as g

from specwatch.catalogue import collector, fleet, monitor, relay, rules
from specwatch.catalogue.metric import BUILD_INFO
from specwatch.dashboards.board import board
from specwatch.dashboards.panels import Json, graph, prom, stat
from specwatch.dashboards.view import NEEDS_RULES, NEEDS_SIDECAR, NEEDS_TAP, View

_NO_MONITOR, _NO_COLLECTOR = "No monitor", "No collector"


def dashboard(view: View) -> Json:
    return board(
        "health",
        "Health",
        "Whether Specwatch itself is up, how much it sees, and what it costs.",
        {
            "": _parts(view),
            "How much it sees": _sight(view),
            "The way of the records": _records(view),
            "What it costs": _cost(view),
        },
        variables=view.variables(several_deployments=True),
        annotations=view.annotations(),
    )


def _parts(view: View) -> list[g.Panel]:
    def share(title: str, description: str, series: str, empty: str) -> g.Panel:
        steps = ((None, "red"), (0.51, "orange"), (1, "green"))
        target = prom(f"floor(100 * avg({series})) / 100")  # 199 of 200 is not 100%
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


def _sight(view: View) -> list[g.Panel]:
    return [
        graph(
            "Coverage",
            "Verify steps seen over those that the engine counted, on the worst replica.",
            "percentunit",
            prom(f"min by (deployment) ({view(collector.COVERAGE)})", "{{deployment}}"),
            width=8,
            empty=f"{NEEDS_SIDECAR}, and traffic",
            marks=((None, "transparent"), (0.8, "orange")),
        ),
        graph(
            "Requests not scored",
            "They are unlike any in the baseline, so drift in them goes unseen.",
            "percentunit",
            prom(f"max by (deployment) ({view(monitor.UNSCORED)})", "{{deployment}}"),
            width=8,
            empty=f"{NEEDS_SIDECAR}, and a baseline",
            limits=(0, 1),
            marks=((None, "transparent"), (0.5, "orange")),
        ),
        graph(
            "Detector's lag",
            "How long records wait to be judged, and how old the last reading of Prometheus is.",
            "s",
            prom(
                f"min by (deployment) ({view(monitor.DETECTOR_LAG)}) or label_replace("
                f'time() - max({view(fleet.PROMETHEUS_READ_UNTIL)} > 0), "deployment", '
                '"reading Prometheus", "", "")',
                "{{deployment}}",
            ),
            width=8,
            empty=_NO_MONITOR,
            at_least=30,
        ),
    ]


def _records(view: View) -> list[g.Panel]:
    unread = view.rate(relay.RELAY_UNOBSERVED, by="reason")
    unread = f'label_replace({unread}, "reason", "relay: $1", "reason", "(.*)")'
    return [
        graph(
            "Records a second",
            "Shipped by the picked collectors, and what the monitor made of all that it got.",
            "short",
            prom(view.rate(collector.RECORDS_SHIPPED), "shipped"),
            prom(view.rate(monitor.RECORDS_INGESTED, by="result"), "{{result}}"),
            width=8,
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
            prom(f"{view.rate(collector.RECORDS_DROPPED, by='reason')} or {unread}", "{{reason}}"),
            at_least=1,
            width=8,
            empty=_NO_COLLECTOR,
        ),
        graph(
            "Fullest spool",
            "Records that wait on a collector's disk. It grows while the monitor is away.",
            "bytes",
            prom(f"max by (deployment) ({view(collector.SPOOL_BYTES)})", "{{deployment}}"),
            at_least=2**20,
            width=8,
            empty=_NO_COLLECTOR,
        ),
    ]


def _cost(view: View) -> list[g.Panel]:
    def busiest(series: str) -> g.Target:
        roles = f"group by (job, instance, role) ({view(BUILD_INFO)})"
        return prom(
            f"max by (role) ({roles} * on (job, instance) group_left () {series})", "{{role}}"
        )

    steps = view.rate(collector.STEP_DURATION, by="deployment", suffix="_sum")
    return [
        graph(
            "The tap's share of a step",
            "Time that the tap takes inside the engine, over the time of the engine's steps.",
            "percentunit",
            prom(
                f"{view.rate(collector.TAP_BUSY, by='deployment')} / ({steps} > 0)",
                "{{deployment}}",
            ),
            width=8,
            empty=NEEDS_TAP,
            at_least=0.02,
        ),
        graph(
            "CPU",
            "Of the busiest process in each role, less the relay's. 100% is one core.",
            "percentunit",
            busiest(f"rate({view.at('process_cpu_seconds_total')}[$__rate_interval])"),
            width=8,
            empty="Needs Linux",
        ),
        graph(
            "Memory",
            "Resident, of the largest process in each role.",
            "bytes",
            busiest(view.at("process_resident_memory_bytes")),
            width=8,
            empty="Needs Linux",
        ),
    ]
