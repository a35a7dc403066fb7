# mypy: allow-subclassing-any
"""Keeps a one-GPU vLLM off the network: PyTorch's TCP rendezvous listens on every interface."""

from pathlib import Path
from tempfile import mkdtemp

from vllm.v1.worker.gpu_worker import Worker


class LoopbackWorker(Worker):
    def init_device(self) -> None:
        self.distributed_init_method = Path(mkdtemp(), "rendezvous").as_uri()
        super().init_device()
