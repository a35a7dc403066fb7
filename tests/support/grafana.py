"""What Grafana does to a dashboard's queries before it sends them. No Grafana server runs here."""

import json
import re
import time

from specwatch.dashboards.files import files

ALL = object()


def dashboards(settings):
    return [json.loads(text) for text in files(settings).values()]


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


class Viewer:
    """Opens one dashboard on the last `span_s` seconds, and picks each variable's default.

    `sql` runs a query and returns its rows.
    """

    def __init__(self, dashboard, prometheus, sql=None, span_s=60):
        self._prometheus, self._sql = prometheus, sql
        self._end = time.time()
        self._start = self._end - span_s
        self._step_s = max(1, span_s // 150)
        self.picked = {}
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                choices = self._choices(variable)
                assert choices, f"{dashboard['title']}: `{variable['name']}` has no choices"
                default = choices if variable["includeAll"] else choices[0]
                self.picked[variable["name"]] = ALL if "allValue" in variable else default

    def result(self, target):
        """Rows from PostgreSQL, or series from Prometheus."""
        if "rawSql" in target:
            return self._sql(self.interpolated(target["rawSql"]))
        query = self.interpolated(target["expr"])
        if target.get("instant"):
            return self._prometheus.api("query", query=query, time=self._end)["result"]
        span = {"start": self._start, "end": self._end, "step": self._step_s}
        return self._prometheus.api("query_range", query=query, **span)["result"]

    def has_data(self, target):
        if "rawSql" in target:
            return any(None not in row[:2] for row in self.result(target))
        samples = (each.get("values") or [each["value"]] for each in self.result(target))
        return any(value != "NaN" for series in samples for _, value in series)

    def interpolated(self, text):
        built_in = {
            "$__rate_interval": f"{self._step_s + 9}s",
            "$__interval": f"{self._step_s}s",
            "${__from}": int(self._start * 1000),
            "${__to}": int(self._end * 1000),
        }
        for name, value in built_in.items():
            text = text.replace(name, str(value))
        return re.sub(r"\$\{(\w+):(\w+)\}", lambda found: self._formatted(*found.groups()), text)

    def _formatted(self, name, style):
        """As the formats `regex` and `sqlstring` of Grafana's `scenes` library have it."""
        value = self.picked[name]
        if value is ALL:
            return ".*"
        values = value if isinstance(value, list) else [value]
        if style == "regex":
            return "|".join(re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", each) for each in values)
        assert style == "sqlstring"
        return ",".join("'" + each.replace("'", "''").replace('"', '\\"') + "'" for each in values)

    def _choices(self, variable):
        query = self.interpolated(variable["query"])
        if found := re.fullmatch(r"label_values\((.+), (\w+)\)", query):
            return self._prometheus.api(f"label/{found[2]}/values", **{"match[]": found[1]})
        return [row[0] for row in self._sql(query)]
