"""The one table of verdicts, and the rule that gives a signal its verdict.

Alerts, default severities, summaries and links to runbooks are all made from the table. A new
verdict needs its name in `specwatch.finding.Verdict`, a row here, and a runbook.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from specwatch.drift.signal import Signal
from specwatch.finding import IdentityChange, Severity, Verdict

REFIT_MAY_LOSE = 0.10
"""Of acceptance length: what a new target with a new draft may lose without a page."""


class VerdictRow(NamedTuple):
    name: Verdict
    severity: Severity
    """The default, which `drift.severities` overrides."""
    headline: str
    advice: str
    probes: Literal["none", "few", "all"] = "none"
    """Which of the finding's replicas are asked for a round of probes."""
    effect: Literal["lost_acceptance", "bad_output", "no_drafts", "misfit", "doubt", "none"] = (
        "none"
    )
    """What it does to serving, and so which other alerts it explains."""

    @property
    def alert(self) -> str:
        """The name of its alert and of its runbook."""
        return "Specwatch" + self.name.title().replace("_", "")


_ROWS = (
    VerdictRow(
        "traffic_shift",
        "info",
        "The mix of traffic changed",
        "The draft is as good as it was; there is nothing to do.",
    ),
    VerdictRow(
        "unexplained",
        "ticket",
        "Something moved, and the evidence cannot say why",
        "Probes, the tap or the relay can tell skew from a change of traffic.",
        probes="all",
        effect="doubt",
    ),
    VerdictRow(
        "draft_misfit",
        "ticket",
        "The draft serves some traffic badly",
        "Nothing shows that the pair changed. The finding names the traffic to train the draft on.",
        probes="few",
        effect="misfit",
    ),
    VerdictRow(
        "baseline_outdated",
        "ticket",
        "The baseline no longer describes this deployment",
        "The finding says whether the baseline should follow, and gives the command.",
        effect="doubt",
    ),
    VerdictRow(
        "output_changed",
        "ticket",
        "Outputs changed with the version",
        "Read a few answers. Roll back if they are worse, or else adopt the version.",
    ),
    VerdictRow(
        "acceptance_drop",
        "page",
        "Acceptance fell, and neither target nor draft is known to have changed",
        "Restart one affected replica and see whether it recovers.",
        probes="all",
        effect="lost_acceptance",
    ),
    VerdictRow(
        "version_skew",
        "page",
        "The draft no longer matches the target",
        "Roll the change back, or ship a draft that was trained for this target.",
        effect="lost_acceptance",
    ),
    VerdictRow(
        "degenerate_output",
        "page",
        "Far more outputs than usual repeat themselves up to their limit",
        "Read a few answers from an affected replica, and take it out of service if they loop.",
        effect="bad_output",
    ),
    VerdictRow(
        "dead_draft",
        "page",
        "Next to nothing that the draft proposes is accepted",
        "Roll back, or turn speculation off: it only costs time now.",
        effect="lost_acceptance",
    ),
    VerdictRow(
        "speculation_off",
        "page",
        "Replicas generate without drafts, and no fallback ordered it",
        "Restart them with their speculative configuration. If it was meant, run "
        "`specwatch baseline reset`.",
        effect="no_drafts",
    ),
)
VERDICTS: dict[Verdict, VerdictRow] = {row.name: row for row in _ROWS}
"""From the mildest to the gravest. A finding's verdict only ever moves on in this order."""


def gravest(verdicts: Sequence[Verdict]) -> Verdict:
    return max(verdicts, key=list(VERDICTS).index)


def verdict_of(signal: Signal, changes: Sequence[IdentityChange]) -> Verdict:
    """`changes` are those that any detector has seen with this cause."""
    changed = {change.field for change in changes}
    new_weights = changed & {"target", "draft"}
    match signal.claim:
        case "dead":
            return "dead_draft"
        case "degenerate":
            return "degenerate_output"
        case "off":
            return "speculation_off"
        case "changed":
            return "output_changed"
        case "undrafted" | "looping":
            return "unexplained"
        case "misfit":
            return "draft_misfit"
        case "mix_moved":
            return "traffic_shift"
        case "incomparable":
            return "baseline_outdated" if changed else "unexplained"
        case "rose":
            return "baseline_outdated" if signal.grounds or new_weights else "unexplained"
    ratio = signal.length_change_ratio
    surely_lost = -ratio.high if ratio else 0.0
    if "method" in changed or (len(new_weights) == 2 and surely_lost < REFIT_MAY_LOSE):
        return "baseline_outdated"
    if not signal.grounds:
        return "unexplained"
    return "version_skew" if new_weights else "acceptance_drop"
