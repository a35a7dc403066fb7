"""A request in the words of OpenTelemetry's GenAI conventions. No attribute holds its text."""

from typing import Any

from specwatch.collector.observation import Observation
from specwatch.collector.relay.records import Relayed

Attributes = dict[str, Any]


def metric_attributes(observation: Observation, engine: str | None) -> Attributes:
    """The few that are bounded. The model is the served one, whatever name a client sent."""
    record = observation.record
    return _known(
        {
            "gen_ai.operation.name": operation(observation),
            "gen_ai.provider.name": engine or ("vllm" if record.source != "relay" else "_OTHER"),
            "gen_ai.request.model": record.model,
            "error.type": _error_type(observation),
            "specwatch.deployment": record.deployment,
        }
    )


def span_attributes(observation: Observation) -> Attributes:
    """Those that a span has beside the metrics' own."""
    record, totals = observation.record, observation.record.tally()
    attributes = {
        "gen_ai.request.temperature": record.temperature,
        "gen_ai.request.choice.count": record.choices,
        "gen_ai.response.id": observation.response_id,
        "gen_ai.response.model": record.model,
        "gen_ai.response.finish_reasons": record.finish_reason and [record.finish_reason],
        "gen_ai.response.time_to_first_chunk": record.first_token_s,
        "gen_ai.usage.input_tokens": record.prompt_tokens,
        "gen_ai.usage.output_tokens": record.output_tokens,
        "specwatch.batch_estimated": record.batch_estimated if record.batch else None,
    }
    for name in (
        *("source", "replica", "target", "draft", "method", "k", "workload"),
        *("outcome", "batch", "queue_wait_s"),
    ):
        attributes[f"specwatch.{name}"] = getattr(record, name)
    if totals:
        attributes |= {
            "specwatch.verify_steps": totals.steps,
            "specwatch.draft_tokens": totals.drafted,
            "specwatch.accepted_tokens": totals.accepted,
            "specwatch.acceptance_rate": totals.acceptance_rate,
            "specwatch.acceptance_length": totals.acceptance_length,
        }
    if isinstance(observation, Relayed):
        attributes |= {
            "gen_ai.request.model": observation.requested_model,
            "gen_ai.request.max_tokens": observation.max_tokens,
            "gen_ai.request.top_p": observation.top_p,
            "http.response.status_code": observation.status,
            "url.path": observation.path,
        }
    return _known(attributes)


def operation(observation: Observation) -> str:
    if isinstance(observation, Relayed):
        is_completion = observation.path in ("/v1/completions", "/generate")
    else:  # the tap has only the id to go by, such as `cmpl-…` or `1_cmpl-…`
        is_completion = (observation.request_id or "").lstrip("0123456789_").startswith("cmpl-")
    return "text_completion" if is_completion else "chat"


def _error_type(observation: Observation) -> str | None:
    status = observation.status if isinstance(observation, Relayed) else None
    if status and status >= 400:
        return str(status)
    return None if observation.record.outcome == "ok" else observation.record.outcome


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}
