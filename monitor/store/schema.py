"""The tables. They are private: users' SQL reads the views, which the migrations create.

Times are Unix seconds. `ts` is on the records' clock, and a name in `_at` on the monitor's, except
in findings and versions. A deployment's records are numbered from 0 in the order of their commits.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)
from sqlalchemy.types import TypeEngine

REVISION = "0002"
REVISION_TABLE = "specwatch_revision"
VIEWS = (
    "audit_findings",
    "audit_versions",
    "audit_acceptance",
    "audit_workloads",
    "audit_replicas",
    "audit_adapters",
    "audit_contexts",
    "audit_positions",
    "audit_log",
)

metadata = MetaData()
_Type = type[TypeEngine[Any]]


def _key(name: str, kind: _Type) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: _Type) -> Column[Any]:
    return Column(name, kind, nullable=False)


fleet = Table("fleet", metadata, _key("name", Text), _required("value", Text))

monitors = Table("monitors", metadata, _key("name", Text), _required("seen_at", Double))

deployments = Table(
    "deployments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    _required("seen_at", Double),
    _required("received", BigInteger),
    Column("received_at", Double),
    Column("newest_ts", Double),
    Column("left_at", Double),  # when one of its collectors last said goodbye
    sqlite_autoincrement=True,
)

collectors = Table(
    "collectors",
    metadata,
    _key("deployment_id", Integer),
    _key("replica", Text),
    Column("collector", Text),
    _required("seen_at", Double),
    Column("clock_skew_s", Double),
    Column("fallback", Text),
    Column("condition", Text),  # a `Condition`, as JSON
)

runs = Table(
    "runs",
    metadata,
    _key("name", Text),
    _required("deployment_id", Integer),
    _required("stored", BigInteger),
    _required("lost", BigInteger),
    _required("closed", Boolean),
    _required("changed_at", Double),
    Column("lost_at", Double),
    Index("runs_by_loss", "lost_at"),
)

fallbacks = Table(
    "fallbacks", metadata, _key("deployment_id", Integer), _required("state", LargeBinary)
)

orders = Table(
    "orders",
    metadata,
    _key("deployment_id", Integer),
    _key("replica", Text),
    _key("kind", Text),
    _required("given_at", Double),
    _required("message", LargeBinary),  # an `Order`, as JSON
)

batches = Table(
    "batches",
    metadata,
    _key("deployment_id", Integer),
    _key("first", BigInteger),
    _required("records", Integer),
    _required("received_at", Double),
    _required("first_ts", Double),
    _required("last_ts", Double),
    _required("lines", LargeBinary),  # JSON Lines, deflated
    Index("batches_by_time", "deployment_id", "last_ts", "first_ts", "first", "records"),
)

receipts = Table(
    "receipts",
    metadata,
    _key("deployment_id", Integer),
    _key("second", BigInteger),
    _key("batch", BigInteger),
    _required("received_at", Double),
    _required("digests", LargeBinary),  # 8 bytes for each record that finished in that second
    Index("receipts_by_batch", "deployment_id", "batch"),
)

detectors = Table(
    "detectors",
    metadata,
    _key("deployment_id", Integer),
    Column("owner", Text),
    _required("revision", BigInteger),
    _required("seen", BigInteger),
    Column("status", LargeBinary),
    Column("snapshot", LargeBinary),
    _required("snapshot_seen", BigInteger),
)

findings = Table(
    "findings",
    metadata,
    _key("id", Text),
    _required("deployment_id", Integer),
    _required("verdict", Text),
    _required("severity", Text),
    _required("change_at", Double),
    _required("opened_at", Double),
    Column("resolved_at", Double),
    _required("summary", Text),
    _required("replicas", Integer),
    _required("changed", Text),
    Column("expected_alpha", Double),
    Column("observed_alpha", Double),
    Column("length_change_ratio", Double),
    Column("tokens_lost_per_s", Double),
    Column("acknowledged_at", Double),
    Column("acknowledged_by", Text),
    _required("evidence", LargeBinary),  # the whole finding, as MessagePack
    Index("findings_by_opening", "opened_at"),
    Index("findings_by_resolution", "resolved_at"),
)

baselines = Table(
    "baselines",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("deployment_id", Integer),
    _required("replaced_at", Double),
    _required("requests", BigInteger),
    _required("data", LargeBinary),
)

actions = Table(
    "actions",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("deployment_id", Integer),
    _required("done_at", Double),
    _required("action", Text),
    Column("subject", Text),
    _required("actor", Text),
    Column("reason", Text),
)

versions = Table(
    "versions",
    metadata,
    _key("deployment_id", Integer),
    _key("number", Integer),
    Column("target", Text),
    Column("draft", Text),
    Column("method", Text),
    Column("engine_version", Text),
    _required("first_seen_at", Double),
    _required("last_seen_at", Double),
    _required("last_record", BigInteger),
)

# Sums are doubles: exact to 2**53, and no record can overflow one and so block every later write.
# Each ratio has its own numerator, so that a source that knows less does not distort it.
ACCEPTANCE_SUMS = (
    "requests",
    "drafted",
    "accepted",
    "steps",
    "accepted_in_steps",
    "trials",
    "accepted_in_trials",
    "alphas",
    "alpha_sum",
    "alpha_square_sum",
    "scored",
    "observed_sum",
    "expected_sum",
)

acceptance = Table(
    "acceptance",
    metadata,
    _key("deployment_id", Integer),
    _key("width_s", Integer),
    _key("facet", Text),  # which labels are in `name`; see rollups.py
    _key("ts", BigInteger),
    _key("version", Integer),
    _key("name", Text),
    *(_required(name, Double) for name in ACCEPTANCE_SUMS),
    sqlite_with_rowid=False,
)

positions = Table(
    "positions",
    metadata,
    _key("deployment_id", Integer),
    _key("width_s", Integer),
    _key("ts", BigInteger),
    _key("workload", Text),
    _key("position", Integer),
    _required("drafted", Double),
    _required("accepted", Double),
    sqlite_with_rowid=False,
)

service = Table(
    "service",
    metadata,
    _key("deployment_id", Integer),
    _key("width_s", Integer),
    _key("ts", BigInteger),
    _required("counts", LargeBinary),  # a `ServiceCounts`, as MessagePack
)

traffic = Table(
    "traffic",
    metadata,
    _key("deployment_id", Integer),
    _key("width_s", Integer),
    _key("ts", BigInteger),
    _required("counts", LargeBinary),  # a `TrafficCounts`, as MessagePack
)
