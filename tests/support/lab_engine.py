"""Takes the lab's `vllm serve` command line, and starts the replay engine in its place."""

import argparse
import json
import os
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("serve")
parser.add_argument("target", type=Path)
for flag in ("--host", "--port", "--served-model-name", "--speculative-config"):
    parser.add_argument(flag)
given, _ = parser.parse_known_args()

config = json.loads((given.target / "config.json").read_text())
draft = "none"
if given.speculative_config:
    head = Path(json.loads(given.speculative_config)["model"], "config.json")
    draft = json.loads(head.read_text())["replays"] if head.exists() else "head-v1"
command = [
    *(sys.executable, "-m", "specwatch.serving.replay", "--listen", f"{given.host}:{given.port}"),
    *("--model", given.served_model_name, "--target", config["replays"], "--seed", "1"),
    *("--draft", draft, "--step-ms", str(config.get("step_ms", 1)), "--step-ms-per-request", "0"),
]
os.execv(sys.executable, command)
