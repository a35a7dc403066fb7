"""The `new-target` trace: one head under a healthy target, and under three that are not."""

from typing import Any

from benchmarks.drift.public import NEW_TARGET, Part, PublicStream, TargetArm, View, is_held_out
from specwatch.record import Record
from specwatch.serving.replay.public_trace import load


def stream(view: View, seed: int = 0, part: Part = "all", replicas: int = 1) -> PublicStream:
    """Its `traffic` takes the arms of this trace, and never gives a prompt twice."""
    return PublicStream(view, seed, part, replicas, recording=NEW_TARGET)


def records(arm: TargetArm, view: View, part: Part = "all", **fields: Any) -> list[Record]:
    """One for each prompt of that part, in the same order in every arm.

    `fields` override the records' own. The target keeps its name unless they give one.
    """
    source = stream(view)
    return [
        source.record(prompt, arm, **fields)
        for prompt in load(NEW_TARGET)
        if part == "all" or is_held_out(prompt) == (part == "held-out")
    ]
