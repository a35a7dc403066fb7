"""The first schema, with the views that docs/audit.md describes."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text
from sqlalchemy.types import TypeEngine

revision = "0001"
down_revision = None

_Type = type[TypeEngine[Any]]


def _keys(**columns: _Type) -> list[Column[Any]]:
    return [Column(n, kind, primary_key=True, autoincrement=False) for n, kind in columns.items()]


def _required(**columns: _Type) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in columns.items()]


def _optional(**columns: _Type) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in columns.items()]


def upgrade() -> None:
    _create_intake()
    _create_audit_trail()
    _create_rollups()
    _create_views()


def _create_intake() -> None:
    op.create_table("fleet", *_keys(name=Text), *_required(value=Text))
    op.create_table("monitors", *_keys(name=Text), *_required(seen_at=Double))
    op.create_table(
        "deployments",
        Column("id", Integer, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        *_required(seen_at=Double, received=BigInteger),
        *_optional(received_at=Double, newest_ts=Double),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "collectors",
        *_keys(deployment_id=Integer, replica=Text),
        *_required(seen_at=Double),
        *_optional(collector=Text, clock_skew_s=Double, fallback=Text),
    )
    op.create_table("fallbacks", *_keys(deployment_id=Integer), *_required(state=LargeBinary))
    op.create_table(
        "orders",
        *_keys(deployment_id=Integer, replica=Text, kind=Text),
        *_required(given_at=Double, message=LargeBinary),
    )
    op.create_table(
        "batches",
        *_keys(deployment_id=Integer, first=BigInteger),
        *_required(records=Integer, received_at=Double, first_ts=Double, last_ts=Double),
        *_required(lines=LargeBinary),
    )
    op.create_table(
        "receipts",
        *_keys(deployment_id=Integer, second=BigInteger, batch=BigInteger),
        *_required(received_at=Double, digests=LargeBinary),
    )
    op.create_index("receipts_by_batch", "receipts", ["deployment_id", "batch"])
    op.create_table(
        "detectors",
        *_keys(deployment_id=Integer),
        *_required(revision=BigInteger, seen=BigInteger, snapshot_seen=BigInteger),
        *_optional(owner=Text, status=LargeBinary, snapshot=LargeBinary),
    )


def _create_audit_trail() -> None:
    op.create_table(
        "findings",
        *_keys(id=Text),
        *_required(deployment_id=Integer, verdict=Text, severity=Text, summary=Text),
        *_required(change_at=Double, opened_at=Double, replicas=Integer, changed=Text),
        *_optional(resolved_at=Double, acknowledged_at=Double, acknowledged_by=Text),
        *_optional(expected_alpha=Double, observed_alpha=Double),
        *_optional(length_change_ratio=Double, tokens_lost_per_s=Double),
        *_required(evidence=LargeBinary),
    )
    op.create_index("findings_by_opening", "findings", ["opened_at"])
    op.create_index("findings_by_resolution", "findings", ["resolved_at"])
    op.create_table(
        "baselines",
        Column("id", Integer, primary_key=True),
        *_required(deployment_id=Integer, replaced_at=Double, requests=BigInteger),
        *_required(data=LargeBinary),
    )
    op.create_table(
        "actions",
        Column("id", Integer, primary_key=True),
        *_required(deployment_id=Integer, done_at=Double, action=Text, actor=Text),
        *_optional(subject=Text, reason=Text),
    )
    op.create_table(
        "versions",
        *_keys(deployment_id=Integer, number=Integer),
        *_optional(target=Text, draft=Text, method=Text, engine_version=Text),
        *_required(first_seen_at=Double, last_seen_at=Double, last_record=BigInteger),
    )


def _create_rollups() -> None:
    op.create_table(
        "acceptance",
        *_keys(deployment_id=Integer, width_s=Integer, facet=Text, ts=BigInteger),
        *_keys(version=Integer, name=Text),
        *_required(requests=Double, drafted=Double, accepted=Double),
        *_required(steps=Double, accepted_in_steps=Double),
        *_required(trials=Double, accepted_in_trials=Double),
        *_required(alphas=Double, alpha_sum=Double, alpha_square_sum=Double),
        *_required(scored=Double, observed_sum=Double, expected_sum=Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "positions",
        *_keys(deployment_id=Integer, width_s=Integer, ts=BigInteger),
        *_keys(workload=Text, position=Integer),
        *_required(drafted=Double, accepted=Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "service",
        *_keys(deployment_id=Integer, width_s=Integer, ts=BigInteger),
        *_required(counts=LargeBinary),
    )


def _time(column: str, name: str | None = None) -> str:
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    value = f"datetime({column}, 'unixepoch')" if on_sqlite else f"to_timestamp({column})"
    return f"{value} AS {name or column}"


def _create_views() -> None:
    named = "JOIN deployments d ON d.id = deployment_id"
    measures = """
        CAST(sum(requests) AS BIGINT) AS requests,
        CAST(sum(drafted) AS BIGINT) AS drafted,
        CAST(sum(accepted) AS BIGINT) AS accepted,
        sum(accepted) / nullif(sum(drafted), 0) AS acceptance_rate,
        1 + sum(accepted_in_steps) / nullif(sum(steps), 0) AS acceptance_length,
        sum(accepted_in_trials) / nullif(sum(trials), 0) AS alpha,
        sum(observed_sum) / nullif(sum(scored), 0) AS observed_alpha,
        sum(expected_sum) / nullif(sum(scored), 0) AS expected_alpha"""
    period = f"d.name AS deployment, width_s, ts, {_time('ts', 'time')}"
    views = {
        "audit_findings": f"""
            SELECT f.id, d.name AS deployment, verdict, severity,
                CASE WHEN resolved_at IS NULL THEN 'open' ELSE 'resolved' END AS state,
                {_time("change_at")}, {_time("opened_at")}, {_time("resolved_at")},
                summary, changed, replicas, expected_alpha, observed_alpha, length_change_ratio,
                tokens_lost_per_s, {_time("acknowledged_at")}, acknowledged_by
            FROM findings f {named}""",
        "audit_versions": f"""
            SELECT d.name AS deployment, number, target, draft, method, engine_version,
                {_time("first_seen_at")}, {_time("last_seen_at")},
                requests, drafted, accepted, acceptance_rate, acceptance_length, alpha,
                observed_alpha, expected_alpha
            FROM versions {named} LEFT JOIN (
                SELECT deployment_id AS owner, version, {measures} FROM acceptance
                WHERE width_s = 86400 AND facet = 'workload' GROUP BY deployment_id, version
            ) sums ON owner = deployment_id AND version = number""",
        "audit_acceptance": f"""
            SELECT {period}, {measures} FROM acceptance {named}
            WHERE facet = 'workload' GROUP BY d.name, width_s, ts""",
        **{
            f"audit_{facet}s": f"""
            SELECT {period}, a.name AS {facet}, {measures} FROM acceptance a {named}
            WHERE facet = '{facet}' GROUP BY d.name, width_s, ts, a.name"""
            for facet in ("workload", "replica")
        },
        "audit_positions": f"""
            SELECT {period}, workload, position, CAST(drafted AS BIGINT) AS drafted,
                CAST(accepted AS BIGINT) AS accepted,
                accepted / nullif(drafted, 0) AS acceptance_rate
            FROM positions {named}""",
        "audit_log": f"""
            SELECT d.name AS deployment, {_time("done_at", "time")}, action, subject, actor, reason
            FROM actions {named}""",
    }
    for name, query in views.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
