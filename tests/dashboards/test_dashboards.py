import itertools
import json
import re

import jsonschema
import pytest

from specwatch.settings.model import Settings
from tests.support.grafana import dashboards, panels
from tests.support.processes import TOOLS, require

each_dashboard = pytest.mark.parametrize(
    "dashboard", dashboards(Settings()), ids=lambda dashboard: dashboard["uid"]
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


@each_dashboard
def test_data_source_deployment_and_replica_are_variables_that_queries_always_escape(dashboard):
    source, *others = dashboard["templating"]["list"]
    assert [each["name"] for each in others] == ["deployment", "replica"]
    assert {panel["datasource"]["uid"] for panel in panels(dashboard)} == {f"${{{source['name']}}}"}
    uses = re.findall(r".\$\{?(?:deployment|replica)[^}]*\}.", json.dumps(dashboard))
    assert uses
    assert all(re.fullmatch(r"`\S+:regex\}[`|]|.\S+:sqlstring\}.", use) for use in uses)


def test_a_quantile_past_the_last_edge_is_shown_as_more_than_that():
    shown = [panel for dashboard in dashboards(Settings()) for panel in panels(dashboard)]
    quantiles = [panel for panel in shown if "histogram_quantile" in json.dumps(panel["targets"])]
    assert quantiles
    for panel in quantiles:
        ((edge, words),) = panel["fieldConfig"]["defaults"]["mappings"][0]["options"].items()
        assert words["text"] == f"> {edge} s"
