"""Is the budget of false pages kept as a rate? Healthy conversations, at loose budgets.

Half of the traffic is four long conversations at a time, each of which stays on one of ten
replicas, and a harmless version rolls out halfway. Any change of acceptance length counts.
"""

import click
from msgspec.structs import replace

from benchmarks.drift.cases import CONVERSATIONAL, HORIZON, Setting, pinned_conversations
from benchmarks.drift.public import View
from benchmarks.drift.runs import new_detector, start
from benchmarks.drift.streams import SPACING_S, START_TS
from benchmarks.drift.tables import print_header, print_row
from specwatch.drift.calibration import MONTH_S

_SETTING = Setting(CONVERSATIONAL, requests=1250, replicas=10, at_once=2)
_VIEWS: tuple[View, ...] = ("text", "tokens", "labels", "bare")


def count_pages(view: View, seed: int, budget: float) -> int:
    """The clock is stretched, so that the requests after the baseline take one month."""
    stream, before = start(_SETTING, view, seed, "all")
    later = list(pinned_conversations(stream))
    later[HORIZON // 2 :] = [replace(record, draft="as-good") for record in later[HORIZON // 2 :]]
    stretch = MONTH_S / (SPACING_S * (len(later) + len(before) // 5))
    detector = new_detector(_SETTING, false_pages_per_month=budget, min_length_change=0)
    findings = (
        finding
        for record in before + later
        for finding in detector.update(replace(record, ts=(record.ts - START_TS) * stretch))
    )
    return len({finding.id for finding in findings if finding.severity == "page"})


@click.command(help=__doc__)
@click.option("--months", default=20, show_default=True, help="Each has its own baseline.")
def main(months: int) -> None:
    print_header(["Budget a month", "Pages allowed", *_VIEWS])
    for budget in (1, 10, 100):
        pages = (sum(count_pages(view, seed, budget) for seed in range(months)) for view in _VIEWS)
        print_row([str(budget), f"{budget * months:,}", *map(str, pages)])


if __name__ == "__main__":
    main()
