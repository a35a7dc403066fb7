"""Kubernetes YAML in; the same out, with Specwatch added or taken away."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from specwatch.errors import BadInput
from specwatch.network import without_credentials
from specwatch.serving.inject import pod, search_paths
from specwatch.serving.inject.documents import Object, at, deep_copy, entries, parse, read_documents
from specwatch.serving.inject.engine import find_engine
from specwatch.serving.inject.options import ANNOTATION, InjectOptions, Skipped, Unplaced
from specwatch.serving.inject.placement import PodPlacement, placements
from specwatch.serving.inject.resources import Resources
from specwatch.serving.inject.splicing import spliced
from specwatch.serving.inject.templates import Template, stray_containers, templates_of

_MALFORMED = (AttributeError, TypeError, msgspec.DecodeError)
"""What a list in the place of a mapping leads to, and the like."""


@dataclass
class RewrittenManifests:
    text: str = ""
    changes: list[tuple[Object, Object]] = field(default_factory=list)
    """Each resource that changed, before and after."""
    messages: list[str] = field(default_factory=list)
    unplaced: list[str] = field(default_factory=list)


def rewrite(text: str, source: str, options: InjectOptions | None) -> RewrittenManifests:
    """Without options it only removes. With them it removes first, which is how it upgrades."""
    documents, result = list(read_documents(text, source)), RewrittenManifests()
    values = [each.root.value for each in documents if each.root.value is not None]
    if values and not any(at(value, "kind") for value in values):
        raise BadInput(f"{source} holds no Kubernetes resource; give what a chart renders")
    bare = [deep_copy(each.root.value) for each in documents]
    for resource in _resources(bare):
        with _well_formed(resource):
            for template in list(templates_of(resource)):
                pod.remove(template)
    resources, pieces = Resources(_resources(bare)), []
    for document, stripped in zip(documents, bare, strict=True):
        body, old, new = document.text, document.root.value, deep_copy(stripped)
        for given, resource in zip(_resources([old]), _resources([new]), strict=True):
            with _well_formed(resource):
                _inject(resource, given, resources, options, result)
            if resource != given:
                result.changes.append((given, resource))
        if new != old:
            body = spliced(body, document.root, stripped)
            body = spliced(body, parse(body), new)
        pieces += [document.separator, body]
    result.text = "".join(pieces)
    return result


def _resources(values: list[Any]) -> Iterator[Object]:
    for value in values:
        if str(at(value, "kind")).endswith("List"):
            yield from _resources(entries(value, "items"))
        elif isinstance(value, dict):
            yield value


@contextlib.contextmanager
def _well_formed(resource: Object) -> Iterator[None]:
    try:
        yield
    except _MALFORMED:
        title = f"{resource.get('kind')}/{at(resource, 'metadata', 'name')}"
        raise BadInput(
            f"{title} has a value of the wrong type; `kubectl apply --dry-run=server` names it"
        ) from None


def _inject(
    resource: Object,
    given: Object,
    resources: Resources,
    options: InjectOptions | None,
    result: RewrittenManifests,
) -> None:
    """`resource` is `given` without what an earlier run added. It gets all or nothing."""
    bare, messages = deep_copy(resource), list[str]()
    template = whole = Template(bare, (), ("metadata",))
    if not options or whole.name in options.skip or whole.is_left_out:
        result.messages += [f"{whole.title}: removed"] * (bare != given)
        return
    templates = list(templates_of(bare))
    try:
        if not templates:
            _refuse_stray_engines(bare, resources)
        for template in templates:
            messages += _inject_pods(template, resource, resources, options)
        if resource == bare != given and not any(each.is_left_out for each in templates):
            raise Unplaced("no engine is found in it again; give the flags of the earlier run")
    except Unplaced as cause:
        resource.update(deep_copy(given))
        way_out = f"To leave it out, give --skip {whole.name}, or set {ANNOTATION}inject to false"
        result.unplaced.append(f"{template.title} is unchanged: {cause}. {way_out}.")
    else:
        result.messages += messages or [f"{whole.title}: removed"] * (bare != given)


def _inject_pods(
    template: Template, resource: Object, resources: Resources, options: InjectOptions
) -> Iterator[str]:
    """`template` is of a copy that stays as it is, and `resource` is changed."""
    try:
        for place in list(placements(template, resources, options)):
            pod.add(replace(place, template=replace(template, resource=resource)), options)
            title = (replace(template, part="leader") if place.as_new_leader else template).title
            lines = (_summary(place), *place.notes, *search_paths.notes(place.engine))
            yield from (f"{title}: {line}" for line in lines)
    except Skipped as reason:
        yield f"{template.title} is unchanged: {reason}"


def _summary(place: PodPlacement) -> str:
    name, role = (at(place.env, f"SPECWATCH_{key}", "value") for key in ("DEPLOYMENT", "ROLE"))
    name = name.replace("$(SPECWATCH_NAMESPACE)", place.template.namespace or "NAMESPACE")
    address = without_credentials(place.upstream).rpartition("//")[2]
    return f"the engine at {address} joins the deployment {name}" + (
        f", to {role}" if role in ("prefill", "decode") else ""
    )


def _refuse_stray_engines(resource: Object, resources: Resources) -> None:
    if resource.get("kind") in ("LLMInferenceServiceConfig", "CustomResourceDefinition"):
        return
    for container in stray_containers(resource):
        if find_engine({"containers": [container]}, resources, None, None, is_declared=False):
            raise Unplaced("it holds an engine, but inject does not know this kind of resource")
