"""Does the canary fail more requests?"""

from specwatch.drift.gate.evidence import MIN_LIVE_REQUESTS, GateEvidence
from specwatch.drift.gate.figures import Observed
from specwatch.drift.gate.shares import share_figure
from specwatch.drift.stats.probe_pairs import MIN_PAIRS

_LIMIT = 0.01


def examine(evidence: GateEvidence) -> Observed:
    found = Observed()
    _add_probes(found, evidence)
    _add_live(found, evidence)
    if not found.figures:
        found.notes.append("Too few requests have a known outcome.")
    return found


def _add_probes(found: Observed, evidence: GateEvidence) -> None:
    outcomes = [(pair.stable.outcome, pair.canary.outcome) for pair in evidence.pairs]
    # A prompt that both refuse is too long for both.
    outcomes = [pair for pair in outcomes if pair != ("client_error", "client_error")]
    if evidence.sent_in_turns and len(outcomes) >= MIN_PAIRS:
        stable, canary = (
            [outcome in ("server_error", "client_error") for outcome in side]
            for side in zip(*outcomes, strict=True)
        )
        found.figures.append(share_figure("probes", "probes failed", stable, canary, _LIMIT))


def _add_live(found: Observed, evidence: GateEvidence) -> None:
    sides = [[r.outcome for r in side if r.outcome] for side in (evidence.stable, evidence.canary)]
    if not all(sides):
        return
    stable, canary = ([outcome == "server_error" for outcome in side] for side in sides)
    failed = share_figure("live", "live requests failed", stable, canary, _LIMIT)
    if failed.fails or min(map(len, sides)) >= MIN_LIVE_REQUESTS:
        found.figures.append(failed)
    # Clients cause these too, but so does a canary with a shorter context or without an adapter.
    stable, canary = ([outcome == "client_error" for outcome in side] for side in sides)
    what = "live requests were refused"
    refused = share_figure("live", what, stable, canary, _LIMIT, may_fail=False)
    if refused.is_sure and refused.harm.value > refused.limit:
        found.figures.append(refused)
