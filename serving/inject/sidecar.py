"""The containers and volumes that a pod gains. None of them can fail in a way that stops it."""

import itertools
import re
from collections.abc import Mapping

from specwatch.serving.inject.documents import Object, at, deep_copy, entries
from specwatch.serving.inject.engine import port_of
from specwatch.serving.inject.options import InjectOptions
from specwatch.serving.inject.placement import PodPlacement

TAP_DIR = "/opt/specwatch"
SOCKET_DIR = "/run/specwatch"
SOCKET = f"{SOCKET_DIR}/tap.sock"
COLLECTOR = "specwatch-collector"
RUNTIME_COLLECTOR = "specwatch-runtime-collector"
"""Another name, since KServe joins the containers of a runtime and of a service in one pod."""
COPIER = "specwatch-tap"
LINKER = "specwatch-pythonpath"
CONTAINERS = (COLLECTOR, RUNTIME_COLLECTOR, COPIER, LINKER)
SCRATCH_VOLUMES = ("specwatch-tap", "specwatch-socket", "specwatch-spool")
VOLUMES = (*SCRATCH_VOLUMES, "specwatch-settings")
ENGINE_MOUNTS: list[Object] = [
    {"name": "specwatch-tap", "mountPath": TAP_DIR, "readOnly": True},
    {"name": "specwatch-socket", "mountPath": SOCKET_DIR},
]
LINKS = [f"{TAP_DIR}/{number}" for number in range(1, 9)]
"""They lead to the folders of the PYTHONPATH that the engine's image sets."""

_PORT = 8101
_SETTINGS_DIR = "/etc/specwatch"
_STATE_DIR = "/var/lib/specwatch"
_USER = 10001  # as in the Dockerfile
_TAP_MOUNT = {"name": "specwatch-tap", "mountPath": TAP_DIR}
_REQUESTS = {"cpu": "100m", "memory": "128Mi"}
_LIMITS = {"cpu": "500m", "memory": "512Mi", "ephemeral-storage": "1Gi"}

_COPY = f"""\
timeout 60 specwatch inject --copy-tap {TAP_DIR} || echo "The engine starts without the tap." >&2
"""
# A container that exits makes its pod unready, and the kernel ends all of one that runs out of
# memory. So the shell outlives the collector, which is refused memory before that.
_COLLECT = """\
trap 'kill -TERM "$child" 2>/dev/null; wait "$child"; exit 0' TERM
read -r bytes 2>/dev/null </sys/fs/cgroup/memory.max
case $bytes in [1-9]*) ulimit -d $((bytes / 1024 * 7 / 8)) ;; esac
[ "$SPECWATCH_ADMIN_TOKEN" ] || read -r SPECWATCH_ADMIN_TOKEN </proc/sys/kernel/random/uuid
export SPECWATCH_ADMIN_TOKEN
while :; do
  specwatch collect & child=$!
  wait "$child"
  [ $? = 2 ] && pause=10 || pause=1
  sleep $pause & child=$!
  wait "$child"
done
"""
# A variable in a pod replaces the image's, which only a container of that image can read.
_LINK = f"""\
set -f; IFS=:; number=0; folders=${{PYTHONPATH:+$PYTHONPATH:}}
for folder in $folders; do
  case $folder in /*) ;; *) folder=/proc/self/cwd/$folder ;; esac
  number=$((number + 1)); ln -sfn "$folder" {TAP_DIR}/$number
done
exit 0
"""
_WAIT = f"""\
for _ in $(seq 120); do [ -e {TAP_DIR}/.copied ] && break; sleep 1; done
export PYTHONPATH={TAP_DIR}${{PYTHONPATH:+:$PYTHONPATH}}
exec "$@"
"""
WAIT_FOR_TAP = ["sh", "-c", _WAIT, "specwatch-wait"]
"""Goes before an engine's command where a pod can have no init container."""


def volumes(options: InjectOptions) -> list[Object]:
    """No `sizeLimit`: to pass one evicts the pod."""
    settings = {"name": VOLUMES[-1], "configMap": {"name": options.settings, "optional": True}}
    return [*({"name": name, "emptyDir": {}} for name in SCRATCH_VOLUMES), settings]


def copier(place: PodPlacement, options: InjectOptions) -> Object:
    return _container(COPIER, _COPY, place, options) | {"volumeMounts": [dict(_TAP_MOUNT)]}


def linker(place: PodPlacement, options: InjectOptions) -> Object:
    """It has the engine's image and rights, so it can start wherever the engine can."""
    container = _container(LINKER, _LINK, place, options)
    for key in ("image", "imagePullPolicy", "securityContext", "envFrom"):
        container[key] = deep_copy(place.engine.container.get(key))
    container["volumeMounts"] = [dict(_TAP_MOUNT)]
    return {key: value for key, value in container.items() if value}


def collector(place: PodPlacement, options: InjectOptions) -> Object:
    """A native sidecar: it starts before the engine, stops after it, and lets a Job end."""
    return _collector(COLLECTOR, _COLLECT, place, options) | {"restartPolicy": "Always"}


def runtime_collector(place: PodPlacement, options: InjectOptions) -> Object:
    script = f"{_COPY}touch {TAP_DIR}/.copied\n{_COLLECT}"
    container = _collector(RUNTIME_COLLECTOR, script, place, options)
    container["volumeMounts"].append(dict(_TAP_MOUNT))
    return container


def _collector(name: str, script: str, place: PodPlacement, options: InjectOptions) -> Object:
    port = _free_port(place)
    settings = {"UPSTREAM": place.upstream, "TAP": SOCKET, "ADMIN": f"0.0.0.0:{port}"}
    env = place.env | _values(
        settings | {"MONITOR": options.monitor, "STATE_DIR": _STATE_DIR}, "SPECWATCH_"
    )
    for role in ("ingest", "admin"):
        reference = {"name": options.tokens, "key": role, "optional": True}
        env[f"SPECWATCH_{role.upper()}_TOKEN"] = {"valueFrom": {"secretKeyRef": reference}}
    return _container(name, script, place, options) | {
        "workingDir": _SETTINGS_DIR,  # where it reads specwatch.yaml, if there is one
        "env": [
            {"name": key, **deep_copy(each)} for key, each in (env | _values(options.env)).items()
        ],
        "ports": [{"name": "specwatch", "containerPort": port, "protocol": "TCP"}],
        "volumeMounts": [
            {"name": "specwatch-socket", "mountPath": SOCKET_DIR},
            {"name": "specwatch-spool", "mountPath": _STATE_DIR},
            {"name": "specwatch-settings", "mountPath": _SETTINGS_DIR, "readOnly": True},
        ],
    }


def _values(texts: Mapping[str, str], prefix: str = "") -> dict[str, Object]:
    return {prefix + name: {"value": text} for name, text in texts.items()}


def _container(name: str, script: str, place: PodPlacement, options: InjectOptions) -> Object:
    return {
        "name": name,
        "image": options.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", script],
        "resources": _resources(place, options),
        "securityContext": _security(place.engine.pod),
    }


def _security(pod: Object) -> Object:
    """The restricted level. It names no user unless it must, since OpenShift assigns one."""
    context: Object = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    if at(pod, "securityContext", "runAsUser") == 0:
        context["runAsUser"] = _USER
    if not at(pod, "securityContext", "seccompProfile"):
        context["seccompProfile"] = {"type": "RuntimeDefault"}
    return context


def _resources(place: PodPlacement, options: InjectOptions) -> Object:
    """A limit only where a quota may demand one, or the pod's Guaranteed class.

    It then equals the request, which suits that class and every ratio of a LimitRange.
    """
    pod = place.engine.pod
    if pod.get("resources"):  # the pod's own, within which all of its containers live
        return {}
    others = entries(pod, "initContainers") + entries(pod, "containers")
    limits = {
        name: amount
        for name, amount in _LIMITS.items()
        if (any if name == "ephemeral-storage" else all)(
            at(each, "resources", "limits", name) for each in others
        )
    }
    if place.template.kind == "InferenceService":  # KServe gives its own containers both
        limits |= {name: _LIMITS[name] for name in _REQUESTS}
    limits |= {name: v for name, v in (("cpu", options.cpu), ("memory", options.memory)) if v}
    return {"requests": _REQUESTS | limits} | ({"limits": limits} if limits else {})


def _free_port(place: PodPlacement) -> int:
    """The collector binds first, so it keeps away from every number that the pod mentions.

    On the host's network, engines that share a node differ in their ports, and so must we.
    """
    engine = place.engine
    taken = set(re.findall(r"\d+", f"{engine.pod} {engine.files} {engine.starts} {place.upstream}"))
    first = _PORT
    if engine.pod.get("hostNetwork"):
        first = 20_000 + (port_of(place.upstream) or _PORT) % 10_000
    return next(port for port in itertools.count(first) if str(port) not in taken)
