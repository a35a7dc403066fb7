"""Adds Specwatch to one template of pods, and takes it out again."""

from typing import Any, TypeVar, cast

import msgspec

from specwatch.network import without_credentials
from specwatch.serving.inject import kserve, search_paths, sidecar
from specwatch.serving.inject.documents import Object, at, deep_copy, entries, named
from specwatch.serving.inject.engine import image_name
from specwatch.serving.inject.options import ANNOTATION, InjectOptions, Skipped, Unplaced
from specwatch.serving.inject.placement import PodPlacement
from specwatch.serving.inject.templates import GROUP, RUNTIMES, Path, Template

LABEL = f"{ANNOTATION}injected"
_MONITOR = f"{ANNOTATION}monitor"
_UNDO = "SPECWATCH_UNDO"
_EVICTABLE = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
"""Without it, an emptyDir keeps the cluster's autoscaler from giving back the pod's node."""
_OUR_VOLUMES = ",".join(sidecar.SCRATCH_VOLUMES)
_Filled = TypeVar("_Filled", Object, list[Object])


class _Undo(msgspec.Struct, omit_defaults=True):
    """What the result does not tell of the input. It is kept in a variable of the collector."""

    added: list[str] = []
    """Variables of the engine, and `command`, `main` or `leaderTemplate`."""
    empty: dict[str, list[None] | dict[str, None] | None] = {}
    """Keys that were there but held nothing, as charts often leave them."""
    pull_secret: str | None = None


def add(place: PodPlacement, options: InjectOptions) -> None:
    template, engine, undo = place.template, place.engine, _Undo()
    _refuse_clashes(place)
    if place.as_new_leader:
        group = at(template.resource, *GROUP)
        group["leaderTemplate"] = deep_copy(group["workerTemplate"])
        leader = (*GROUP, "leaderTemplate")
        template = Template(template.resource, (*leader, "spec"), (*leader, "metadata"), "leader")
        undo.added.append("leaderTemplate")
    is_runtime = template.kind in RUNTIMES
    if is_runtime:
        key, ours = "containers", [sidecar.runtime_collector(place, options)]
    else:
        linkers = [sidecar.linker(place, options)] if search_paths.needs_links(engine) else []
        ours = [sidecar.copier(place, options), *linkers, sidecar.collector(place, options)]
        key = "initContainers"

    spec = _make(template.resource, template.spec_path, {}, undo)
    container = _written_engine(template, engine.container.get("name"), undo)
    _make(container, ("env",), [], undo).append({"name": "SPECWATCH_TAP", "value": sidecar.SOCKET})
    undo.added += search_paths.add(container, engine, with_pythonpath=not is_runtime)
    _make(container, ("volumeMounts",), [], undo).extend(deep_copy(sidecar.ENGINE_MOUNTS))
    if is_runtime:
        _wait_for_tap(container, undo)
    _make(spec, (key,), [], undo).extend(ours)
    _make(spec, ("volumes",), [], undo).extend(sidecar.volumes(options))
    if options.pull_secret and not named(entries(spec, "imagePullSecrets"), options.pull_secret):
        _make(spec, ("imagePullSecrets",), [], undo).append({"name": options.pull_secret})
        undo.pull_secret = options.pull_secret
    if path := template.metadata_path:
        _make(template.resource, (*path, "labels"), {}, undo)[LABEL] = "true"
        annotations = _make(template.resource, (*path, "annotations"), {}, undo)
        annotations[_MONITOR] = without_credentials(options.monitor)
        annotations[_EVICTABLE] = ",".join(
            filter(None, [_OUR_VOLUMES, annotations.get(_EVICTABLE)])
        )
    ours[-1]["env"].append({"name": _UNDO, "value": msgspec.json.encode(undo).decode()})


def remove(template: Template) -> None:
    spec = template.spec
    if not (undo := _undo_of(spec)):
        return
    if "leaderTemplate" in undo.added:
        del at(template.resource, *GROUP)["leaderTemplate"]
        return
    key = kserve.model_key(template)
    for container in entries(spec, "containers") + ([spec[key]] if key else []):
        mounts = entries(container, "volumeMounts")
        if container.get("name") not in sidecar.CONTAINERS and named(mounts, "specwatch-socket"):
            _restore_engine(container, undo)
    _drop(spec, "initContainers", sidecar.CONTAINERS, undo)
    _drop(spec, "containers", (*sidecar.CONTAINERS, *({kserve.MAIN} & set(undo.added))), undo)
    _drop(spec, "volumes", sidecar.VOLUMES, undo)
    _drop(spec, "imagePullSecrets", (undo.pull_secret,), undo)
    _prune(template.resource, template.spec_path, undo)
    if path := template.metadata_path:
        (at(template.resource, *path, "labels") or {}).pop(LABEL, None)
        annotations = at(template.resource, *path, "annotations") or {}
        annotations.pop(_MONITOR, None)
        if own := str(annotations.get(_EVICTABLE, "")).removeprefix(_OUR_VOLUMES).lstrip(","):
            annotations[_EVICTABLE] = own
        else:
            annotations.pop(_EVICTABLE, None)
        for emptied in ((*path, "labels"), (*path, "annotations"), path):
            _prune(template.resource, emptied, undo)


def _refuse_clashes(place: PodPlacement) -> None:
    pod = place.engine.pod
    for key in ("initContainers", "containers", "volumes"):
        for name in (each.get("name") for each in entries(pod, key)):
            if name in (*sidecar.CONTAINERS, *sidecar.VOLUMES):
                raise Skipped(f"it has a {name} of its own")
    for mount in entries(place.engine.container, "volumeMounts"):
        path = str(mount.get("mountPath")).rstrip("/")
        for ours in (sidecar.TAP_DIR, sidecar.SOCKET_DIR):
            if path == ours or (ours.startswith(f"{path}/") and mount.get("readOnly")):
                raise Unplaced(f"its volume at {path} is in the way of {ours}; mount it elsewhere")


def _written_engine(template: Template, name: str | None, undo: _Undo) -> Object:
    """KServe takes most of a container from elsewhere, so there may be nothing written yet."""
    spec, key = template.spec, kserve.model_key(template)
    if container := named(entries(spec, "containers"), name):
        return container
    if key and name == kserve.PREDICTOR:
        model: Object = spec[key]
        return model
    if name != kserve.MAIN:
        raise Unplaced(f"its container {name} is defined in another resource; name it here too")
    undo.added.append(name)
    _make(spec, ("containers",), [], undo).append(container := {"name": name})
    return container


def _wait_for_tap(container: Object, undo: _Undo) -> None:
    if not container.get("command"):
        if "huggingfaceserver" not in image_name(container):
            raise Unplaced("its container needs a `command`; or inject its InferenceServices")
        container["command"] = kserve.HUGGINGFACE_COMMAND
        undo.added.append("command")
    container["command"] = [*sidecar.WAIT_FOR_TAP, *container["command"]]


def _restore_engine(container: Object, undo: _Undo) -> None:
    command, length = container.get("command") or [], len(sidecar.WAIT_FOR_TAP)
    if "command" in undo.added:
        container.pop("command", None)
    elif command[length - 1 : length] == sidecar.WAIT_FOR_TAP[-1:]:
        del command[:length]
    search_paths.remove(container, undo.added)
    _drop(container, "env", ("SPECWATCH_TAP",), undo)
    _drop(container, "volumeMounts", sidecar.VOLUMES, undo)


def _undo_of(spec: Object) -> _Undo | None:
    for container in entries(spec, "initContainers") + entries(spec, "containers"):
        if variable := named(entries(container, "env"), _UNDO):
            return msgspec.json.decode(variable.get("value", ""), type=_Undo)
    return None


def _make(holder: Any, path: Path, empty: _Filled, undo: _Undo) -> _Filled:
    """What is at `path`, which is made if it is missing."""
    for index, key in enumerate(path, 1):
        if isinstance(key, str) and not holder.get(key):
            if key in holder:
                undo.empty.setdefault(key, holder[key])
            holder[key] = empty if index == len(path) else {}
        holder = holder[key]
    return cast(_Filled, holder)


def _drop(holder: Object, key: str, names: tuple[str | None, ...], undo: _Undo) -> None:
    items = holder.get(key) or []
    if len(kept := [each for each in items if at(each, "name") not in names]) < len(items):
        holder[key] = kept
        _prune(holder, (key,), undo)


def _prune(root: Object, path: Path, undo: _Undo) -> None:
    holder, key = at(root, *path[:-1]), str(path[-1])
    if holder and key in holder and not holder[key]:
        if key in undo.empty:
            holder[key] = deep_copy(undo.empty[key])
        else:
            del holder[key]
