"""The totals of the schedules that a run of the tests has played."""

import statistics
from collections import Counter


def summarize(reports):
    properties = [dict(report.user_properties) for report in reports if report.when == "call"]
    schedules = [each["schedule"] for each in properties if "schedule" in each]
    if not schedules:
        return []

    def total(key):
        return sum(schedule[key] for schedule in schedules)

    faults = Counter(name for schedule in schedules for name in schedule["faults"])
    unbroken = [schedule for schedule in schedules if not schedule["failed"]]
    notices_s = [schedule["notice_s"] for schedule in schedules]
    return [
        f"{len(schedules)} fault schedules, with {faults.total()} faults: {dict(faults)}",
        f"requests: {total('served')} served, {total('failed')} failed",
        f"records: {total('stored')} stored, {total('lost')} counted as lost, "
        f"{total('uncounted')} short of those served",
        f"served = stored + lost in {sum(schedule['exact'] for schedule in unbroken)} "
        f"of the {len(unbroken)} schedules in which no request failed",
        f"the first fault ended Healthy after a median of {statistics.median(notices_s):.1f} s, "
        f"and {max(notices_s):.1f} s at most; {total('checks')} statuses were read during faults",
    ]
