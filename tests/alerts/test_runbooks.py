import re

from specwatch.alerts.rule_files import all_alerts
from specwatch.alerts.runbooks import as_html
from specwatch.settings.model import Settings
from specwatch.verdicts import VERDICTS
from tests.support.processes import ROOT

ALERTS = all_alerts(Settings())
NAMES = {alert.name for alert in ALERTS}


def test_every_alert_has_a_runbook_under_its_name_that_says_what_to_do():
    runbooks = as_html()
    assert set(runbooks) == NAMES
    for name, html in runbooks.items():
        assert html.startswith(f"<h1>{name}</h1>")
        assert "<h2>Act</h2>" in html


def test_the_manual_lists_every_alert_with_its_severity():
    rows = re.findall(r"runbooks/(\w+)\.md\) \| (\w+) \|", (ROOT / "docs/alerts.md").read_text())
    by_verdict = {row.alert: row.severity for row in VERDICTS.values()}
    assert dict(rows) == {alert.name: alert.severity for alert in ALERTS} | by_verdict


def test_alerts_and_runbooks_name_only_alerts_that_exist():
    assert {cause for alert in ALERTS for cause in alert.explained_by + alert.part_of} <= NAMES
    assert set(re.findall(r"Specwatch[A-Z]\w+", "".join(as_html().values()))) <= NAMES


def test_what_is_only_a_likely_cause_mutes_no_page_and_knows_its_replicas():
    by_name = {alert.name: alert for alert in ALERTS}
    explained = [alert for alert in ALERTS if alert.explained_by]
    assert {alert.severity for alert in explained} == {"ticket"}
    assert all(by_name[cause].hits for alert in explained for cause in alert.explained_by)


def test_runbooks_name_only_commands_that_exist(cli):
    named = re.findall(r"<code>specwatch ([a-z]+(?: [a-z]+)?)", "".join(as_html().values()))
    assert named
    assert [words for words in set(named) if cli(*words.split(), "--help")[0] != 0] == []
