"""What `inspect` makes of logs: healthy ones, ones with a planted fault, and very large ones.

Each log is of a fleet that serves requests of the public trace step by step, so a request spans
several reports. Load, the mix of traffic and k change as it runs, and replicas idle and restart.
Traffic in another language reaches all replicas, as behind a plain load balancer.
"""

import importlib
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import click

from specwatch.acceptance import by_position
from specwatch.cli.output import print_table
from specwatch.serving.replay import public_trace

logs = importlib.import_module("tests.support.logs")  # by name, because it is not typed
K = public_trace.K
FAULTS = {
    "one replica is dead": "dead|died",
    "dead for two minutes": "dead|died",
    "died in the last two minutes": "dead|died",
    "drafting stops": "Drafting stopped",
    "the target loops": "jumped|everything",
    "a cliff": "cliff",
}
_FOREIGN = ("ru", "de", "es")
_FAULT_TICKS = 12
_NOT_LOGGED = {("drafting stops", "llama"), ("a cliff", "sglang")}


@cache
def _recorded() -> dict[str, list[bytes]]:
    takes = defaultdict(list)
    for prompt in public_trace.load():
        if accepted := prompt.answers[0].accepted:
            takes[prompt.language if prompt.language in _FOREIGN else prompt.domain].append(
                accepted
            )
    return takes


class Fleet:
    def __init__(self, seed: int, fault: str | None = None) -> None:
        rng = self._rng = random.Random(seed)
        self._fault = fault
        self._engine = rng.choice(["vllm", "vllm", "sglang", "llama"])
        if (fault, self._engine) in _NOT_LOGGED:
            self._engine = "vllm"
        self._replicas = rng.choice([1, 1, 2, 3, 4, 8])
        self._ticks = rng.randint(30, 120)
        self._load = rng.choice([1, 2, 4] if self._engine == "llama" else [1, 2, 4, 12, 32])
        self._k_by_batch = self._engine == "vllm" and rng.random() < 0.25
        self._k_by_batch &= not fault or self._load < 12  # or else nothing may be drafted to spoil
        self._usual = sorted(set(_recorded()) - set(_FOREIGN))
        self._sticky = {n: rng.choice(self._usual) for n in range(8) if rng.random() < 0.1}
        self._viewer = logs.VIEWERS[rng.choice(sorted(logs.VIEWERS))]
        self._rest: dict[tuple[int, int], bytes] = defaultdict(bytes)

    def log(self) -> str:
        lines = list(self._lines())
        order = self._rng.choice(["by time", "by time", "newest first", "shuffled"])
        if order == "shuffled":
            self._rng.shuffle(lines)
        return "\n".join(lines[::-1] if order == "newest first" else lines)

    def _lines(self) -> Iterator[str]:
        rng, mix, load = self._rng, self._usual, self._load
        back_at, pids = Counter[int](), Counter[int]()
        for tick in range(self._ticks):
            if rng.random() < 0.04:
                mix = rng.sample(self._usual, rng.randint(1, 4))
            elif tick > 5 and rng.random() < 0.012:
                mix = [rng.choice(_FOREIGN)] * 9 + rng.sample(self._usual, rng.randint(0, 1))
            if rng.random() < 0.05:
                load = max(1, round(self._load * rng.choice([0.25, 0.5, 1, 2])))
            for replica in range(self._replicas):
                fault = self._fault_at(tick) if replica == 0 else None
                if not fault and rng.random() < 0.02:  # it idles, or restarts
                    back_at[replica] = tick + rng.randint(2, 15)
                    pids[replica] += rng.random() < 0.3
                if fault or tick >= back_at[replica]:
                    is_own = replica in self._sticky and mix[0] not in _FOREIGN
                    kinds = [self._sticky[replica]] if is_own else mix
                    running = max(1, round(rng.gauss(load, load**0.5 / 2)))
                    for line in self._report(tick, replica, kinds, running, pids[replica], fault):
                        yield self._viewer(replica, tick, line)

    def _fault_at(self, tick: int) -> str | None:
        start = {
            "one replica is dead": 0,
            "died in the last two minutes": self._ticks - _FAULT_TICKS,
        }.get(self._fault or "", self._ticks // 2)
        is_over = self._fault == "dead for two minutes" and tick >= start + _FAULT_TICKS
        return self._fault if tick >= start and not is_over else None

    def _report(
        self, tick: int, replica: int, kinds: list[str], running: int, pid: int, fault: str | None
    ) -> Iterator[str]:
        rng = self._rng
        k = K if not self._k_by_batch or running < 8 else 1 if running < 24 else 0
        if self._engine == "llama":
            takes = [rng.choice(_recorded()[rng.choice(kinds)]) for _ in range(running)]
        else:
            each = 40 if self._engine == "sglang" else rng.randint(30, 300)
            takes = [b"".join(self._steps((replica, n), kinds, each) for n in range(running))]
        for number, take in enumerate(takes):
            healthy = [count / len(take) * (n < k) for n, count in enumerate(by_position(take, K))]
            rates = self._spoiled(healthy, k, fault)
            rates = rates and [round(rate * len(take)) / len(take) for rate in rates]
            if self._engine == "llama":
                yield from logs.llama(tick + number / 10, rates, len(take))
            elif self._engine == "sglang":
                yield from logs.sglang(tick, rates, running=running)
            else:
                yield from logs.vllm(tick, rates, len(take), pid=1 + pid, running=running, k=k)

    def _steps(self, slot: tuple[int, int], kinds: list[str], steps: int) -> bytes:
        take = self._rest[slot]
        while len(take) < steps:
            take += self._rng.choice(_recorded()[self._rng.choice(kinds)])
        self._rest[slot] = take[steps:]
        return take[:steps]

    def _spoiled(self, rates: list[float], k: int, fault: str | None) -> list[float] | None:
        if not k or fault == "drafting stops":
            return None
        if fault == "the target loops":
            return [self._rng.uniform(0.96, 1) ** (n + 1) * (n < k) for n in range(K)]
        if fault == "a cliff":
            return [rates[0], rates[1] / 20, 0.0]
        return [rates[0] * self._rng.uniform(0, 0.02), 0.0, 0.0] if fault else rates


@click.group(help=__doc__)
def command() -> None:
    pass


@command.command()
@click.option("--first-seed", default=0, show_default=True)
@click.option("--logs", "count", default=1000, show_default=True, help="Of healthy fleets.")
def verdicts(first_seed: int, count: int) -> None:
    """Each fault is planted in a tenth as many logs."""
    rows = []
    for fault, words in [(None, "."), *FAULTS.items()]:
        seeds = range(first_seed, first_seed + (count // 10 if fault else count))
        reports = {seed: logs.inspect(Fleet(seed, fault).log()) for seed in seeds}
        found = [seed for seed in seeds if re.search(words, " ".join(reports[seed].problems))]
        doubted = sum(bool(reports[seed].doubts) for seed in seeds if seed not in found)
        odd = sorted(set(seeds) - set(found)) if fault else found
        rows.append((fault or "healthy", len(seeds), len(found), doubted, str(odd[:12])))
    print_table(("Logs", "How many", "With that problem", "Only doubts", "Wrong seeds"), rows)


def _cost(*command: str) -> tuple[float, int]:
    """CPU seconds, and the peak of memory in MiB."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return round(usage.ru_utime + usage.ru_stime, 1), usage.ru_maxrss // 1024


@command.command()
def size() -> None:
    """Fifty pods of vLLM, with twenty access lines for each report."""
    rng, rows = random.Random(0), []
    access = '(APIServer pid=1) INFO:     192.0.2.7:49422 - "POST /v1/completions HTTP/1.1" 200 OK'
    bare = "import sys; print(sum('SpecDecoding' in line for line in open(sys.argv[1])))"
    with tempfile.TemporaryDirectory() as folder:
        path, tick = Path(folder, "log"), 0
        path.touch()
        for megabytes in (100, 1000):
            with path.open("a") as file:
                while file.tell() < megabytes * 10**6:
                    tick += 1
                    for pod in range(50):
                        rates = [rate + rng.gauss(0, 0.02) for rate in logs.HEALTHY]
                        lines = logs.vllm(tick, rates, 2000) + [access] * 20
                        file.writelines(f"[pod/chat-{pod}/vllm] {line}\n" for line in lines)
            inspect = _cost(sys.executable, "-m", "specwatch", "inspect", str(path))
            rows.append((megabytes, *inspect, *_cost(sys.executable, "-c", bare, str(path))))
    print_table(("MB", "inspect, CPU s", "MiB", "A bare line loop, CPU s", "MiB"), rows)


if __name__ == "__main__":
    command()
