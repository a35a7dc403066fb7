"""Put the five checks together."""

from collections.abc import Sequence
from typing import Literal

from specwatch.drift.findings.traffic_words import listed
from specwatch.drift.gate import acceptance, errors, outputs, replicas, timing
from specwatch.drift.gate.evidence import GateEvidence
from specwatch.drift.gate.figures import (
    NAMES,
    Aspect,
    Check,
    GateDecision,
    GateSide,
    Limits,
    LiveAcceptance,
    Observed,
    weigh,
)
from specwatch.drift.stats.probe_pairs import Paired
from specwatch.finding import Estimate
from specwatch.record import Record

_HARMS: dict[Aspect, str | None] = {
    "acceptance": "A loss of {}",
    "outputs": "Looping in a further {} of outputs",
    "errors": None,
    "time_per_token": "A slowdown of {}",
    "time_to_first_token": "A slowdown of {}",
}


def decide(
    evidence: GateEvidence,
    limits: Limits,
    stable_problem: str | None = None,
    canary_problem: str | None = None,
) -> GateDecision:
    """A side with a problem never passes: it may have broken down half way."""
    found, paired, live, length = _examine(evidence, limits)
    for aspect, figure in replicas.bad_ones(evidence, lambda own: _examine(own, limits)[0]):
        found[aspect].figures.append(figure)
    needed = {"acceptance", "outputs"} if outputs.are_known(evidence) else {"acceptance"}
    checks = {
        aspect: weigh(own, _HARMS[aspect], needed=aspect in needed) for aspect, own in found.items()
    }
    sides = {"stable": stable_problem, "canary": canary_problem}
    verdict, reason = _conclude(checks, [f"{name}: {why}" for name, why in sides.items() if why])
    moved = _moved(paired, checks["acceptance"])
    if paired and moved and verdict != "pass":
        reason = f"{reason} {paired.on_outputs()}"
    return GateDecision(
        verdict=verdict,
        reason=reason,
        checks=checks,
        moved=moved,
        probes=paired,
        live=live,
        output_length_change_ratio=length,
        bad_replicas=sorted({f.replica for c in checks.values() for f in c.figures if f.replica}),
        stable=_side([pair.stable for pair in evidence.pairs], evidence.stable, stable_problem),
        canary=_side([pair.canary for pair in evidence.pairs], evidence.canary, canary_problem),
    )


def _examine(
    evidence: GateEvidence, limits: Limits
) -> tuple[dict[Aspect, Observed], Paired | None, LiveAcceptance | None, Estimate | None]:
    accepted, paired, live = acceptance.examine(evidence, limits.max_loss)
    health, length = outputs.examine(evidence)
    found: dict[Aspect, Observed] = {
        "acceptance": accepted,
        "outputs": health,
        "errors": errors.examine(evidence),
        "time_per_token": timing.examine(evidence, timing.PER_TOKEN, limits.max_slowdown),
        "time_to_first_token": timing.examine(evidence, timing.FIRST_TOKEN, limits.max_slowdown),
    }
    return found, paired, live, length


def _conclude(
    checks: dict[Aspect, Check], problems: list[str]
) -> tuple[Literal["pass", "fail", "unknown"], str]:
    def names(aspects: list[Aspect]) -> str:
        return listed([NAMES[aspect] for aspect in aspects])

    def having(verdict: str) -> list[Aspect]:
        return [aspect for aspect, check in checks.items() if check.verdict == verdict]

    if failed := having("fail"):
        return "fail", f"The canary fails on {names(failed)}. {checks[failed[0]].figures[0].text}"
    if problems:
        return "unknown", "; ".join(problems) + "."
    if doubts := [aspect for aspect, check in checks.items() if check.holds_up]:
        return (
            "unknown",
            f"The evidence does not settle {names(doubts)}. {checks[doubts[0]].reason}",
        )
    unjudged = f" Not judged: {names(left)}." if (left := having("not_judged")) else ""
    return "pass", f"The canary passes on {names(having('pass'))}.{unjudged}"


def _moved(paired: Paired | None, accepted: Check) -> Literal["target", "draft"] | None:
    if paired is None or paired.outputs_changed is None:
        return None
    if paired.outputs_changed:
        return "target"
    fell = any(f.source == "probes" and f.is_sure and f.objects for f in accepted.figures)
    return "draft" if fell and not paired.degenerate else None


def _side(probes: Sequence[Record], requests: Sequence[Record], problem: str | None) -> GateSide:
    answered = list({id(record): record for record in probes if record.probe}.values())
    known = [record for record in (*requests, *answered) if record.tally()]
    last = known[-1] if known else GateSide()
    return GateSide(
        target=last.target,
        draft=last.draft,
        method=last.method,
        k=last.k,
        probes=len(answered),
        requests=len(requests),
        replicas=sorted({record.replica for record in (*requests, *answered) if record.replica}),
        newest_at=max((record.ts for record in (*requests, *answered)), default=None),
        problem=problem,
    )
