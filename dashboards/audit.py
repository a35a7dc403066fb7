"""What happened, and under which version? From PostgreSQL, which remembers for longer."""

from grafanalib import core as g

from specwatch.dashboards.board import board
from specwatch.dashboards.panels import POSTGRES, Column, GrafanaJson, graph, sql, table
from specwatch.dashboards.speculation import SEVERITIES
from specwatch.dashboards.view import View

# Grafana's `sqlstring` gives a list of any length, and puts a backslash before each `"`.
_DEPLOYMENT, _REPLICAS = (
    f"""replace({name}, '"', '\\"') = ANY (ARRAY[${{{name}:sqlstring}}]::text[])"""
    for name in ("deployment", "replica")
)
_FROM, _TO = "${__from} / 1000", "${__to} / 1000"
_ROLLUPS_IN_RANGE = f"ts > {_FROM} - width_s AND ts <= {_TO}"
_WHEN = "dateTimeAsIso"


def dashboard(view: View) -> GrafanaJson:
    return board(
        "audit",
        "Drift audit",
        "Findings and the history of versions, from the monitor's PostgreSQL.",
        {
            "findings and versions": [*_history(view), _findings(view), _versions()],
            "replicas and people": [_replicas(), _log()],
        },
        variables=_variables(),
        annotations=_annotations(),
        since="2d",
        repeated=True,
    )


def _history(view: View) -> list[g.Panel]:
    # The finest rollups that are still kept at the range's start, and that are not too many.
    store = view.at.settings.store
    age_s, span_s = f"extract(epoch FROM now())::bigint - {_FROM}", f"{_TO} - {_FROM}"
    width = f"""width_s = CASE
                WHEN {span_s} <= 6 * 3600 AND {age_s} <= {store.minutes_days} * 86400 THEN 60
                WHEN {span_s} <= 31 * 86400 AND {age_s} <= {store.hours_days} * 86400 THEN 3600
                ELSE 86400 END"""

    def by_traffic(label: str, unknown: str) -> g.Panel:
        return graph(
            f"Acceptance length by {label}",
            "Under skew all fall together.",
            "none",
            sql(f"""
            SELECT time, coalesce(nullif({label}, ''), '{unknown}') AS metric, acceptance_length
            FROM audit_{label}s
            WHERE {_DEPLOYMENT} AND {_ROLLUPS_IN_RANGE} AND {width}
            ORDER BY time"""),
            width=12,
            limits=(1, None),
            lowest_first=True,
        )

    return [
        graph(
            "Alpha, observed and expected",
            "Expected follows the mix of traffic: both moving is traffic, and a gap is drift.",
            "percentunit",
            sql(f"""
            SELECT time, coalesce(observed_alpha, alpha) AS observed, expected_alpha AS expected
            FROM audit_acceptance
            WHERE {_DEPLOYMENT} AND {_ROLLUPS_IN_RANGE} AND {width}
            ORDER BY time"""),
            width=12,
            limits=(None, None),
        ),
        by_traffic("workload", "no label"),
        by_traffic("context", "unknown"),
        by_traffic("adapter", "no adapter"),
    ]


def _findings(view: View) -> g.Panel:
    return table(
        "Findings",
        "Those that were open at some time in the range. The id leads to the evidence.",
        [
            Column("id", "Finding", width=120, link=view.finding_link),
            Column("verdict", "Verdict", width=150),
            Column("severity", "Severity", width=80, words=SEVERITIES),
            Column("changed", "Changed"),
            Column("length_change_ratio", "Length", "percentunit", 80, 0),
            Column("replicas", "Replicas", "none", 80),
            Column("change_at", "Began", _WHEN, 170),
            Column("noticed_s", "Seen after", "s", 100, 0),
            Column("resolved_at", "Resolved", _WHEN, 170),
            Column("acknowledged_by", "Acknowledged by", width=160),
            Column("summary", "Summary, and why it ended", width=600),
        ],
        sql(f"""
        SELECT id, verdict, severity, changed, length_change_ratio, replicas, change_at,
          extract(epoch FROM opened_at - change_at) AS noticed_s, resolved_at, acknowledged_by,
          summary
        FROM audit_findings
        WHERE {_DEPLOYMENT} AND change_at <= to_timestamp({_TO})
          AND (resolved_at IS NULL OR resolved_at >= to_timestamp({_FROM}))
        ORDER BY opened_at DESC LIMIT 500"""),
        height=6,
    )


def _versions() -> g.Panel:
    return table(
        "Versions",
        "Each that was served, whatever the range. Compare them by the last column, not by length.",
        [
            Column("number", "No.", "none", 60),
            Column("target", "Target"),
            Column("draft", "Draft"),
            Column("method", "Method", width=90),
            Column("engine_version", "Engine", width=120),
            Column("first_seen_at", "First seen", _WHEN, 170),
            Column("last_seen_at", "Last seen", _WHEN, 170),
            Column("requests", "Requests", "short", 100),
            Column("acceptance_length", "Length", "none", 80, 2),
            Column("gap", "Alpha against expected", "percentunit", 200, 1),
        ],
        sql(f"""
        SELECT number, target, draft, method, engine_version, first_seen_at, last_seen_at, requests,
          acceptance_length, observed_alpha / nullif(expected_alpha, 0) - 1 AS gap
        FROM audit_versions
        WHERE {_DEPLOYMENT}
        ORDER BY number DESC LIMIT 500"""),
        height=6,
    )


def _replicas() -> g.Panel:
    return table(
        "Replicas, the lowest first",
        "Over the whole days that the range touches.",
        [
            Column("replica", "Replica"),
            Column("requests", "Requests", "short", 100),
            Column("acceptance_rate", "Acceptance rate", "percentunit", 140, 1),
            Column("gap", "Alpha against expected", "percentunit", 200, 1),
        ],
        sql(f"""
        SELECT replica, sum(requests) AS requests,
          sum(accepted) / nullif(sum(drafted), 0) AS acceptance_rate,
          sum(observed_alpha * requests) / nullif(sum(expected_alpha * requests), 0) - 1 AS gap
        FROM audit_replicas
        WHERE {_DEPLOYMENT} AND {_REPLICAS} AND {_ROLLUPS_IN_RANGE} AND width_s = 86400
        GROUP BY deployment, replica
        ORDER BY gap, acceptance_rate LIMIT 500"""),
        width=11,
    )


def _log() -> g.Panel:
    return table(
        "What people did",
        "Acknowledgements, and baselines that were reset or imported.",
        [
            Column("time", "Time", _WHEN, 170),
            Column("action", "Action", width=120),
            Column("subject", "Of", width=120),
            Column("actor", "By", width=100),
            Column("reason", "Reason"),
        ],
        sql(f"""
        SELECT time, action, subject, actor, reason
        FROM audit_log
        WHERE {_DEPLOYMENT} AND time BETWEEN to_timestamp({_FROM}) AND to_timestamp({_TO} + 1)
        ORDER BY time DESC LIMIT 500"""),
        width=13,
        empty="Nothing",
    )


def _variables() -> list[g.Template]:
    return [
        g.Template(name="database", label="Data source", type="datasource", query=POSTGRES["type"]),
        g.Template(
            name="deployment",
            label="Deployment",
            dataSource=POSTGRES,
            query="SELECT DISTINCT deployment FROM audit_versions ORDER BY 1",
            multi=True,
            includeAll=True,
        ),
        g.Template(
            name="replica",
            label="Replica",
            dataSource=POSTGRES,
            query=f"SELECT DISTINCT replica FROM audit_replicas WHERE {_DEPLOYMENT} "
            f"AND {_ROLLUPS_IN_RANGE} AND width_s = 86400 ORDER BY 1",
            refresh=g.REFRESH_ON_TIME_RANGE_CHANGE,
            multi=True,
            includeAll=True,
        ),
    ]


def _annotations() -> list[GrafanaJson]:
    def annotation(name: str, colour: str, time: str, text: str, source: str) -> GrafanaJson:
        named = f"concat(deployment, ': ', {text})"
        as_html = f"replace(replace({named}, '&', '&amp;'), '<', '&lt;')"
        query = (
            f"SELECT {time} AS time, {as_html} AS text FROM {source}\nWHERE {_DEPLOYMENT} "
            f"AND {time} BETWEEN to_timestamp({_FROM}) AND to_timestamp({_TO})"
        )
        target = {"refId": "Anno", "format": "table", "editorMode": "code", "rawQuery": True}
        return {
            "name": name,
            "datasource": POSTGRES,
            "enable": True,
            "iconColor": colour,
            "target": target | {"rawSql": query},
        }

    version = "concat('version ', number, ': target ', target, ', draft ', draft)"
    return [
        annotation("Rollouts", "blue", "first_seen_at", version, "audit_versions"),
        annotation("Change points", "red", "change_at", "summary", "audit_findings"),
    ]
