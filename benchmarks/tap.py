"""The tap's own time per engine step, inside the official vLLM wheel with a scripted model.

It needs .ci/install-vllm. The peer is the rest of the engine's process in the same run. The
scripted model sleeps 3 ms a step, so the share of a step says little about a real GPU.
"""

import importlib
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from specwatch.cli.output import print_table

CONCURRENCIES = (1, 8, 32, 160)
SECONDS = 15
PROMPT = list(range(1000, 1200))


def measure(vllm: Any, tap: Any, engine: psutil.Process, concurrency: int) -> list[str]:
    def client(number: int) -> None:
        while time.monotonic() < deadline:
            vllm.complete(PROMPT, max_tokens=100 + 37 * number % 100)

    before, seen = tap.wait_for_pulse(), len(tap.pulses)
    cpu_before_s = sum(engine.cpu_times()[:2])
    deadline = time.monotonic() + SECONDS
    with ThreadPoolExecutor(concurrency) as pool:
        list(pool.map(client, range(concurrency)))
    tap_s = tap.wait_for_pulse().busy_total_s - before.busy_total_s
    engine_s = sum(engine.cpu_times()[:2]) - cpu_before_s - tap_s
    batches = [batch for pulse in tap.pulses[seen:] for batch in pulse.step_batches]
    steps_s = sum(sum(pulse.step_durations_s) for pulse in tap.pulses[seen:])
    per_step_us = (f"{1e6 * total_s / len(batches):,.0f}" for total_s in (steps_s, engine_s, tap_s))
    return [str(concurrency), f"{fmean(batches):.1f}", *per_step_us, f"{tap_s / steps_s:.2%}"]


def main() -> None:
    # By name, because the tests' helpers are not typed.
    processes, listeners, engines = (
        importlib.import_module(f"tests.support.{name}")
        for name in ("processes", "tap_listener", "vllm")
    )
    with tempfile.TemporaryDirectory() as folder, processes.Processes(Path(folder)) as started:
        vllm = engines.start_vllm(started, Path(folder) / "tap.sock", max(CONCURRENCIES))
        children = psutil.Process().children(recursive=True)
        engine = next(child for child in children if "EngineCor" in child.name())
        with listeners.TapListener(vllm.tap_socket) as tap:
            rows = [measure(vllm, tap, engine, concurrency) for concurrency in CONCURRENCIES]
    print_table(["clients", "batch", "step µs", "engine CPU µs", "tap µs", "tap / step"], rows)


if __name__ == "__main__":
    main()
