"""Times the parts of each step, inside a running vLLM with the newer model runner.

The GPU's time for a part runs from the end of the work before it to the end of its own. So it
includes any wait for the CPU, and the CPU's time beside it shows which of the two was the limit.
"""

import json
import time
from collections.abc import Callable
from typing import Any

import torch


class StepTimer:
    """For `--worker-extension-cls`. vLLM's `/collective_rpc` calls it."""

    model_runner: Any

    def begin_timing(self) -> None:
        runner = self.model_runner
        self._timed_calls: list[tuple[str, bool, float, Any, Any]] = []
        self._timed_methods = {"target": (runner, "execute_model"), "sampling": (runner, "sample")}
        if runner.speculator:
            self._timed_methods["drafting"] = runner.speculator, "propose"
        for part, (owner, name) in self._timed_methods.items():
            setattr(owner, name, self._timed(part, getattr(owner, name)))

    def end_timing(self) -> str:
        """As JSON, each call's part, whether it had new prompts, and its times in milliseconds."""
        for owner, name in self._timed_methods.values():
            delattr(owner, name)
        torch.cuda.synchronize()
        zero = self._timed_calls[0][3]
        calls = [
            (part, prefills, 1e3 * cpu_s, zero.elapsed_time(began), zero.elapsed_time(ended))
            for part, prefills, cpu_s, began, ended in self._timed_calls
        ]
        return json.dumps(calls)

    def _timed(self, part: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            began.record()
            clock = time.perf_counter()
            result = method(*arguments, **options)
            cpu_s = time.perf_counter() - clock
            ended.record()
            prefills = part == "target" and bool(arguments[0].scheduled_new_reqs)
            self._timed_calls.append((part, prefills, cpu_s, began, ended))
            return result

        return timed
