import re
from pathlib import Path

from specwatch.alerts.blindness import WATCHDOG
from specwatch.alerts.rule_files import all_alerts
from specwatch.settings.model import Settings
from specwatch.verdicts import VERDICTS


def test_every_alert_is_named_in_a_test_here():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    named = set(re.findall(r"\w+", tests))
    verdicts = {row.alert for row in VERDICTS.values()}
    # Each scenario expects the watchdog at every minute that it looks at.
    untested = {alert.name for alert in all_alerts(Settings())} - verdicts - {WATCHDOG.name}
    assert {name for name in untested if name.removeprefix("Specwatch") not in named} == set()
