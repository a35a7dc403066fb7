"""Alerts for when Specwatch cannot see. Losing sight of a deployment pages; of a part, tickets."""

from collections.abc import Iterator
from functools import partial

from specwatch.alerts import presence
from specwatch.alerts.engines import stalled
from specwatch.alerts.presence import POD
from specwatch.alerts.rule import DEPLOYMENT, THIS_DEPLOYMENT, Alert, examples, stays_under
from specwatch.catalogue import collector, monitor, probes, rules
from specwatch.promql import PLACE, Scope

_MONITOR_FAULTS = ("SpecwatchMonitorDown", "SpecwatchStoreDown")
_NO_RECORDS = (*_MONITOR_FAULTS, "SpecwatchCollectorsDown", "SpecwatchMonitorUnreachable")
_SILENT_S = 120
_page = partial(Alert, kind="blind", severity="page")
_ticket = partial(Alert, kind="blind", severity="ticket")


def pages(at: Scope) -> Iterator[Alert]:
    up, never_seen = at(rules.MONITOR_UP), at.at_home(f"absent({presence.monitors(at)})")
    yield _page(
        name="SpecwatchMonitorDown",
        per_deployment=False,
        expr=f"group by (namespace) (\n{presence.without_monitor(at)}\n"
        f"or {never_seen} unless on () {at(rules.WATCHED)}\n)",
        wait="5m",
        spares=f"(min_over_time({up}[10m]) == 1 and {up} offset 10m and {up})",
        summary="Specwatch's monitor is down, so drift goes unseen",
        description="Prometheus has not reached it for 5 minutes. Serving is not affected, and "
        "collectors keep their records on disk. Read its log and start it again.",
    )
    yield _page(
        name="SpecwatchStoreDown",
        per_deployment=False,
        expr=presence.watched_by(at, f"max by (namespace) ({at(monitor.STORE_UP)}) == 0"),
        wait="5m",
        summary="Specwatch cannot write to its database, so drift goes unseen",
        description="Writes have failed for 5 minutes. Serving is not affected, and collectors "
        "keep their records on disk. The monitor's log has the database's error.",
    )
    yield _collectors_down(at)
    yield _page(
        name="SpecwatchMonitorUnreachable",
        expr=f"avg by ({PLACE}) ({at(collector.MONITOR_REACHABLE)}) <= 0.5",
        wait="10m",
        part_of=_MONITOR_FAULTS,
        summary=f"{DEPLOYMENT}: records do not reach the monitor, so drift goes unseen",
        description="For 10 minutes the monitor has taken nothing from "
        + examples(f"{at(collector.MONITOR_REACHABLE, THIS_DEPLOYMENT)} == 0", "instance")
        + ". A collector's log says why: look for a wrong URL or token.",
    )
    yield _page(
        name="SpecwatchDetectorBehind",
        expr=f"min by ({PLACE}) ({at(monitor.DETECTOR_LAG)}) > 300",
        wait="15m",  # it catches up on the spools after an outage
        part_of=_MONITOR_FAULTS,
        summary=f"{DEPLOYMENT}: the detector has fallen behind, so drift goes unseen",
        description="Records have waited {{ $value | humanizeDuration }} to be judged. "
        "Read the monitor's log, and see whether it or its database is short of CPU.",
    )


def _collectors_down(at: Scope) -> Alert:
    def silent(*matchers: str) -> str:
        return f"time() - {at(monitor.COLLECTOR_LAST_SEEN, *matchers)}"

    scraped = presence.collectors_seen(at).replace("\n", "\n" + 12 * " ")
    down_here = (
        f"{at(rules.COLLECTOR_UP, THIS_DEPLOYMENT)} == 0 or on ({PLACE}) label_replace("
        f'{silent(THIS_DEPLOYMENT)} > {_SILENT_S}, "instance", "$1", "replica", "(.*)")'
    )
    return _page(
        name="SpecwatchCollectorsDown",
        # The second half is for collectors that left Prometheus's list without saying goodbye.
        # It reads the store, in which all fall silent when that cannot be written.
        # Under `specwatch up` the collector is the monitor too, which has its own alert.
        expr=f"""
            avg by ({PLACE}) (
              {at(rules.COLLECTOR_UP)} unless on ({POD}) {at(rules.MONITOR_UP)}
            ) <= 0.5
            or min by ({PLACE}) ({silent()}) > {_SILENT_S}
            unless on ({PLACE}) {scraped} == 1
            unless on (namespace) {at.firing('alertname="SpecwatchStoreDown"')}
            """,
        wait="6m",
        summary=f"{DEPLOYMENT}: half of the collectors or more are down, so it is not watched",
        description=f"No answer for 6 minutes from {examples(down_here, 'instance')}. "
        "First see whether the engines still serve: a relay takes its traffic down with it.",
    )


def tickets(at: Scope) -> Iterator[Alert]:
    yield from _lost_records(at)
    yield from _unjudged_traffic(at)
    yield _probes_failing(at)
    yield _namespaces_mixed(at)


def _lost_records(at: Scope) -> Iterator[Alert]:
    def cut_off(*matchers: str) -> str:
        return "\nor ".join(
            stays_under(at(series, *matchers), 0.5, "30m")
            for series in (rules.COLLECTOR_UP, collector.MONITOR_REACHABLE)
        )

    yield _ticket(
        name="SpecwatchSomeCollectorsDown",
        expr=f"group by ({PLACE}) (\n{cut_off()}\n)",
        keep="15m",
        part_of=_NO_RECORDS,
        summary=f"{DEPLOYMENT}: a replica is not watched",
        description="Down, or cut off from the monitor, for most of the last 30 minutes: "
        f"{examples(cut_off(THIS_DEPLOYMENT), 'instance')}. Read its collector's log.",
    )

    def untapped(*matchers: str) -> str:
        return (
            f"max_over_time({at(collector.TAP_CONNECTED, *matchers)}[10m]) == 0\n"
            f"and min_over_time({at(collector.ENGINE_UP, *matchers)}[10m]) == 1\n"
            f"and {at(collector.ENGINE_UP, *matchers)} offset 10m"
        )

    yield _ticket(
        name="SpecwatchTapDisconnected",
        expr=f"group by ({PLACE}) (\n{untapped()}\n)",
        summary=f"{DEPLOYMENT}: an engine serves, but its tap is silent",
        description=f"For 10 minutes, on {examples(untapped(THIS_DEPLOYMENT), 'instance')}. "
        "Search the engine's log for `specwatch`: the tap says why it turned itself off.",
    )

    failed = at(collector.TAP_HOOK_FAILED, THIS_DEPLOYMENT) + " == 1"
    yield _ticket(
        name="SpecwatchTapHookFailed",
        expr=f"group by ({PLACE}) ({at(collector.TAP_HOOK_FAILED)} == 1)",
        wait="5m",
        keep="15m",
        summary=f"{DEPLOYMENT}: a part of the tap does not fit the engine's release",
        description=f"The hook {examples(failed, 'hook')} is off on "
        f"{examples(failed, 'instance')}. Serving is not affected. Upgrade Specwatch.",
    )

    def uncovered(*matchers: str) -> str:
        return presence.serving(at, stays_under(at(collector.COVERAGE, *matchers), 0.8, "30m"))

    yield _ticket(
        name="SpecwatchCoverageLow",
        expr=f"min by ({PLACE}) (\n{uncovered()}\nunless on ({POD}) (\n{untapped()}\n)\n)",
        wait="10m",
        keep="15m",
        summary=f"{DEPLOYMENT}: much of an engine's work goes unseen",
        description="As little as {{ $value | humanizePercentage }} of verify steps were seen over "
        f"30 minutes, on {examples(uncovered(THIS_DEPLOYMENT), 'instance')}. "
        "Look for clients that go around the relay.",
    )

    def dropped(*matchers: str) -> str:
        return f"increase({at(collector.RECORDS_DROPPED, *matchers)}[15m])"

    yield _ticket(
        name="SpecwatchRecordsDropped",
        expr=f"""
            sum by ({PLACE}) ({dropped()}) >= 10
            unless sum by ({PLACE}) ({dropped()})
              < 0.01 * sum by ({PLACE}) (increase({at(collector.REQUESTS)}[15m]))
            """,
        wait="20m",  # longer than the window, so one burst at a restart is not enough
        keep="15m",
        summary=f"{DEPLOYMENT}: records are being lost",
        description='{{ $value | printf "%.0f" }} in 15 minutes, for the reason '
        f"{examples(f'{dropped(THIS_DEPLOYMENT)} > 0', 'reason')}, on "
        f"{examples(f'{dropped(THIS_DEPLOYMENT)} > 0', 'instance')}. Read the collector's log.",
    )


def _unjudged_traffic(at: Scope) -> Iterator[Alert]:
    yield _ticket(
        name="SpecwatchDetectorErrors",
        expr=f"sum by ({PLACE}) (increase({at(monitor.DETECTOR_ERRORS)}[1h])) > 0",
        wait="30m",
        summary=f"{DEPLOYMENT}: the detector failed on some records",
        description="It happened within the last hour, and is a bug in Specwatch. "
        "The monitor's log has the traceback.",
    )
    yield _ticket(
        name="SpecwatchTrafficUnscored",
        expr=f"max by ({PLACE}) ({at(monitor.UNSCORED)}) > 0.5",
        wait="1h",
        keep="30m",
        summary=f"{DEPLOYMENT}: most traffic is unlike the baseline's, so drift in it goes unseen",
        description="For an hour, {{ $value | humanizePercentage }} of requests were not scored. "
        "If this traffic is here to stay and is healthy, run `specwatch baseline adopt VERSION`.",
    )
    yield _ticket(
        name="SpecwatchSloWithoutData",
        expr=f"group by ({PLACE}) ({at(rules.SLO_BLIND)})",
        wait="30m",
        keep="30m",
        part_of=(*_NO_RECORDS, "SpecwatchDetectorBehind"),
        summary=f"{DEPLOYMENT}: an SLO cannot be counted, so it may be missed unseen",
        description="Not counted in full: "
        f"{examples(at(rules.SLO_BLIND, THIS_DEPLOYMENT), 'slo')}. "
        "The monitor's overview says why.",
    )
    progress, makes_tokens = at(monitor.BASELINE_PROGRESS), at(collector.ROLE, 'role!="prefill"')
    yield _ticket(
        name="SpecwatchBaselineNotLearned",
        expr=f"""
            max by ({PLACE}) ({progress}) < 1
            and on ({PLACE}) last_over_time({progress}[1h] offset 1d)
            unless on ({PLACE}) max_over_time({progress}[1d]) >= 1
            unless on ({PLACE}) ({at(collector.ROLE)} unless on ({PLACE}) {makes_tokens})
            """,
        keep="30m",
        part_of=_NO_RECORDS,
        summary=f"{DEPLOYMENT}: there is still no baseline, so drift goes unseen",
        description="After a day it is {{ $value | humanizePercentage }} learned. "
        "See that speculation is on and that requests arrive.",
    )
    nothing = at.at_home(f"absent({at(rules.DEPLOYMENT)})")
    yield _ticket(
        name="SpecwatchNothingWatched",
        per_deployment=False,
        expr=f"group by (namespace) (\n{presence.idle_monitors(at)}\n"
        f"or {nothing} unless on () {presence.monitors(at)}\n)",
        wait="1h",
        part_of=("SpecwatchMonitorDown", "SpecwatchStoreDown", "SpecwatchPrometheusUnreadable"),
        summary="Specwatch watches no deployment",
        description="For an hour no collector has been seen. "
        "See that collectors run, and that `alerting.selector` matches their series.",
    )


def _probes_failing(at: Scope) -> Alert:
    """`specwatch_probes_usable` alone would fire for good on a busy engine with counters only."""

    def failing(*matchers: str) -> str:
        failed, ok = (at(probes.PROBES, f'result="{name}"', *matchers) for name in ("failed", "ok"))
        return (
            f"increase({failed}[30m]) > 0\n"
            f"and increase({failed}[30m] offset 30m) > 0\n"
            f"and ignoring (result) {at(probes.PROBES_USABLE, *matchers)} == 0\n"
            f"unless ignoring (result) increase({ok}[1h]) > 0\n"
            f"unless on ({POD}) ({stalled(at)} or {at(collector.ENGINE_UP)} == 0)"
        )

    return _ticket(
        name="SpecwatchProbesFailing",
        expr=f"group by ({PLACE}) (\n{failing()}\n)",
        keep="15m",
        summary=f"{DEPLOYMENT}: the engine answers no probe, so drift may go unconfirmed",
        description=f"Every probe has failed on {examples(failing(THIS_DEPLOYMENT), 'instance')}. "
        "The collector's log says why: look for a missing SPECWATCH_UPSTREAM_TOKEN.",
    )


def _namespaces_mixed(at: Scope) -> Alert:
    return _ticket(
        name="SpecwatchNamespacesMixed",
        expr=f"max by ({PLACE}) ({at(monitor.NAMESPACES)}) > 1",
        wait="2m",
        summary=f"{DEPLOYMENT}: several namespaces share this name, and so one baseline",
        description="Collectors of {{ $value }} namespaces post it to one monitor, so one may "
        "hide the drift of another. Give each namespace its own `deployment`.",
    )


WATCHDOG = Alert(
    name="SpecwatchWatchdog",
    kind="watchdog",
    severity="none",  # kube-prometheus-stack mutes `info`
    per_deployment=False,
    expr="vector(1)",
    keep=None,
    summary="Specwatch's rules are evaluated, and their alerts are delivered",
    description="This always fires. Send it to a service that calls you when it stops.",
)
