"""What the gate says, and the one rule by which it weighs figures."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from specwatch.drift.stats.probe_pairs import Paired
from specwatch.finding import Estimate

Aspect = Literal["acceptance", "outputs", "errors", "time_per_token", "time_to_first_token"]
NAMES: dict[Aspect, str] = {
    "acceptance": "acceptance",
    "outputs": "output health",
    "errors": "errors",
    "time_per_token": "time per token",
    "time_to_first_token": "time to first token",
}
SURE_P = 0.001
"""Of each figure. A gate pages nobody, so it has no budget."""
_HINT_P = 0.025


class Limits(msgspec.Struct, frozen=True):
    max_loss: float = 0.05
    max_slowdown: float = 0.1


class Figure(msgspec.Struct, frozen=True, kw_only=True):
    """What one source of evidence says of one aspect."""

    source: Literal["probes", "live"]
    text: str
    harm: Estimate
    """How much worse the canary is, as a share; below 0 it is better."""
    limit: float
    p: float
    """The chance of so much harm from an equal canary."""
    may_fail: bool = True
    """False where something other than the canary could have caused the harm."""
    may_pass: bool = True
    """False where the source could have missed harm."""
    replica: str | None = None
    usual_s: float | None = None
    """The stable's time, where a least difference in seconds sets the limit."""

    def size(self, harm: float) -> str:
        if self.usual_s is None:
            return f"{round(100 * harm, 1):g}%"
        return f"{round(1000 * harm * self.usual_s, 2):g} ms"

    @property
    def is_sure(self) -> bool:
        return self.p <= SURE_P

    @property
    def fails(self) -> bool:
        return self.may_fail and self.is_sure and self.harm.value > self.limit

    @property
    def objects(self) -> bool:
        """It lies past the limit, or shows a sure harm that may."""
        return (self.harm.high if self.is_sure else self.harm.value) > self.limit

    @property
    def rules_out(self) -> float | None:
        """Prompts run out, so probes that show no sign of harm need only rule out twice as much."""
        slack = 2 if self.source == "probes" and self.p > _HINT_P else 1
        bounds = (self.limit, slack * self.limit) if self.may_pass else ()
        return next((bound for bound in bounds if self.harm.high < bound), None)


class Observed(msgspec.Struct):
    """All that is known of one aspect. Notes are sentences on what gave no figure."""

    figures: list[Figure] = []
    notes: list[str] = []


class Check(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Literal["pass", "fail", "not_judged"]
    reason: str
    holds_up: bool = False
    """Whether it keeps the gate from passing."""
    wants_probes: bool = False
    """Whether more probes could say more."""
    figures: Sequence[Figure] = ()


class LiveAcceptance(msgspec.Struct, frozen=True, kw_only=True):
    """The acceptance of recent traffic, like for like."""

    stable_requests: int
    canary_requests: int
    like_for_like: Estimate
    length_change_ratio: Estimate
    significant: bool
    controlled: bool
    """False where requests have neither labels nor features to tell their kind."""


class GateSide(msgspec.Struct, frozen=True, kw_only=True):
    target: str | None = None
    draft: str | None = None
    method: str | None = None
    k: int | None = None
    probes: int = 0
    requests: int = 0
    replicas: list[str] = []
    newest_at: float | None = None
    """The time of its newest request or probe."""
    problem: str | None = None
    """Why its evidence is incomplete."""


class GateDecision(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Literal["pass", "fail", "unknown"]
    reason: str
    checks: dict[Aspect, Check]
    moved: Literal["target", "draft"] | None = None
    probes: Paired | None = None
    live: LiveAcceptance | None = None
    output_length_change_ratio: Estimate | None = None
    bad_replicas: list[str] = []
    stable: GateSide
    canary: GateSide

    @property
    def wants_probes(self) -> bool:
        return self.verdict != "fail" and any(c.wants_probes for c in self.checks.values())


def weigh(found: Observed, harm: str | None, *, needed: bool) -> Check:
    """One figure is enough to fail or to hold up a canary, whatever the others say.

    A pass needs a figure that rules out the `harm`, a phrase with a place for its size. With None,
    it is enough that no figure objects. An aspect that is not `needed` may go unjudged.
    """
    figures = sorted(found.figures, key=lambda figure: (not figure.fails, not figure.objects))
    said = [figure.text for figure in figures] + found.notes
    bounds = [(bound / f.limit, f.size(bound)) for f in figures if (bound := f.rules_out)]
    probed = any(figure.source == "probes" for figure in figures)
    verdict: Literal["pass", "fail", "not_judged"] = "not_judged"
    if any(figure.fails for figure in figures):
        verdict, holds_up, wants_probes = "fail", True, False
    elif objections := [figure for figure in figures if figure.objects]:
        holds_up, wants_probes = True, any(figure.source == "probes" for figure in objections)
        size = objections[0].size(objections[0].limit)
        said.append(f"It is not surely within the limit of {size}, nor surely at fault.")
    elif figures and harm is None:
        verdict, holds_up, wants_probes = "pass", False, False
    elif bounds and harm:
        slack, size = min(bounds)
        verdict, holds_up, wants_probes = "pass", False, slack > 1
        said.append(f"{harm.format(size)} is ruled out.")
    else:
        holds_up = needed
        wants_probes = probed and (needed or any(figure.may_pass for figure in figures))
        if harm and (able := [figure for figure in figures if figure.may_pass]):
            said.append(f"{harm.format(able[0].size(able[0].limit))} is still possible.")
    return Check(
        verdict=verdict,
        reason=" ".join(said),
        holds_up=holds_up,
        wants_probes=wants_probes,
        figures=figures,
    )


def with_interval(change: Estimate) -> str:
    return f"{change.value:+.1%} ({change.low:+.1%} to {change.high:+.1%})"
