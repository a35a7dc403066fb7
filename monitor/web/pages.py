"""The routes of the pages."""

import contextlib
import time
from collections.abc import Callable, Mapping
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from specwatch.admin.access import Access
from specwatch.errors import BadInput
from specwatch.finding import Finding
from specwatch.monitor import openapi
from specwatch.monitor.api import status_router
from specwatch.monitor.audit.messages import FindingQuestion, NotFound, SpanQuestion
from specwatch.monitor.audit.operations import ACKNOWLEDGE, FINDING, REPORT, read_question
from specwatch.monitor.report.page import content_policy, render
from specwatch.monitor.status.board import Judged, StatusBoard
from specwatch.monitor.store.database import Store, StoreUnavailable
from specwatch.monitor.web import timelines
from specwatch.monitor.web.acknowledging import MAX_CHARS, Form, read_form, read_signatures
from specwatch.monitor.web.advice import advice_on_finding, advice_on_part
from specwatch.monitor.web.frame import HEADERS, Frame, asset
from specwatch.monitor.web.overview import RANGES_S, read_overview
from specwatch.monitor.web.replicas import reach_of, replica_rows
from specwatch.monitor.wording import next_commands, sentence
from specwatch.promql import Scope as Installation
from specwatch.settings.model import Settings

_SUBJECT = ("deployment", "finding", "version")
"""The parameters from which a runbook's commands are filled in."""


class Pages:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        access: Access,
        runbooks: Mapping[str, str],
        board: StatusBoard,
        trouble: Callable[[], str | None],
    ) -> None:
        """`trouble` says why the whole monitor is blind, while it is."""
        self._store = store
        self._settings = settings
        self._access = access
        self._runbooks = runbooks
        self._trouble = trouble
        self._board = board
        self.frame = Frame(settings.alerting.monitor_url and Installation(settings).monitor_url)

    def router(self) -> APIRouter:
        router = status_router(self._board, self._access)
        for method, path, page in (
            ("GET", "/", self._overview),
            ("GET", "/findings/{id}", self._finding),
            ("POST", "/findings/{id}", self._acknowledge),
            ("GET", "/report", self._report),
            ("GET", "/runbooks", self._runbook_index),
            ("GET", "/runbooks/{name}", self._runbook),
            ("GET", "/docs", self._api_reference),
            ("GET", "/openapi.json", _openapi),
            ("GET", "/assets/{name}", _asset),
        ):
            router.add_api_route(path, page, methods=[method], include_in_schema=False)
        return router

    def _overview(self, request: Request) -> Response:
        self._access.check(request, "read")
        name, shown_range = (request.query_params.get(key) for key in ("deployment", "range"))
        if (shown_range := shown_range or "1h") not in RANGES_S:
            raise BadInput(f"range: use one of {', '.join(RANGES_S)}")
        fleet = self._board.judge_afresh()
        chosen = [each for each in fleet if name in (None, each.status.deployment)]
        if name is not None and not chosen:
            raise NotFound(f"There is no deployment {name!r}.")
        if not chosen:
            return self.frame.render(request, "empty.html", trouble=self._trouble())
        state = chosen[0].evidence.state
        with self._store.reading() as db:
            view = read_overview(db, state, RANGES_S[shown_range], self._settings)
            reaches = {each.id: reach_of(db, each, chosen[0].evidence) for each in state.findings}
        return self._render_of(
            chosen[0],
            request,
            "overview.html",
            fleet=fleet,
            view=view,
            reaches=reaches,
            replicas=replica_rows(chosen[0].evidence),
            ranges=RANGES_S,
            shown_range=shown_range,
            period_days=self._settings.slos.period_days,
        )

    def _finding(self, request: Request) -> Response:
        self._access.check(request, "read")
        return self._finding_with(request, Form(), 200)

    def _finding_with(self, request: Request, form: Form, code: int) -> Response:
        question = read_question(request.path_params, FindingQuestion)
        try:
            finding = FINDING.ask(self._store, self._settings, question)
        except NotFound:
            raise NotFound(f"This monitor has no finding {question.id!r}.") from None
        fleet = self._board.judge_afresh()
        judged = next(each for each in fleet if each.status.deployment == finding.deployment)
        with self._store.reading() as db:
            read = {
                "timeline": timelines.of_finding(db, finding),
                "reach": reach_of(db, finding, judged.evidence),
                "signatures": read_signatures(db, [finding]).get(finding.id, []),
            }
        return self._render_of(
            judged,
            request,
            "finding.html",
            code,
            finding=finding,
            next_commands=next_commands(finding),
            form=form,
            max_chars=MAX_CHARS,
            needs_token=self._access.needs_token,
            **read,
        )

    async def _acknowledge(self, request: Request) -> Response:
        self._access.check_form_origin(request)
        form, token = await read_form(request)
        return await run_in_threadpool(self._acknowledge_as, request, form, token)

    def _acknowledge_as(self, request: Request, form: Form, token: str) -> Response:
        finding_id = read_question(request.path_params, FindingQuestion).id
        try:
            self._access.check_form_token(request, token)
            change = form.acknowledgement(finding_id)
        except HTTPException as refusal:
            again = form._replace(refusal=sentence(refusal.detail))
            return self._finding_with(request, again, refusal.status_code)
        finding = ACKNOWLEDGE.ask(self._store, self._settings, change)
        with contextlib.suppress(StoreUnavailable):  # the change itself is committed
            self._board.judge_afresh()
        return RedirectResponse(f"./{quote(finding.id, safe='')}", 303, HEADERS)

    def _render_of(
        self, judged: Judged, request: Request, template: str, code: int = 200, **values: object
    ) -> Response:
        """A page about one deployment."""
        name = judged.status.deployment

        def runbook_link(alert: str | None, finding: Finding | None = None) -> str | None:
            """From the root of the pages, unless the user keeps runbooks elsewhere."""
            if alert and (own := self._settings.alerting.runbook_url):
                return own.replace("{alert}", alert)
            about = (finding.id, _new_version(finding)) if finding else ()
            subject = zip(_SUBJECT, (name, *about), strict=False)
            query = urlencode({key: value for key, value in subject if value})
            up = "../" if "id" in request.path_params else ""
            return f"{up}runbooks/{alert}?{query}" if alert in self._runbooks else None

        return self.frame.render(
            request,
            template,
            code,
            evidence=judged.evidence,
            state=judged.evidence.state,
            status=judged.status,
            now=time.time(),
            commands=self.frame.commands(request, name),
            advice_on_finding=advice_on_finding,
            advice_on_part=advice_on_part,
            runbook_link=runbook_link,
            **values,
        )

    def _report(self, request: Request) -> Response:
        self._access.check(request, "read")
        scope = read_question(dict(request.query_params), SpanQuestion)
        report = REPORT.ask(self._store, self._settings, scope)
        of = {"deployment": scope.deployment} if scope.deployment else {}
        spans = {span: f"report?{urlencode(of | {'since': span})}" for span in ("1d", "7d", "30d")}
        policy = {
            "Content-Security-Policy": f"{content_policy(is_served=True)}; frame-ancestors 'none'"
        }
        page = render(report, spans=spans, shown_span=scope.since, **self.frame.values(request))
        return HTMLResponse(page, 200, HEADERS | policy)

    def _runbook_index(self, request: Request) -> Response:
        return self.frame.render(request, "runbooks.html", names=list(self._runbooks))

    def _runbook(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in self._runbooks:
            raise NotFound(f"There is no runbook {name!r}.")
        commands = self.frame.commands(request, *map(request.query_params.get, _SUBJECT))
        html = self._runbooks[name]
        return self.frame.render(request, "runbook.html", name=name, html=html, commands=commands)

    def _api_reference(self, request: Request) -> Response:
        return self.frame.render(request, "api.html", api=openapi.complete(request.app))


def _new_version(finding: Finding) -> str | None:
    """As the commands name it."""
    new = {change.field: change.after for change in finding.identity_changes}
    if new.get("target") and new.get("draft"):
        return f"{new['target']},{new['draft']}"
    return next((name for field, name in new.items() if field != "k"), None)


def _openapi(request: Request) -> Response:
    return JSONResponse(openapi.complete(request.app))


def _asset(request: Request) -> Response:
    if not (file := asset(request.path_params["name"])):
        raise NotFound("There is no such file.")
    return file
