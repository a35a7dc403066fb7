"""The judgements on one pod: is it in trouble, would the fallback be faster, is it well again?"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from specwatch.finding import Finding
from specwatch.ingest import FallbackReport
from specwatch.monitor.fallback.evidence import RecentAcceptance
from specwatch.monitor.fallback.state import Assignment
from specwatch.monitor.payoff.estimate import Payoff
from specwatch.monitor.store.timing import NO_SPECULATION
from specwatch.settings.fallback import FallbackSettings

REQUESTS_TO_CLEAR = 400
"""Only traffic closes a finding that traffic opened, so a pod that returns gets so many first."""
RECOVERY_MARGIN = 1.1
WORTH_A_SWITCH = 1.05
MAY_STILL_PAY = "the draft may still pay; a `payoff` curve would tell"


class ObservedPod(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of a pod whose collector reports."""

    report: FallbackReport
    evidence: RecentAcceptance = RecentAcceptance()
    findings: tuple[Finding, ...] = ()
    """The open ones that page and name it."""

    def evidence_at(self, place: Assignment) -> RecentAcceptance:
        """On its draft, since it last switched."""
        return self.evidence.since(place.since, self.report.restarts_with)


class Speeds(msgspec.Struct, frozen=True, kw_only=True):
    """What was measured, at the batch size at which the draft mostly runs."""

    break_even_length: float | None = None
    fallback_speedup: float | None = None


class Trouble(NamedTuple):
    cause: str
    only_slow: bool = True
    """The outputs are sound, so speed may decide."""


def trouble_of(pod: ObservedPod, place: Assignment, settings: FallbackSettings) -> Trouble | None:
    evidence, least = pod.evidence_at(place), settings.min_acceptance_length
    findings = [
        finding
        for finding in pod.findings
        if finding.verdict != "speculation_off"  # it already does without its draft
        and (
            finding.opened_at >= place.since
            or evidence.requests >= REQUESTS_TO_CLEAR
            or (evidence.probes and evidence.probes.troubled)
        )
    ]
    if findings:
        worst = max(findings, key=lambda finding: finding.verdict == "degenerate_output")
        return Trouble(f"{worst.verdict} {worst.id} is open", worst.verdict != "degenerate_output")
    if evidence.length is not None and evidence.length < least:
        return Trouble(f"acceptance length is {evidence.length:.2f}, under {least:g}")
    return None


def probes_pass(pod: ObservedPod, place: Assignment, settings: FallbackSettings) -> bool | None:
    """None until a round has run since the pod last switched."""
    if (probes := pod.evidence_at(place).probes) is None:
        return None
    least = 1 + (settings.min_acceptance_length - 1) * RECOVERY_MARGIN
    return not probes.troubled and (probes.length is None or probes.length >= least)


def length_in_trouble(pod: ObservedPod, place: Assignment) -> float | None:
    """The pod's own, since its trouble began: the deployment's estimate mixes in healthy times."""
    evidence = pod.evidence_at(place)
    recent = [block for block in evidence.blocks if block.started_at >= (place.trouble_since or 0)]
    blocks = recent or evidence.blocks[-1:] or ([evidence.probes] if evidence.probes else [])
    steps = sum(block.steps for block in blocks)
    return 1 + sum(block.accepted for block in blocks) / steps if steps else None


def weigh(draft: float | None, fallback: float | None, margin: float) -> tuple[bool, str]:
    """Whether the fallback is faster by the margin, and why. Speeds are against plain decoding."""
    if draft is None:
        return True, "the draft's payoff is not measured"
    theirs = "is taken to run at 1.00x" if fallback is None else f"runs at {fallback:.2f}x"
    is_faster = (fallback or 1.0) > margin * draft
    return is_faster, f"the draft runs at {draft:.2f}x of plain decoding and the fallback {theirs}"


def speeds_of(
    deployment: str, method: str | None, estimates: Mapping[tuple[str, ...], Payoff]
) -> Speeds:
    """`method` is the one that pods restart with; a standby reports as `DEPLOYMENT-standby`."""
    drafts: list[tuple[int, str, float]] = []
    fallbacks: list[tuple[int, str, float]] = []
    for (name, its_method, batch), payoff in estimates.items():
        is_ours = name == deployment
        if (is_ours and its_method == method) or (not method and name == f"{deployment}-standby"):
            speedup = 1.0 if its_method == NO_SPECULATION else payoff.speedup
            fallbacks += [(payoff.requests, batch, speedup)] if speedup else []
        elif is_ours and payoff.break_even_length:
            drafts.append((payoff.requests, batch, payoff.break_even_length))
    _, usual_batch, break_even_length = max(drafts, default=(0, None, None))
    alike = [each for each in fallbacks if each[1] == usual_batch] or fallbacks
    speedup = 1.0 if method == NO_SPECULATION else round(max(alike)[2], 2) if alike else None
    return Speeds(break_even_length=break_even_length, fallback_speedup=speedup)
