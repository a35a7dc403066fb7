"""Turn what the tap says of a request into a record. Token ids end here."""

import time

from specwatch.collector.observation import Observation
from specwatch.collector.request_ids import likeliest_response_id
from specwatch.features import repetition, token_features
from specwatch.first_turn import opening_of
from specwatch.record import Outcome, Record, fit_name
from specwatch.roles import Role
from specwatch.tap_messages import Finished

# vLLM aborts a request that reached a stop string, so the tap's `stop_or_abort` counts as ok.
_OUTCOMES: dict[str, Outcome] = {"abort": "aborted", "error": "server_error"}
_MOST_AGE_S = 900.0
"""A faulty tap must not date a record into the distant past."""


def observation_of(
    finished: Finished, replica: str, k: int | None, hash_key: bytes | None
) -> Observation:
    """`k` is the engine's setting, and None when it does not speculate."""
    speculates = bool(k or finished.accepted)
    k_varied = finished.drafted != [k] * len(finished.accepted)
    record = Record(
        ts=round(time.time() - min(_MOST_AGE_S, max(0.0, finished.age_s)), 3),
        model="",  # the pipeline stamps the identity
        source="tap",
        replica=replica,
        k=k,
        accepted=finished.accepted if speculates else None,
        drafted=finished.drafted if k_varied else None,
        verified=finished.verified,
        temperature=finished.temperature,
        prompt_tokens=finished.prompt_tokens,
        output_tokens=finished.output_tokens,
        adapter=finished.adapter and fit_name(finished.adapter),
        workload=finished.workload and fit_name(finished.workload),
        structured=finished.structured,
        ignore_eos=finished.ignore_eos,
        outcome=_OUTCOMES.get(finished.finish_reason, "ok"),
        finish_reason=fit_name(finished.finish_reason),
        batch=finished.batch,
        queue_wait_s=_rounded(finished.queue_wait_s),
        first_token_s=_rounded(finished.first_token_s),
        duration_s=_rounded(finished.duration_s),
    )
    if finished.output_tail:
        record.repetition = repetition(finished.output_tail)
    if finished.prompt_head:
        record.features = token_features(
            finished.prompt_head,
            finished.prompt_tail,
            finished.prompt_tokens,
            hash_key,
            opening=_opening(finished),
            output=finished.output_tail,
        )
    return Observation(
        record,
        finished.request_id,
        finished.probe or finished.request_id,  # SGLang has no place for a mark but the id
        finished.traceparent,
        response_id=likeliest_response_id(finished.request_id),
        role=_role(finished),
    )


def _opening(finished: Finished) -> list[int]:
    """The tap searches only the prompts that it does not send whole."""
    is_whole = len(finished.prompt_tail) == finished.prompt_tokens
    return opening_of(finished.prompt_tail) if is_whole else finished.prompt_opening


def _role(finished: Finished) -> Role:
    if finished.prefill_only:
        return "prefill"
    return "decode" if finished.prefilled_elsewhere else "both"


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(max(0.0, seconds), 6)
