"""Log lines as the engines write them, and as log viewers pass them on."""

import json
import textwrap
from datetime import datetime, timedelta

from specwatch.cli.inspect.inputs.sources import read_pasted
from specwatch.cli.inspect.report import report_on

START = datetime(2026, 6, 30, 9, 40)
HEALTHY, DEAD = (0.8, 0.6, 0.4), (0.0, 0.0, 0.0)


def inspect(text):
    lines = (text if isinstance(text, str) else "\n".join(text)).splitlines()
    return report_on(read_pasted(lines, "the text"))


def counts(report):
    return report.steps, report.drafted, report.accepted


def at(tick):
    return START + timedelta(seconds=10 * tick)


def vllm(tick, rates=HEALTHY, steps=500, *, rank=0, pid=1, running=4, hit_rate=30.0, k=None):
    """One report. Without `rates` the engine generated and drafted nothing."""
    head = f"(APIServer pid={pid}) INFO {at(tick):%m-%d %H:%M:%S}"
    accepted = sum(round(rate * steps) for rate in rates or ())
    load = (
        f"{head} [loggers.py:271] Engine {rank:03}: Avg prompt throughput: 900.0 tokens/s, Avg "
        f"generation throughput: {(steps + accepted) / 10:.1f} tokens/s, Running: {running} reqs, "
        f"Waiting: 0 reqs, GPU KV cache usage: 9.0%, Prefix cache hit rate: {hit_rate:.1f}%"
    )
    if rates is None:
        return [load]
    drafted = round(steps * (k or len(rates)))
    return [
        load,
        f"{head} [metrics.py:101] SpecDecoding metrics: Mean acceptance length: "
        f"{1 + accepted / steps:.2f}, Accepted throughput: {accepted / 10:.2f} tokens/s, Drafted "
        f"throughput: {drafted / 10:.2f} tokens/s, Accepted: {accepted} tokens, Drafted: {drafted} "
        f"tokens, Per-position acceptance rate: {', '.join(f'{rate:.3f}' for rate in rates)}, "
        f"Avg Draft acceptance rate: {accepted / drafted:.1%}",
    ]


def sglang(tick, rates=HEALTHY, steps=None, *, rank=None, running=8):
    figures = ""
    if rates is not None:
        figures = f"accept len: {1 + sum(rates):.2f}, accept rate: {sum(rates) / len(rates):.2f}, "
    return [
        f"[{at(tick)} {'' if rank is None else f'DP{rank} '}TP0] Decode batch, #running-req: "
        f"{running}, #token: 900, token usage: 0.01, {figures}cuda graph: True, gen throughput "
        "(token/s): 99.00, #queue-req: 0"
    ]


def llama(tick, rates=HEALTHY, steps=500):
    """One request."""
    seconds = round(10 * tick)
    head = f"{seconds // 60}.{seconds % 60:02}.000.120 I slot print_timing: id  0 | task 9 |"
    accepted, drafted = sum(round(rate * steps) for rate in rates), steps * len(rates)
    return [
        f"{head} draft acceptance = {accepted / drafted:.5f} ({accepted:5} accepted / {drafted:5} "
        f"generated), mean len = {1 + accepted / steps:5.2f}",
        f"{head}      acc per pos = ({', '.join(f'{rate:.3f}' for rate in rates)})",
    ]


def _epoch(tick):
    return 1_782_812_400 + 10 * tick


# Each takes a replica's number, a tick and a line.
VIEWERS = {
    "kubectl": lambda n, t, line: f"[pod/chat-{n}/engine] {line}",
    "kubectl with times": lambda n, t, line: f"[pod/chat-{n}/e] {at(t).isoformat()}.12345Z {line}",
    "compose": lambda n, t, line: f"\x1b[36mchat-{n}  | \x1b[0m{line}",
    "stern": lambda n, t, line: f"\x1b[32mchat-7d9f-{n}\x1b[0m \x1b[2mengine\x1b[0m {line}",
    "ray": lambda n, t, line: f"\x1b[36m(Actor pid=70, ip=192.0.2.{n})\x1b[0m {line}",
    "ray on one node": lambda n, t, line: f"(ServeReplica:llm:Server pid=70{n}) {line}",
    "journald": lambda n, t, line: f"{at(t):%b %d %H:%M:%S} gpu-{n} engine[812]: {line}",
    "journald on one host": lambda n, t, line: f"{at(t).isoformat()}+0000 gpu sh[81{n}]: {line}",
    "slurm": lambda n, t, line: f"{n}: {line}",
    "grep": lambda n, t, line: f"logs/chat-{n}.log:{t + 100}:{line}",
    "logcli": lambda n, t, line: f'{at(t).isoformat()}Z {{app="llm", pod="chat-{n}"}} {line}',
    "aws logs tail": lambda n, t, line: f"{at(t).isoformat()}.120000+00:00 ecs/llm/c{n} {line}",
    "csv": lambda n, t, line: f'{at(t)}.120,"{line}",ecs/llm/c{n}',
    "fluent bit": lambda n, t, line: json.dumps(
        {"time": at(t).isoformat(), "log": line + "\n", "kubernetes": {"pod_name": f"chat-{n}"}}
    ),
    "journald as json": lambda n, t, line: json.dumps(
        {"_HOSTNAME": "gpu", "_PID": f"81{n}", "MESSAGE": list(f"\x1b[32m{line}".encode())}
    ),
    "loki": lambda n, t, line: json.dumps(
        {"result": [{"stream": {"pod": f"c{n}"}, "values": [[f"{_epoch(t)}000000000", line]]}]},
        indent=2,
    ),
    "cloudwatch": lambda n, t, line: json.dumps(
        {"events": [{"logStreamName": f"c{n}", "timestamp": _epoch(t) * 1000, "message": line}]},
        indent=4,
    ),
}
WRAPS = {
    "at words": lambda line, width: "\n".join(textwrap.wrap(line, width)),
    "anywhere": lambda line, width: "\n".join(
        line[start : start + width] for start in range(0, len(line), width)
    ),
}
