"""Describe the routes to FastAPI, which cannot read msgspec's structs by itself."""

from typing import Annotated, Any, Literal

import msgspec
from fastapi import FastAPI, Response
from msgspec import Meta

from specwatch.admin.access import ALL_ROLES, AccessRole
from specwatch.ingest import Condition, IngestReply
from specwatch.monitor.audit.messages import SpanQuestion
from specwatch.monitor.audit.operations import OPERATIONS, Operation
from specwatch.record import Record

JSON_LINES = "application/jsonl"
_REFERENCE = "#/components/schemas/{name}"


class PostQuery(msgspec.Struct):
    """What a collector says of itself. Anyone else may leave it all out."""

    deployment: Annotated[str, Meta(description="For records that name none.")] = ""
    replica: Annotated[list[str], Meta(description="Once for each of its engines.")] = []
    collector: Annotated[str, Meta(description="Random for each process.")] = ""
    sent_at: Annotated[float | None, Meta(description="Its clock, in Unix seconds.")] = None
    leaving: Annotated[Literal[0, 1], Meta(description="1 on its last post.")] = 0
    condition: Annotated[str, Meta(description="A `Condition` as JSON, for the status.")] = ""
    fallback: Annotated[str, Meta(description="JSON, if its replica can fall back.")] = ""
    account: Annotated[str, Meta(description="JSON, from which lost records are counted.")] = ""


def _content(kind: Any, media_type: str = "application/json") -> dict[str, Any]:
    (schema,), _ = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
    return {"content": {media_type: {"schema": schema}}}


def _parameters(question: type[msgspec.Struct], path: str = "") -> list[dict[str, Any]]:
    schema = msgspec.json.schema_components([question])[1][question.__name__]
    return [
        {
            "name": name,
            "in": "path" if f"{{{name}}}" in path else "query",
            "required": name in schema["required"],
            "description": field.pop("description", ""),
            "schema": field,
        }
        for name, field in schema["properties"].items()
    ]


def _route(
    name: str, summary: str, role: AccessRole, answer: dict[str, Any], **more: object
) -> dict[str, Any]:
    """Keywords for `add_api_route`."""
    responses = {"200": {"description": "The answer.", **answer}}
    return {
        "methods": ["GET" if role == "read" else "POST"],
        "operation_id": name,
        "summary": summary,
        "response_class": Response,
        "openapi_extra": {"security": [{role: []}], "responses": responses, **more},
    }


def of(operation: Operation[Any, Any]) -> dict[str, Any]:
    name = operation.path.removeprefix("/api/v1/").replace("{id}", "one").replace("/", "_")
    parameters, answer = _parameters(operation.question, operation.path), _content(operation.answer)
    if not operation.changes:
        return _route(name, operation.summary, "read", answer, parameters=parameters)
    in_body = {p["name"]: {**p["schema"], "description": p["description"]} for p in parameters}
    in_path = [parameter for parameter in parameters if parameter["in"] == "path"]
    for parameter in in_path:
        del in_body[parameter["name"]]
    body = {"content": {"application/json": {"schema": {"type": "object", "properties": in_body}}}}
    return _route(name, operation.summary, "admin", answer, parameters=in_path, requestBody=body)


POST_RECORDS = _route(
    "records_post",
    "Ingest JSON Lines, also gzipped or xz. After a 2xx, all but the refused lines are committed.",
    "ingest",
    _content(IngestReply),
    parameters=_parameters(PostQuery),
    requestBody=_content(Record, JSON_LINES),
)
GET_RECORDS = _route(
    "records",
    "The raw records that are still kept, as JSON Lines in order of arrival.",
    "read",
    _content(Record, JSON_LINES),
    parameters=_parameters(SpanQuestion),
)


def complete(app: FastAPI) -> dict[str, Any]:
    """The OpenAPI document, with the schemas and tokens that the routes refer to."""
    kinds = [Record, Condition, IngestReply, *(operation.answer for operation in OPERATIONS)]
    components = {
        "schemas": msgspec.json.schema_components(kinds, ref_template=_REFERENCE)[1],
        "securitySchemes": {role: {"type": "http", "scheme": "bearer"} for role in ALL_ROLES},
    }
    return {**app.openapi(), "components": components}
