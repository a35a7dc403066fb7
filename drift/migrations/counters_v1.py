"""The counter detector's state in format 1, turned into the fields of today's."""

from typing import Any

import msgspec

from specwatch.acceptance import length_at
from specwatch.drift.detectors.counted_replica import USUAL_K
from specwatch.drift.draft_faults import is_dead
from specwatch.methods import counted_method

_Fields = dict[str, Any]


def upgrade(snapshot: bytes) -> _Fields:
    """Raises `msgspec.DecodeError` for bytes that are no such state."""
    state = msgspec.msgpack.decode(snapshot, type=_Fields)
    try:
        _add_lengths(state, state["k"] or USUAL_K)
        state["replicas"] = {name: _replica(old) for name, old in state["replicas"].items()}
        baseline = state["baseline"]
        if is_dead(baseline["level"]["length"]):  # format 1 learned lengths down to 1.03
            for field in ("baseline", "against_baseline", "fallen", "recent"):
                del state[field]
        else:
            baseline["version"] = _version(baseline["versions"])
            state["blameless"] = [baseline["version"]] + [
                replica["version"]
                for replica in state["replicas"].values()
                if replica["last_round"] and not is_dead(replica["last_round"]["length"])
            ]
    except (KeyError, TypeError, AttributeError) as error:
        raise msgspec.DecodeError(f"not the counters' state in format 1: {error!r}") from None
    return state


def _add_lengths(fields: object, k: int) -> None:
    """To every level, wherever it lies."""
    if isinstance(fields, dict):
        for value in fields.values():
            _add_lengths(value, k)
        if fields.keys() == {"requests", "alpha", "first"}:
            fields["length"] = length_at(fields["alpha"], k)


def _replica(old: _Fields) -> _Fields:
    """A death that was only suspected is tested anew."""
    dead = old["dead"]
    return old | {
        "version": _version(old["versions"]),
        "gap_to_peers": old["standing"],
        "low": dead,
        "is_low": dead is not None,
        "is_dead": dead is not None,
    }


def _version(known: dict[str, str]) -> tuple[str | None, ...]:
    engine_version = known.get("engine_version")
    method = counted_method(known.get("method"), engine_version)
    return known.get("target"), known.get("draft"), method, engine_version
