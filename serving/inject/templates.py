"""Where each kind of resource keeps its pods."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from specwatch.serving.inject.documents import Object, at, entries
from specwatch.serving.inject.options import ANNOTATION

Path = tuple[str | int, ...]
RUNTIMES = ("ServingRuntime", "ClusterServingRuntime")
GROUP = ("spec", "leaderWorkerTemplate")

_TEMPLATE = ("spec", "template")
_TEMPLATES: dict[str, Path] = {
    "/Pod": (),
    "/ReplicationController": _TEMPLATE,
    "apps/Deployment": _TEMPLATE,
    "apps/StatefulSet": _TEMPLATE,
    "apps/DaemonSet": _TEMPLATE,
    "apps/ReplicaSet": _TEMPLATE,
    "batch/Job": _TEMPLATE,
    "batch/CronJob": ("spec", "jobTemplate", *_TEMPLATE),
    "argoproj.io/Rollout": _TEMPLATE,
}
_RAY_CLUSTERS = {
    "ray.io/RayCluster": ("spec",),
    "ray.io/RayService": ("spec", "rayClusterConfig"),
    "ray.io/RayJob": ("spec", "rayClusterSpec"),
}


@dataclass(frozen=True)
class Template:
    """The place in a resource from which pods are made. It need not be written out yet."""

    resource: Object
    spec_path: Path
    metadata_path: Path | None
    """What holds the pods' `labels` and `annotations`. None if another template's do for both."""
    part: Literal["", "leader", "worker", "head", "Ray worker"] = ""

    @property
    def kind(self) -> str:
        return str(self.resource.get("kind"))

    @property
    def name(self) -> str:
        metadata = at(self.resource, "metadata")
        return str(at(metadata, "name") or at(metadata, "generateName") or "").rstrip("-")

    @property
    def namespace(self) -> str | None:
        return at(self.resource, "metadata", "namespace") or None

    @property
    def title(self) -> str:
        parts = " ".join(filter(None, ["prefill" * ("prefill" in self.spec_path), self.part]))
        return f"{self.kind}/{self.name}" + (f" ({parts})" if parts else "")

    @property
    def spec(self) -> Object:
        found = at(self.resource, *self.spec_path)
        return found if isinstance(found, dict) else {}

    @property
    def is_for_workers(self) -> bool:
        """A LeaderWorkerSet without a template for the leader makes it from the workers' too."""
        group = at(self.resource, *GROUP)
        return "worker" in self.part and not (group and not group.get("leaderTemplate"))

    @property
    def is_left_out(self) -> bool:
        return (self.annotation("inject") or "").lower() == "false"

    def engine_annotation(self, name: str) -> str | None:
        """An annotation about the engine. One on a group as a whole is about its leader."""
        if not self.is_for_workers:
            return self.annotation(name)
        own = self.metadata_path and at(self.resource, *self.metadata_path)
        return at(own, "annotations", ANNOTATION + name) or None

    def metadata(self, key: str) -> Object:
        """The resource's labels or annotations, and over them the pod's."""
        own = at(self.resource, *(self.metadata_path or self.spec_path[:-1]), key)
        return {**(at(self.resource, "metadata", key) or {}), **(own or {})}

    def annotation(self, name: str) -> str | None:
        value = self.metadata("annotations").get(ANNOTATION + name)
        return None if value is None else str(value)


def templates_of(resource: Object) -> Iterator[Template]:
    group = str(resource.get("apiVersion")).rpartition("/")[0]
    kind = f"{group}/{resource.get('kind')}"

    def standard(path: Path, part: Any = "") -> Iterator[Template]:
        if entries(resource, *path, "spec", "containers"):
            yield Template(resource, (*path, "spec"), (*path, "metadata"), part)

    if kind in _TEMPLATES:
        yield from standard(_TEMPLATES[kind])
    elif kind == "leaderworkerset.x-k8s.io/LeaderWorkerSet":
        yield from standard((*GROUP, "leaderTemplate"), "leader")
        yield from standard((*GROUP, "workerTemplate"), "worker")
    elif cluster := _RAY_CLUSTERS.get(kind):
        yield from standard((*cluster, "headGroupSpec", "template"), "head")
        for index in range(len(entries(resource, *cluster, "workerGroupSpecs"))):
            yield from standard((*cluster, "workerGroupSpecs", index, "template"), "Ray worker")
    elif kind == "serving.kserve.io/InferenceService":
        yield Template(resource, ("spec", "predictor"), ("spec", "predictor"))
    elif group == "serving.kserve.io" and resource.get("kind") in RUNTIMES:
        yield Template(resource, ("spec",), ("spec",))
    elif kind == "serving.kserve.io/LLMInferenceService":
        for side in (("spec",), ("spec", "prefill")):
            yield Template(resource, (*side, "template"), side)
            yield Template(resource, (*side, "worker"), None, "worker")


def stray_containers(value: Any) -> Iterator[Object]:
    """In a resource of a kind whose layout is not known."""
    yield from entries(value, "containers")
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from stray_containers(each)
