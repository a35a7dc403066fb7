"""Every audit operation, once. The API's routes and the commands are both made from this list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
import sqlalchemy as sa

from specwatch.errors import BadInput
from specwatch.finding import Finding
from specwatch.monitor.audit import adoption, baselines, compare, gate, history, over_time, trail
from specwatch.monitor.audit import messages as m
from specwatch.monitor.fallback import operations as fallback
from specwatch.monitor.report import build, ids
from specwatch.monitor.report.messages import IdsQuestion, RequestIds, SavingsReport
from specwatch.monitor.store.database import Store
from specwatch.settings.model import Settings

Q = TypeVar("Q", bound=m.Question)
A = TypeVar("A")


@dataclass(frozen=True)
class Operation(Generic[Q, A]):
    path: str
    summary: str
    question: type[Q]
    answer: type[A]
    run: Callable[[sa.Connection, Any, Settings], A]
    """It is given the question, or what `prepare` made of it."""
    prepare: Callable[[Store, Q, Settings], object] | None = None
    """Slow work, done before the transaction so that it holds up no writer."""

    @property
    def changes(self) -> bool:
        return issubclass(self.question, m.Change)

    def ask(self, store: Store, settings: Settings, question: Q) -> A:
        prepared = self.prepare(store, question, settings) if self.prepare else question
        with store.writing() if self.changes else store.reading() as db:
            return self.run(db, prepared, settings)


def read_question(fields: dict[str, Any], kind: type[Q]) -> Q:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(str(error).replace(" - at `$.", " at `")) from None


def _plain(run: Callable[[sa.Connection, Q], A]) -> Callable[[sa.Connection, Q, Settings], A]:
    return lambda db, question, _: run(db, question)


def _read_statuses(db: sa.Connection, question: m.OfDeployment, settings: Settings) -> m.Statuses:
    from specwatch.monitor.status.board import read_statuses  # other commands start sooner

    return read_statuses(db, settings, question.deployment)


STATUS = Operation(
    "/api/v1/status",
    "How each deployment is doing, the worst first. It also answers while the store is down.",
    m.OfDeployment,
    m.Statuses,
    _read_statuses,
)
FINDINGS = Operation(
    "/api/v1/findings",
    "Findings that were open at some time in the span, oldest first.",
    m.FindingsQuestion,
    m.Findings,
    _plain(trail.list_findings),
)
FINDING = Operation(
    "/api/v1/findings/{id}",
    "One finding with its evidence.",
    m.FindingQuestion,
    Finding,
    _plain(trail.find_finding),
)
ACKNOWLEDGE = Operation(
    "/api/v1/findings/{id}/ack",
    "Acknowledge a finding. It stays open until acceptance is back.",
    m.Acknowledgement,
    Finding,
    _plain(trail.acknowledge),
)
VERSIONS = Operation(
    "/api/v1/versions",
    "The history of targets and drafts, with their acceptance.",
    m.SpanQuestion,
    m.Versions,
    _plain(history.list_versions),
)
COMPARE = Operation(
    "/api/v1/compare",
    "Compare two versions like for like, with 95% intervals.",
    m.CompareQuestion,
    m.Comparison,
    _plain(compare.compare),
)
GATE = Operation(
    "/api/v1/gate",
    "Judge a canary version against the stable one, on the newest records of all their replicas.",
    m.GateQuestion,
    m.GateAnswer,
    _plain(gate.gate),
)
ORDER_PROBES = Operation(
    "/api/v1/gate/probes",
    "Ask replicas for a round of probes, within their hourly cap.",
    m.ProbeOrder,
    m.ProbesOrdered,
    _plain(gate.order_probes),
)
ACCEPTANCE = Operation(
    "/api/v1/acceptance",
    "Acceptance over time, by workload, adapter, context, draft position or replica.",
    m.AcceptanceQuestion,
    m.AcceptanceOverTime,
    _plain(over_time.over_time),
)
REPORT = Operation(
    "/api/v1/report",
    "What speculation saved, and what would save more. By default, over the last 30 days.",
    m.SpanQuestion,
    SavingsReport,
    build.report,
)
REQUEST_IDS = Operation(
    "/api/v1/report/ids",
    "The `request_id`s behind a finding or a row of `retrain_on`, as far as records are kept.",
    IdsQuestion,
    RequestIds,
    lambda db, found, settings: found,
    ids.request_ids,
)
LOG = Operation(
    "/api/v1/log",
    "Acknowledgements, new baselines and the fallback's decisions: who, when and why.",
    m.LogQuestion,
    m.Log,
    _plain(trail.read_log),
)
BASELINES = Operation(
    "/api/v1/baselines",
    "Each deployment's baseline, and those that it replaced.",
    m.OfDeployment,
    m.Baselines,
    baselines.show,
)
EXPORT_BASELINE = Operation(
    "/api/v1/baselines/export",
    "A baseline as a document that can be imported.",
    m.ExportQuestion,
    dict[str, Any],
    baselines.export,
)
RESET_BASELINE = Operation(
    "/api/v1/baselines/reset",
    "Learn a new baseline from the traffic to come. The old one is kept.",
    m.Reset,
    m.BaselineAnswer,
    baselines.reset,
)
IMPORT_BASELINE = Operation(
    "/api/v1/baselines/import",
    "Replace a baseline by an exported one. The old one is kept.",
    m.Import,
    m.BaselineAnswer,
    baselines.import_,
)
ADOPT_BASELINE = Operation(
    "/api/v1/baselines/adopt",
    "Make a version's baseline from its stored records. The old one is kept.",
    adoption.Adoption,
    adoption.Adopted,
    adoption.adopt,
    adoption.prepare,
)
UNDO_BASELINE = Operation(
    "/api/v1/baselines/undo",
    "Put back the baseline that the last adoption, reset or import replaced.",
    m.Reset,
    m.BaselineAnswer,
    baselines.undo,
)
FALLBACKS = Operation(
    "/api/v1/fallback",
    "Where each replica that can fall back serves from, and why.",
    m.OfDeployment,
    fallback.Fallbacks,
    _plain(fallback.status),
)
OVERRIDE_FALLBACK = Operation(
    "/api/v1/fallback/override",
    "Keep replicas on the fallback or on their primary, or leave it to the monitor again.",
    fallback.SetOverride,
    fallback.DeploymentFallback,
    _plain(fallback.set_override),
)

OPERATIONS = [each for each in globals().values() if isinstance(each, Operation)]
"""All of the above, in their order."""
