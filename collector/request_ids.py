"""The ids by which others know a request: its response's, and its trace's."""

import re

# vLLM's scheduler knows the response ID as [CHOICE_]ID[-PROMPT][-RANDOM].
_CHOICE = re.compile(r"\A\d+_")
_RANDOM = re.compile(r"-[0-9a-f]{8}\Z")
_PROMPT = re.compile(r"(\A(?:cmpl-|resp_).*)[-_]\d+\Z")
# Each step of a beam search is a request of its own, named ID-STEP-beam-NUMBER.
_BEAM = re.compile(r"-[0-9a-f]{16}-beam-\d+\Z")
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
# A client chooses part of the engine's id, and no sentence or address of its may leave the pod.
_MERE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def response_ids(scheduler_id: str) -> set[str]:
    """Every id that the response may have had. The random part can be switched off.

    >>> sorted(response_ids("1_cmpl-x-0-5f3a9c01"))
    ['cmpl-x', 'cmpl-x-0', 'cmpl-x-0-5f3a9c01']
    """
    whole = _CHOICE.sub("", scheduler_id)
    forms = {whole, _RANDOM.sub("", whole)}
    return (forms | {_PROMPT.sub(r"\1", form) for form in forms}) - {""}


def likeliest_response_id(scheduler_id: str) -> str:
    """If vLLM added less than usual, this is still how the response's id starts.

    >>> likeliest_response_id("1_cmpl-x-0-5f3a9c01")
    'cmpl-x'
    """
    without_beam = _BEAM.sub("", _RANDOM.sub("", _CHOICE.sub("", scheduler_id)))
    return _PROMPT.sub(r"\1", without_beam)


def id_for_record(traceparent: str | None, response_id: str | None) -> str | None:
    """The trace's id, or else the response's if it is nothing but an id."""
    if traced := _TRACEPARENT.match(traceparent or ""):
        return traced[1]
    return response_id if _MERE_ID.fullmatch(response_id or "") else None
