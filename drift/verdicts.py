"""Name a cause from what the witnesses say of it, and put it in words."""

import shlex
from collections.abc import Sequence

from specwatch.drift.signal import Signal
from specwatch.finding import Finding, IdentityChange, Verdict

GRAVITY: tuple[Verdict, ...] = (
    "traffic_shift",
    "unexplained",
    "draft_misfit",
    "baseline_outdated",
    "acceptance_drop",
    "version_skew",
    "degenerate_output",
    "dead_draft",
)
"""An open finding's verdict only ever moves on in this order."""
_A_LITTLE = 0.10
"""Of acceptance length: what a new target with a new draft may lose without a page."""
_BEYOND_TRAFFIC = 0.15
"""A fall that pages although the requests have neither labels nor features."""
_PLAIN_VERDICTS: dict[str, Verdict] = {
    "dead": "dead_draft",
    "degenerate": "degenerate_output",
    "misfit": "draft_misfit",
    "mix_moved": "traffic_shift",
}
_HEADLINES: dict[Verdict, str] = {
    "version_skew": "The draft no longer matches the target",
    "acceptance_drop": "Acceptance fell, and neither target nor draft is known to have changed",
    "dead_draft": "Next to nothing that the draft proposes is accepted",
    "degenerate_output": "Outputs repeat themselves up to their limit, and nearly all is accepted",
    "baseline_outdated": "The baseline no longer describes this deployment",
    "unexplained": "Something moved, and the evidence cannot say why",
    "draft_misfit": "The draft serves some traffic badly",
    "traffic_shift": "The mix of traffic changed",
}


def verdict_of(signal: Signal, changes: Sequence[IdentityChange]) -> Verdict:
    """`changes` are those that any witness to this cause has seen."""
    if signal.claim in _PLAIN_VERDICTS:
        return _PLAIN_VERDICTS[signal.claim]
    changed = {change.field for change in changes}
    if signal.claim == "incomparable":
        return "baseline_outdated" if changed else "unexplained"
    new_weights = changed & {"target", "draft"}
    if signal.claim == "rose":
        return "baseline_outdated" if signal.grounds or new_weights else "unexplained"
    ratio = signal.length_change_ratio
    surely_lost = -ratio.high if ratio else 0.0
    if "method" in changed or (len(new_weights) == 2 and surely_lost < _A_LITTLE):
        return "baseline_outdated"
    # Where requests cannot be sorted, they are still matched on temperature and lengths.
    matched = bool(signal.segments) and (bool(new_weights) or surely_lost > _BEYOND_TRAFFIC)
    if not (signal.grounds or matched):
        return "unexplained"
    return "version_skew" if new_weights else "acceptance_drop"


def summary_of(finding: Finding, notes: Sequence[str]) -> str:
    sentences = [f"{_HEADLINES[finding.verdict]}."]
    if finding.identity_changes:
        sentences.append(f"Changed: {', '.join(map(_describe, finding.identity_changes))}.")
    if (ratio := finding.length_change_ratio) is not None:
        like = "" if finding.like_for_like is None else ", like for like,"
        way = "down" if ratio.value < 0 else "up"
        low, high = (-ratio.high, -ratio.low) if ratio.value < 0 else (ratio.low, ratio.high)
        sentences.append(
            f"Acceptance length{like} is {way} {abs(ratio.value):.1%} ({low:.1%} to {high:.1%})."
        )
    elif finding.verdict == "traffic_shift" and finding.mix is not None:
        sentences.append(f"That alone moves alpha by {finding.mix:+.3f}.")
    elif finding.observed_alpha is not None:
        sentences.append(f"Alpha is {finding.observed_alpha:.3f}.")
    return " ".join([*sentences, *dict.fromkeys(filter(None, notes))])


def next_command(finding: Finding) -> str:
    if finding.verdict == "baseline_outdated":
        return f"specwatch baseline reset --deployment {shlex.quote(finding.deployment)}"
    return f"specwatch audit explain {finding.id}"


def _describe(change: IdentityChange) -> str:
    if change.after is None:
        return f"{change.field} (was {change.before})"
    return f"{change.field} {change.before} → {change.after}"
