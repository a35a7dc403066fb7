"""`specwatch inject`: add the tap and a collector to Kubernetes workloads."""

import re
import sys
from pathlib import Path
from typing import Any

import click

from specwatch.cli.output import plain
from specwatch.errors import BadInput
from specwatch.files import name_of, read_file

MAX_INPUT_BYTES = 64 * 2**20
_OBJECT_NAME = r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?"
_QUANTITY = r"(?=.*[1-9])\d+(\.\d+)?"
_FORMS = {
    "image": (r"\w[\w./:@-]*", "an image, such as registry.example.com/specwatch:0.1.0"),
    "tokens": (_OBJECT_NAME, "the name of a Secret"),
    "settings": (_OBJECT_NAME, "the name of a ConfigMap"),
    "pull_secret": (_OBJECT_NAME, "the name of a Secret"),
    "cpu": (_QUANTITY + "m?", "a quantity such as 500m"),
    "memory": (_QUANTITY + "[MG]i?", "a quantity such as 512Mi"),
}


@click.command(
    "inject",
    epilog="""\b
Example:
  helm template chat CHART | specwatch inject --image REGISTRY/specwatch:0.1.0 \\
      --monitor http://fleet-specwatch-monitor.specwatch:8102 - | kubectl apply -f -""",
)
@click.argument("file", default="-")
@click.option("--image", metavar="IMAGE", help="Specwatch's image.")
@click.option("--monitor", metavar="URL", help="The monitor, as the pods reach it.")
@click.option("--remove", is_flag=True, help="Take out what an earlier run added.")
@click.option("--patches", is_flag=True, help="Print the changes as a Kustomize component.")
@click.option("--deployment", metavar="NAME", help="The deployment.  [default: NAMESPACE/WORKLOAD]")
@click.option("--container", metavar="NAME", help="A container of this name is an engine.")
@click.option(
    "--upstream", metavar="URL", help="For engines whose port is unclear, from inside the pod."
)
@click.option("--skip", metavar="NAME", multiple=True, help="Leave this workload out.")
@click.option("--kserve-standard", is_flag=True, help="KServe's default mode here is Standard.")
@click.option("--env", metavar="NAME=VALUE", multiple=True, help="A variable for the collector.")
@click.option(
    "--settings", metavar="CONFIGMAP", help="Has specwatch.yaml.  [default: specwatch-settings]"
)
@click.option(
    "--tokens", metavar="SECRET", help="Has the key `ingest`.  [default: specwatch-tokens]"
)
@click.option("--pull-secret", metavar="SECRET", help="Lets the pods pull IMAGE.")
@click.option("--cpu", metavar="QUANTITY", help="The collector's request and limit.")
@click.option("--memory", metavar="QUANTITY", help="The collector's request and limit.")
@click.option(
    "--copy-tap",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Only write the tap into DIR, as the init container does.",
)
def command(
    file: str,
    remove: bool,
    patches: bool,
    copy_tap: Path | None,
    **flags: Any,
) -> None:
    """Add the tap and a collector to each vLLM or SGLang pod in FILE, and print the result.

    FILE is Kubernetes YAML; without it, or with -, that is read from standard input. A workload
    that it cannot place is printed unchanged, with a message and the exit status 3.
    """
    if copy_tap:
        _copy_tap(copy_tap)
        return

    from specwatch.serving.inject.manifests import rewrite
    from specwatch.serving.inject.options import InjectOptions
    from specwatch.serving.inject.patches import component

    options = None if remove else InjectOptions(**_checked(flags))
    if file == "-" and sys.stdin.isatty():
        raise BadInput("name a file of Kubernetes YAML, or pipe it in")
    result = rewrite(read_file(file, MAX_INPUT_BYTES).decode(), name_of(file), options)
    sys.stdout.buffer.write((component(result.changes) if patches else result.text).encode())
    sys.stdout.flush()
    nothing = "nothing to remove" if remove else "no vLLM or SGLang found; see --container"
    for message in [*result.messages, *result.unplaced] or [nothing]:
        click.echo(f"specwatch: {plain(message)}", err=True)
    if result.unplaced:
        click.get_current_context().exit(3)


def _copy_tap(directory: Path) -> None:
    from specwatch.serving.tap.volume import write_tap

    try:
        write_tap(directory)
    except OSError as error:
        raise BadInput(f"--copy-tap: cannot write to {directory}: {error.strerror}") from None


def _checked(flags: dict[str, Any]) -> dict[str, Any]:
    """A mistake found here would otherwise be found by pods that do not start."""
    from specwatch.network import parse_engine_url, parse_url

    if not (flags["image"] and flags["monitor"]):
        raise BadInput("give --image IMAGE and --monitor URL, or --remove")
    given = {name: value for name, value in flags.items() if value is not None}
    for name, (form, expected) in _FORMS.items():
        if name in given and not re.fullmatch(form, given[name]):
            raise BadInput(f"--{name.replace('_', '-')}: expected {expected}")
    if not all(re.match(r"[A-Za-z_]\w*=", each) for each in given["env"]):
        raise BadInput("--env: expected NAME=VALUE")
    given["env"] = dict(each.split("=", 1) for each in given["env"])
    given["monitor"] = parse_url(given["monitor"], "--monitor")
    if "upstream" in given:
        given["upstream"] = parse_engine_url(given["upstream"], "--upstream")
    return given
