"""How long training may take, and how long it took. Unlike the rest, this needs no PyTorch."""

import math

import msgspec


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    """Training ends when either runs out. The first step compiles, so its time is free."""

    seconds: float = math.inf
    steps: float = math.inf


class TrainingRun(msgspec.Struct, frozen=True, kw_only=True):
    steps: int
    seconds: float
    loss: float
