"""Where training runs. Weights are float32; on a GPU the arithmetic is bfloat16, and compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import torch

ON_GPU: bool = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
DTYPE = torch.bfloat16 if ON_GPU else torch.float32
# cuDNN's attention would be planned anew for each length of row.
torch.backends.cuda.enable_cudnn_sdp(False)

_P = ParamSpec("_P")
_R = TypeVar("_R")


def compiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    return cast(Callable[_P, _R], torch.compile(function, dynamic=False, disable=not ON_GPU))
