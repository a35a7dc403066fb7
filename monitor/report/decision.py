"""The three sentences that a report opens with."""

from specwatch.methods import drafts_by_lookup
from specwatch.monitor.report.figures import change, dollars, rough, times
from specwatch.monitor.report.messages import DeploymentReport
from specwatch.verdicts import VERDICTS

_MOST = 0.9
_WORTH_RETRAINING = 0.02
"""Of all verify steps."""


def decision(report: DeploymentReport, *, speculated: bool) -> list[str]:
    if not speculated:
        why = "No request was seen to speculate" if report.requests else "There are no requests"
        return [
            f"{why} in this span, so there is no saving to report.",
            "There is nothing to choose a draft length (k) by.",
            "There is nothing to judge a draft by.",
        ]
    return [_does_it_pay(report), _what_k(report), _retrain(report)]


def _does_it_pay(report: DeploymentReport) -> str:
    speedup, hours, working = report.speedup, report.gpu_hours_saved, report.working
    if not (speedup and report.speedup_interval and working) or hours is None:
        length = report.acceptance_length
        seen = f"each step made {length:.1f} tokens in place of 1, but " if length else ""
        lack = "these requests" if working is None else "the same work without it"
        return f"Whether speculation pays is not known: {seen}the time of {lack} was not measured."
    low, high = report.speedup_interval
    verdict = "pays" if low > 1 else "loses" if high < 1 else "shows no clear gain or loss"
    share = working.covered_ratio or 1
    scope = f" on the {share:.0%} of the work that could be judged" if share < _MOST else ""
    money = "" if report.dollars_saved is None else f", worth {dollars(abs(report.dollars_saved))}"
    is_idle = hours > 0 and (working.busy_ratio or 1) * speedup < 1
    idle = "; the replicas had that time to spare, so it bought speed and no lower bill" * is_idle
    return (
        f"Speculation {verdict}{scope}: requests ran {times(speedup)} as fast as without it "
        f"({times(low)} to {times(high)}), which {'freed' if hours >= 0 else 'took an extra'} "
        f"{rough(abs(hours))} GPU hours{money}{idle}."
    )


def _what_k(report: DeploymentReport) -> str:
    table, gain = report.k_by_batch, report.k_gain_ratio
    if table is None or gain is None or report.k_gain_interval is None:
        return "The best draft length (k) cannot be told from what was measured."
    if all(each.k == each.present_k for each in report.k_advice):
        ks = " and ".join(map(str, sorted({each.k for each in report.k_advice})))
        first, last = report.k_advice[0].batch, report.k_advice[-1].batch
        sizes = "-".join(dict.fromkeys((first.partition("-")[0], last.rpartition("-")[2])))
        return f"Keep the draft length (k) at {ks}: no other promises a gain at batch {sizes}."
    low, high = map(change, report.k_gain_interval)
    expected = f"which should change speed by {change(gain)} ({low} to {high})"
    if not any(table.values()):
        return f"Try serving without the draft, {expected}."
    ks = ", ".join(f"{k} at batch {batch}" for batch, k in table.items())
    return f"Try a draft length (k) of {ks}, {expected}."


def _retrain(report: DeploymentReport) -> str:
    advice = _what_to_retrain_on(report)
    for each in report.incidents:
        if each.state == "open" and VERDICTS[each.verdict].effect == "lost_acceptance":
            first = (
                f"First mend the open finding {each.id}, by which the draft does worse than it did"
            )
            return f"{first}; beyond that, {advice}."
    return f"{advice[0].upper()}{advice[1:]}."


def _what_to_retrain_on(report: DeploymentReport) -> str:
    if drafts_by_lookup(report.method):
        return "there is no draft to retrain, since this method has no weights"
    if report.served_well is None:
        return "what to retrain the draft on is not known, for want of counts by kind of request"
    if not report.retrain_on:
        if len(report.served_well) < 2:
            return "too little tells these requests apart to say what to retrain the draft on"
        return "no kind of traffic is served clearly worse than the rest, so none needs retraining"
    first = report.retrain_on[0]
    saved = sum(row.steps_won_ratio for row in report.retrain_on)
    if saved < _WORTH_RETRAINING:
        return f"retraining on the worst-served traffic would save only {saved:.1%} of decoding"
    return (
        f"the best traffic to retrain the draft on is “{first.traffic}”, which could then decode "
        f"{first.gain_ratio:.0%} faster and save {first.steps_won_ratio:.1%} of all decoding"
    )
