import itertools
import json
import re

import jsonschema
import pytest

from specwatch.alerts.rule_files import all_alerts, recording_rules
from specwatch.catalogue.boards import PANELS, shown_on
from specwatch.settings.model import Settings
from tests.support.grafana import dashboards, panels
from tests.support.processes import TOOLS, require

DASHBOARDS = dashboards(Settings())
RECORDINGS = [rule for group in recording_rules(Settings())["groups"] for rule in group["rules"]]
each_dashboard = pytest.mark.parametrize(
    "dashboard", DASHBOARDS, ids=lambda dashboard: dashboard["uid"]
)
# Grafana's schema does not know its units, and shows an unknown one as a suffix.
UNITS = {
    "bytes",
    "currencyUSD",
    "suffix:×",
    "dateTimeAsIso",
    "dateTimeFromNow",
    "none",
    "percentunit",
    "reqps",
    "s",
    "short",
}


def errors(value, schema_name, *, partial=False):
    """`partial` is for a panel's options, whose missing keys Grafana fills with defaults."""
    path = TOOLS / f"grafana-schemas/{schema_name}.json"
    if not path.exists():
        require(path, ".ci/install-grafana-schemas")
    text = path.read_text()
    schema = json.loads(re.sub(r'"required":\[[^]]*\]', '"required":[]', text) if partial else text)
    found = jsonschema.Draft7Validator(schema).iter_errors(value)
    return [f"{schema_name}{error.json_path[1:]}: {error.message[:200]}" for error in found]


@pytest.mark.servers
@each_dashboard
def test_it_fits_grafanas_own_schema(dashboard):
    # An annotation's query and its formats belong to the data source, and have no schema here.
    own = {"target", "titleFormat", "tagKeys", "useValueForTime"}
    annotations = [
        {key: value for key, value in annotation.items() if key not in own}
        for annotation in dashboard["annotations"]["list"]
    ]
    found = errors(dashboard | {"annotations": {"list": annotations}}, "dashboard.Dashboard")
    for panel in panels(dashboard):
        custom = panel["fieldConfig"]["defaults"].get("custom", {})
        found += errors(panel["options"], f"{panel['type']}.Options", partial=True)
        found += errors(custom, f"{panel['type']}.FieldConfig", partial=True)
    assert found == []


@pytest.mark.servers
def test_the_schema_check_can_fail():
    assert errors({"schemaVersion": 12, "rows": []}, "dashboard.Dashboard")
    assert errors({"colorMode": "rainbow"}, "stat.Options", partial=True)


@each_dashboard
def test_every_panel_has_a_unit_a_line_of_description_and_words_for_no_data(dashboard):
    for panel in panels(dashboard):
        defaults = panel["fieldConfig"]["defaults"]
        assert defaults["unit"] in UNITS, panel["title"]
        assert re.fullmatch(r".{10,110}\.", panel["description"]), panel["title"]
        assert defaults["noValue"], panel["title"]
    text = json.dumps(dashboard, ensure_ascii=False)
    assert set(re.findall(r'"id": "unit", "value": "([^"]*)"', text)) <= UNITS


@each_dashboard
def test_panels_fill_the_grid_without_overlap(dashboard):
    places = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [
        cell
        for at in places
        for cell in itertools.product(
            range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"])
        )
    ]
    height = max(at["y"] + at["h"] for at in places)
    assert sorted(cells) == list(itertools.product(range(24), range(height)))


def queries(dashboard):
    targets = [target for panel in panels(dashboard) for target in panel["targets"]]
    targets += [annotation["target"] for annotation in dashboard["annotations"]["list"]]
    variables = [each["query"] for each in dashboard["templating"]["list"][1:]]
    return [target.get("expr") or target["rawSql"] for target in targets] + variables


@each_dashboard
def test_each_variable_takes_whatever_a_link_may_bring_and_queries_always_escape_it(dashboard):
    source, *others = dashboard["templating"]["list"]
    in_sql = dashboard["uid"] == "specwatch-audit"
    assert [each["name"] for each in others] == ["namespace", "deployment", "replica"][in_sql:]
    assert all(each["multi"] and each["includeAll"] for each in others)
    assert {panel["datasource"]["uid"] for panel in panels(dashboard)} == {f"${{{source['name']}}}"}
    text = "\n".join(queries(dashboard))
    uses = re.findall(r".\$\{?(?:namespace|deployment|replica)[^}]*\}.", text)
    assert uses
    assert all(re.fullmatch(r"`\S+:regex\}`|\[\S+:sqlstring\}\]", use) for use in uses)


@each_dashboard
def test_googles_managed_prometheus_would_take_every_query(dashboard):
    """It wants one exact metric name in each selector, in those of variables too."""
    for query in queries(dashboard):
        assert not re.search(r"__name__|label_values\(\w+\)|(?<![\w$]){\w+(=|!)", query), query


def series_in(expression):
    """With those from which they are recorded."""
    names, new = set(), {expression}
    while new:
        found = set(re.findall(r"(?:specwatch|vllm)[:_][\w:]+", " ".join(new))) - names
        names |= found
        new = {rule["expr"] for rule in RECORDINGS if rule["record"] in found}
    return names


@pytest.mark.parametrize("alert", all_alerts(Settings()), ids=lambda alert: alert.name)
def test_each_alert_has_a_panel_that_shows_what_it_reads(alert):
    shown = shown_on(alert.name, alert.kind)
    (board,) = (each for each in DASHBOARDS if each["uid"] == shown.uid)
    (panel,) = (each for each in panels(board) if each["title"] == shown.panel)
    text = " ".join(target["expr"] for target in panel["targets"])
    if alert.kind == "watchdog":
        assert 'kind="watchdog"' in text
    else:
        in_panel = set(re.findall(r"[\w:]+", text))
        assert in_panel & series_in(alert.expr), "give it a panel in specwatch/catalogue/boards.py"


def test_only_alerts_that_exist_are_given_a_panel():
    assert PANELS.keys() <= {alert.name for alert in all_alerts(Settings())}


def test_the_payoff_leads_to_the_monitors_report():
    settings = Settings(monitor="https://user:secret@sw.example")
    (board,) = (each for each in dashboards(settings) if each["uid"] == "specwatch-payoff")
    assert board["links"][-1]["url"] == "https://sw.example/report"


def test_a_quantile_past_the_last_edge_is_shown_as_more_than_that():
    shown = [panel for dashboard in DASHBOARDS for panel in panels(dashboard)]
    quantiles = [panel for panel in shown if "histogram_quantile" in json.dumps(panel["targets"])]
    assert quantiles
    for panel in quantiles:
        ((edge, words),) = panel["fieldConfig"]["defaults"]["mappings"][0]["options"].items()
        assert words["text"] == f"> {edge} s"
