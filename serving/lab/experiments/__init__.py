"""One experiment a file: an async function from a `Lab` to a `Result`."""

from collections.abc import Awaitable, Callable
from functools import partial

from specwatch.serving.lab.experiments import (
    bench,
    gate,
    memory,
    overhead,
    parallel,
    routing,
    skew,
    tune,
)
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.workspace import DENSE, MOE

Experiment = Callable[[Lab], Awaitable[Result]]

EXPERIMENTS: dict[str, Experiment] = {
    "skew": partial(skew.run, labelled=True),
    "skew-unlabelled": partial(skew.run, labelled=False),
    "gate": gate.run,
    "overhead": partial(overhead.run, target=DENSE),
    "overhead-moe": partial(overhead.run, target=MOE),
    "bench": bench.methods,
    "bench-fp8": bench.fp8,
    "bench-k": bench.depths,
    "tune": partial(tune.run, target=DENSE, padded=True),
    "tune-moe": partial(tune.run, target=MOE, padded=True),
    "tune-unpadded": partial(tune.run, target=DENSE, padded=False),
    "tune-moe-unpadded": partial(tune.run, target=MOE, padded=False),
    "routing": routing.run,
    "parallel": parallel.run,
    "memory": memory.run,
}
NEED_NO_MODELS = {"memory"}
