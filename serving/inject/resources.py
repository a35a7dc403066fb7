"""What the other documents of the input tell about a container: its variables and its scripts."""

from collections.abc import Iterable, Iterator

from specwatch.serving.inject.documents import Object, at, entries, named

_SOURCES = {"configMapRef": "ConfigMap", "secretRef": "Secret"}


class Resources:
    def __init__(self, resources: Iterable[Object]) -> None:
        self._by_kind: dict[str, list[Object]] = {}
        for resource in resources:
            self._by_kind.setdefault(str(resource.get("kind")), []).append(resource)

    def of_kind(self, kind: str, namespace: str | None) -> list[Object]:
        """A resource that names no namespace may be in any."""
        return [
            each
            for each in self._by_kind.get(kind, ())
            if not namespace or at(each, "metadata", "namespace") in (None, namespace)
        ]

    def find(self, kind: str, name: str | None, namespace: str | None) -> Object | None:
        found = (r for r in self.of_kind(kind, namespace) if at(r, "metadata", "name") == name)
        return next(found, None)

    def data(self, kind: str, name: str | None, namespace: str | None) -> Object | None:
        """Of a ConfigMap or a Secret; None if the input does not hold it."""
        found = self.find(kind, name, namespace)
        return found and {**(found.get("data") or {}), **(found.get("stringData") or {})}

    def scripts(self, pod: Object, command: str, namespace: str | None) -> Iterator[str]:
        """The files of the pod's ConfigMaps that `command` names."""
        for volume in entries(pod, "volumes"):
            files = self.data("ConfigMap", at(volume, "configMap", "name"), namespace) or {}
            yield from (str(text) for name, text in files.items() if f"/{name}" in command)


class Variables:
    """A container's environment, as far as the input shows it."""

    def __init__(self, container: Object, resources: Resources, namespace: str | None) -> None:
        self._env = entries(container, "env")
        self._resources, self._namespace = resources, namespace
        self._sources = [
            (kind, source[key].get("name"), source.get("prefix") or "")
            for source in reversed(entries(container, "envFrom"))
            for key, kind in _SOURCES.items()
            if source.get(key)
        ]

    def source(self, name: str) -> Object | None:
        """`value` or `valueFrom`, with which another container gets the same. None if not seen."""
        if entry := named(self._env, name):
            reference = entry.get("valueFrom")
            value = entry.get("value")
            return {"valueFrom": reference} if reference else {"value": str(value or "")}
        return next(self._from_sources(name, seen=True), None)

    def possible_sources(self, name: str) -> list[Object]:
        """Each `envFrom` that the input does not hold may set it. Secrets come first."""
        found = self._from_sources(name, seen=False)
        return sorted(found, key=lambda each: "secretKeyRef" not in each["valueFrom"])

    def text(self, name: str) -> str | None:
        """None if it is not set, or only the cluster knows. A Secret's value is never read."""
        source = self.source(name) or {}
        if reference := at(source, "valueFrom", "configMapKeyRef"):
            data = self._resources.data("ConfigMap", reference.get("name"), self._namespace)
            found = at(data, reference.get("key"))
            return None if found is None else str(found)
        return source.get("value")

    def is_surely_set(self, name: str) -> bool:
        source = self.source(name)
        optional = any(at(each, "optional") for each in (at(source, "valueFrom") or {}).values())
        return source is not None and (not optional or self.text(name) is not None)

    def _from_sources(self, name: str, *, seen: bool) -> Iterator[Object]:
        for kind, source, prefix in self._sources:
            data = self._resources.data(kind, source, self._namespace)
            key = name.removeprefix(prefix)
            if name.startswith(prefix) and (key in (data or ()) if seen else data is None):
                reference = {"name": source, "key": key} | ({} if seen else {"optional": True})
                field = "secretKeyRef" if kind == "Secret" else "configMapKeyRef"
                yield {"valueFrom": {field: reference}}
