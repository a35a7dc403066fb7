"""The request detector's working state. Restoring it and going on equals going on."""

import msgspec

from specwatch.drift.baseline import Baseline
from specwatch.drift.context import Context
from specwatch.drift.detectors.mix import Mix
from specwatch.drift.fleet import Fleet
from specwatch.drift.learning import Learning


class State(msgspec.Struct, gc=False):
    requests: int = 0
    learned: int = 0
    """Requests towards the first baseline, with verify steps or without."""
    baseline: Baseline | None = None
    learning: Learning = msgspec.field(default_factory=Learning)
    fleet: Fleet = msgspec.field(default_factory=Fleet)
    context: Context = msgspec.field(default_factory=Context)
    mix: Mix = msgspec.field(default_factory=Mix)
    conversations: dict[str, int] = {}
    """The longest prompt of each recent conversation."""
