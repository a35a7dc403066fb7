# mypy: allow-subclassing-any
"""The worker of the lab's one-GPU vLLM servers."""

from pathlib import Path
from tempfile import mkdtemp

from vllm.v1.worker.gpu_worker import Worker


class LabWorker(Worker):
    def init_device(self) -> None:
        # PyTorch's TCP rendezvous would listen on every interface.
        self.distributed_init_method = Path(mkdtemp(), "rendezvous").as_uri()
        super().init_device()
        if self.model_config.hf_config.model_type == "granitemoe":
            from specwatch.serving.lab.granite import add_eagle3_to_granite

            add_eagle3_to_granite()
