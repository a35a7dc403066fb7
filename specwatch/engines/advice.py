"""What keeps Specwatch from seeing an engine's acceptance, and what would help that release."""

import re
from collections.abc import Sequence

from specwatch.engines import llama_cpp
from specwatch.engines.dialect import Description
from specwatch.engines.dialects import DIALECTS
from specwatch.engines.sample import DEPTH_UNKNOWN, EngineSample

_RELEASE = re.compile(r"v?(\d{1,4})\.(\d{1,4})\b")
_FROM_SOURCE = {(0, 0), (0, 1)}
"""What a build without tags calls itself."""


def is_at_least(version: str | None, release: tuple[int, int] | None) -> bool | None:
    """None where that is not known.

    >>> [is_at_least(version, (0, 29)) for version in ("0.35.1rc1", "0.9.2", "0.1.dev9+g1f", None)]
    [True, False, None, None]
    """
    match = _RELEASE.match(version or "")
    number = (int(match[1]), int(match[2])) if match else None
    return None if not (number and release) or number in _FROM_SOURCE else number >= release


def before_the_relay(engine: str, version: str | None) -> str | None:
    """What must be done, as a clause, for responses to give the relay stats."""
    dialect = DIALECTS[engine]
    is_ready = is_at_least(version, dialect.stats_since)
    name = dialect.title
    if dialect.stats_since and not is_ready:
        name += " {}.{} or newer".format(*dialect.stats_since)
    flag = f" with {dialect.stats_flag}" if dialect.stats_flag else ""
    if is_ready is False:
        return f"upgrade to {name}" + (flag and f", start it{flag}")
    return f"start {name}{flag}" if flag else None


def without_counters(sample: EngineSample) -> str:
    """For an engine whose metrics are on, and do not count drafts."""
    if sample.engine == llama_cpp.NAME and sample.drafted is None:
        return (
            "this build has no speculation counters, whatever its flags; its responses have the "
            "counts, so send clients through the relay (--listen)"
        )
    return f"it has no speculation counters; {DIALECTS[sample.engine].speculation_hint}"


def why_blind(told: Description, samples: Sequence[EngineSample], has_relay: bool) -> str | None:
    """Without the tap: why no acceptance will come, as far as one look before any traffic shows."""
    if told.depth_unknown:
        return f"{DEPTH_UNKNOWN}; use the tap"
    if (
        has_relay
        and told.engine
        and is_at_least(told.version, DIALECTS[told.engine].stats_since) is False
    ):
        remedy = before_the_relay(told.engine, told.version)
        return f"its responses have no stats for the relay; {remedy}, or leave out --listen"
    if not samples:
        return None
    first, dialect = samples[0], DIALECTS[samples[0].engine]
    may_speculate = told.method or any(sample.speculation is not False for sample in samples)
    if first.role == "prefill":
        return None
    # Counters that stand at 0 before the first request may yet move.
    if not may_speculate and (first.drafted is None or first.output_tokens):
        return f"it does not speculate; {dialect.speculation_hint}"
    if not has_relay and first.engine == llama_cpp.NAME and first.drafted is None:
        return without_counters(first)
    return None
