"""Make the reference pages for settings and metrics from the code. Run it with `make docs`."""

import importlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from specwatch.catalogue.metric import Histogram, Metric
from specwatch.settings.conversion import bare_type, is_struct
from specwatch.settings.model import Settings

FOLDER = Path(__file__).parent
HEADER = "<!-- Made by docs/reference.py. Do not edit. -->"
CATALOGUES = {
    "collector": "Collector",
    "relay": "Relay",
    "probes": "Probes",
    "monitor": "Monitor",
    "fleet": "Monitor with `--prometheus`",
    "payoff": "Payoff",
    "fallback": "Fallback",
    "metric": "Every process",
    "rules": "Recorded by the generated rules",
    "slos": "SLOs",
}

SETTINGS = """# Settings

```yaml
# specwatch.yaml
upstream: http://127.0.0.1:8000
tap: /run/specwatch/tap.sock
drift:
  false_pages_per_month: 0.5
```

Each setting has a default. The file overrides it, a variable overrides the file, and a flag
overrides both. The file is `--config`, else `SPECWATCH_CONFIG`, else `./specwatch.yaml`; it may be
up to 1 MiB.

A variable is the key in capitals, such as `SPECWATCH_UPSTREAM` or
`SPECWATCH_DRIFT_FALSE_PAGES_PER_MONTH`. A list or mapping is written as YAML. Add `_FILE` to read
the value from a file, as in `SPECWATCH_INGEST_TOKEN_FILE`.
"""

METRICS = """# Metrics

```promql
1 + sum by (deployment) (rate(specwatch_accepted_tokens_total[5m]))
  / sum by (deployment) (rate(specwatch_verify_steps_total[5m]))   # acceptance length
```

All are on the admin port's `/metrics`. What a source cannot know has no series, and an unknown
label value is empty. Tokens are counted when their request finishes. Probes are in none of the
traffic metrics, and have counters of their own.

| Label | Values |
|---|---|
| `batch` | `1`, `2-4`, `5-8`, `9-16`, `17-32`, `33-64`, `65-128`, `129-256`, `257+` |
| `workload` | The first 20 that a collector sees, then `other` |
| `position` | `0` to `15`, then `other` |
| `replica` | The `replica` setting, with `/dp0`, `/dp1` and so on for data-parallel ranks |

If Thanos deduplicates on an external label called `replica`, it overwrites this one. Give that
label another name, such as `prometheus_replica`.
"""


def pages() -> dict[Path, str]:
    return {
        FOLDER / "settings.md": "\n".join([HEADER, SETTINGS, *_settings_tables(Settings, "")]),
        FOLDER / "metrics.md": "\n".join([HEADER, METRICS, *_metric_tables()]),
    }


def _settings_tables(section: type[msgspec.Struct], name: str) -> Iterator[str]:
    rows = []
    inner: list[str] = []
    for field in msgspec.structs.fields(section):
        if is_struct(kind := bare_type(field.type)):
            inner += _settings_tables(kind, f"{name}.{field.name}".lstrip("."))
        else:
            meaning = field.type.__metadata__[-1].description
            assert meaning, f"{field.name} has no description"
            rows.append((f"`{field.name}`", _default(field.default), meaning))
    yield _table(f"`{name}`" if name else "Top level", ("Key", "Default", "Meaning"), rows)
    yield from inner


def _default(value: object) -> str:
    if value in (None, msgspec.NODEFAULT, (), "", {}):
        return ""
    if isinstance(value, tuple) and isinstance(value[0], msgspec.Struct):
        return "see [SLOs](slos.md)"
    return f"`{value if isinstance(value, str) else msgspec.json.encode(value).decode()}`"


def _metric_tables() -> Iterator[str]:
    listed: set[str] = set()
    for module, title in CATALOGUES.items():
        found = list(_metrics_in(vars(importlib.import_module(f"specwatch.catalogue.{module}"))))
        metrics = {m.name: m for m in found if m.name.startswith("specwatch")}
        rows = [_metric_row(m) for name, m in metrics.items() if name not in listed]
        listed |= set(metrics)
        yield _table(title, ("Name", "Type", "Labels", "Meaning"), rows)


def _metrics_in(value: object) -> Iterator[Metric]:
    if isinstance(value, Metric):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from () if key == "__builtins__" else _metrics_in(item)


def _metric_row(metric: Metric) -> tuple[str, ...]:
    meaning = metric.help
    if isinstance(metric, Histogram):
        meaning += f" Edges: {', '.join(f'{edge:g}' for edge in metric.buckets)}."
    return f"`{metric}`", type(metric).__name__.lower(), ", ".join(metric.labels), meaning


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = (" | ".join(cell.replace("|", "\\|") for cell in line) for line in lines)
    return f"## {title}\n\n" + "".join(f"| {line} |\n" for line in cells)


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
