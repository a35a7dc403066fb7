"""The one table of verdicts: the kinds of incident that a finding can be.

Alerts, default severities, summaries, the pages' advice and links to runbooks are made from it.
A new verdict needs its name and its row here, a runbook in alerts/runbooks, and a detector that
gives a `Signal` with that name as its claim.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Verdict = Literal[
    "version_skew",
    "acceptance_drop",
    "dead_draft",
    "speculation_off",
    "degenerate_output",
    "output_changed",
    "baseline_outdated",
    "draft_misfit",
    "unexplained",
    "traffic_shift",
]
Severity = Literal["page", "ticket", "info"]
_Effect = Literal["lost_acceptance", "bad_output", "no_drafts", "none"]


class VerdictRow(NamedTuple):
    name: Verdict
    severity: Severity
    """The default, which `drift.severities` overrides."""
    headline: str
    advice: str
    """The first thing to do, as the alert says it."""
    page_advice: str | None = None
    """For the finding's own page, where `advice` only refers its reader to the finding."""
    probes: Literal["none", "few", "all"] = "none"
    """Which of the finding's replicas are asked for a round of probes."""
    effect: _Effect = "none"
    """What it does to serving, and so which other alerts it explains."""
    may_adopt: bool = False
    """A new baseline may be the answer, and the summary says whether it is."""
    recovered: str = "the replicas recovered"
    gone: str = "the replicas or the version that showed it stopped serving"
    """Both go on from "It ended because"."""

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
        recovered="the mix is as usual again",
        gone="the traffic stopped",
    ),
    VerdictRow(
        "unexplained",
        "ticket",
        "Something moved, and the evidence cannot say why",
        "Probes, the tap or the relay can tell skew from a change of traffic.",
        page_advice="See whether there was a rollout at that time, or new traffic.",
        probes="all",
    ),
    VerdictRow(
        "draft_misfit",
        "ticket",
        "The draft serves some traffic badly",
        "Nothing shows that the pair changed. The finding names the traffic to train the draft on.",
        page_advice="This can wait. Train the draft on that traffic, or accept the cost.",
        probes="few",
        recovered="such requests are served as usual again",
        gone="that traffic stopped",
    ),
    VerdictRow(
        "baseline_outdated",
        "ticket",
        "The baseline no longer describes this deployment",
        "The finding says whether the baseline should follow, and gives the command.",
        page_advice="See that the change was meant, and then let the baseline follow it.",
        may_adopt=True,
    ),
    VerdictRow(
        "output_changed",
        "ticket",
        "Outputs changed with the version",
        "Read a few answers. Roll back if they are worse, or else adopt the version.",
        may_adopt=True,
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
        recovered="the replicas draft again",
        gone="the replicas left, or went to their fallback",
    ),
)
VERDICTS: dict[Verdict, VerdictRow] = {row.name: row for row in _ROWS}
"""From the mildest to the gravest. A finding's verdict only ever moves on in this order."""


def gravest(verdicts: Sequence[Verdict]) -> Verdict:
    return max(verdicts, key=list(VERDICTS).index)
