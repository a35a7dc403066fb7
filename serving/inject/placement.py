"""Decides which pods of a resource get the tap, and how their collectors are set up."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from specwatch.errors import BadInput
from specwatch.network import parse_engine_url
from specwatch.serving.inject import kserve
from specwatch.serving.inject.documents import Object, at, entries, named
from specwatch.serving.inject.engine import EngineContainer, argv, find_engine
from specwatch.serving.inject.options import (
    ANNOTATION,
    InjectOptions,
    Skipped,
    Unplaced,
    how_to_say,
)
from specwatch.serving.inject.resources import Resources
from specwatch.serving.inject.templates import GROUP, RUNTIMES, Template

_ROLES = ("prefill", "decode")
_JOINS_RAY = re.compile(r"ray start[^\n;]*--address|multi-node-serving\.sh\W+worker")
_LEADER = "$(LWS_LEADER_ADDRESS)"


@dataclass(frozen=True)
class PodPlacement:
    template: Template
    engine: EngineContainer
    upstream: str
    env: dict[str, Object]
    """What the collector is told of this engine, each after the variables that it refers to."""
    notes: list[str]
    as_new_leader: bool = False
    """The template serves a group's leader and its workers, and this is for the leader alone."""


def placements(
    template: Template, resources: Resources, options: InjectOptions
) -> Iterator[PodPlacement]:
    """None for a pod without an engine, and two for a template of both leader and workers."""
    if template.is_left_out:
        return
    upstream = template.engine_annotation("upstream")
    try:
        pod = kserve.pod_of(template, resources, is_declared=bool(upstream))
    except Unplaced:
        if not (upstream := options.upstream):
            raise
        pod = kserve.pod_of(template, resources, is_declared=True)
    if not (engine := _engine(template, pod.spec, resources, options, is_declared=bool(upstream))):
        return
    kserve.refuse_if_impossible(template, resources, options.kserve_standard)
    if engine.variables.source("SPECWATCH_TAP"):
        raise Skipped("it sets SPECWATCH_TAP itself")
    env = _identity(template, engine, pod.role, options)
    if key := engine.api_key():
        env["SPECWATCH_UPSTREAM_TOKEN"] = key
    env |= _limits(engine)
    notes = list(_notes(engine, has_key=bool(key)))

    serves, has_workers = _members(template, engine)
    if serves or (upstream and template.part != "worker"):
        url, more = _address(engine, pod.scheme, upstream, options.upstream)
        yield PodPlacement(template, engine, url, more | env, notes, serves and has_workers)
    elif not engine.has_ranks_on_workers:
        raise Skipped("its leader reports for it")
    elif template.part != "worker":
        raise Unplaced(f"it has no server; set {ANNOTATION}upstream to its leader's URL")
    if has_workers and template.part == "worker" and engine.has_ranks_on_workers:
        url, more = _address(engine, pod.scheme, upstream, options.upstream)
        url = re.sub(r"(?<=//)(127\.0\.0\.1|localhost|\[::1]|\$\(POD_IP\))", _LEADER, url)
        yield PodPlacement(template, engine, url, more | env, notes)


def _limits(engine: EngineContainer) -> Object:
    """The settings that keep a collector from what this engine does not allow."""
    no_probes = {"SPECWATCH_PROBES_ENABLED": {"value": "false"}}
    if engine.serves_for_other_pods:  # another pod's rank might serve a probe
        return no_probes | {"SPECWATCH_SCRAPE_OWN_RANKS": {"value": "true"}}
    is_kserves_own = engine.starts[0].program == "kserve"  # its routes are not where probes go
    return no_probes if is_kserves_own else {}


def _engine(
    template: Template,
    pod: Object,
    resources: Resources,
    options: InjectOptions,
    *,
    is_declared: bool,
) -> EngineContainer | None:
    containers, name = entries(pod, "containers"), template.engine_annotation("container")
    if not containers or (template.part == "Ray worker" and not (name or is_declared)):
        return None
    if not name and not template.is_for_workers and named(containers, options.container):
        name = options.container
    try:
        engine = find_engine(pod, resources, template.namespace, name, is_declared)
    except Unplaced:
        if name or is_declared or not template.is_for_workers:
            raise
        engine = None  # such as a script that only joins the leader's Ray cluster
    if not engine and not template.is_for_workers and "/gpu" in str(containers):
        raise Skipped(
            f"it has GPUs but shows no vLLM or SGLang; see {how_to_say('container', 'NAME')}"
        )
    return engine


def _members(template: Template, engine: EngineContainer) -> tuple[bool, bool]:
    """Whether pods that serve clients are made from the template, and whether workers are."""
    words = " ".join([*argv(engine.container), *engine.files])
    may_be_worker = engine.may_be_worker or bool(_JOINS_RAY.search(words))
    if template.is_for_workers:
        return not may_be_worker, may_be_worker
    if template.part == "worker":  # and for the leader
        is_alone = at(template.resource, *GROUP, "size") in (None, 1)
        return True, not is_alone and (may_be_worker or not engine.starts[0].program)
    if (
        not template.part
        and may_be_worker
        and not (engine.is_worker or template.engine_annotation("container"))
    ):
        raise Unplaced(
            "only some of its pods seem to serve; give those a workload of their own, "
            f"or if all do, set the annotation {ANNOTATION}container"
        )
    return not engine.is_worker, engine.is_worker


def _address(
    engine: EngineContainer, scheme: str | None, annotated: str | None, fallback: str | None
) -> tuple[str, dict[str, Object]]:
    """The flag is for all workloads, so it yields to what one of them shows."""
    try:
        return (
            (parse_engine_url(annotated, f"{ANNOTATION}upstream"), {})
            if annotated
            else engine.address(scheme)
        )
    except BadInput as error:
        raise Unplaced(str(error)) from None
    except Unplaced:
        if not fallback:
            raise
        return fallback, {}


def _identity(
    template: Template, engine: EngineContainer, role: str | None, options: InjectOptions
) -> dict[str, Object]:
    labels, annotated = template.metadata("labels"), template.annotation("role")
    if annotated not in (None, "both", *_ROLES):
        raise Unplaced(f"{ANNOTATION}role must be prefill, decode or both")
    role = annotated or role or labels.get("llm-d.ai/role") or engine.role
    env = {"SPECWATCH_NAMESPACE": _field("namespace"), "SPECWATCH_REPLICA": _field("name")}
    name = template.name
    if template.kind in RUNTIMES:
        env["SERVICE"], name = _field("labels['serving.kserve.io/inferenceservice']"), "$(SERVICE)"
    elif role in _ROLES and template.kind != "LLMInferenceService":
        without_role = re.sub(r"-?(prefill|decode)r?\b", "", name).strip("-")
        name = labels.get("llm-d.ai/model") or engine.model or without_role or "model"
    given = template.annotation("deployment") or options.deployment
    env["SPECWATCH_DEPLOYMENT"] = {"value": given or f"$(SPECWATCH_NAMESPACE)/{name}"}
    return env | ({"SPECWATCH_ROLE": {"value": role}} if annotated or role in _ROLES else {})


def _field(name: str) -> Object:
    return {"valueFrom": {"fieldRef": {"fieldPath": f"metadata.{name}"}}}


def _notes(engine: EngineContainer, *, has_key: bool) -> Iterator[str]:
    if engine.flag("api-key") and not has_key:
        yield "its API key is not in a variable, so probes will be refused; put it in one"
    if engine.flag("data-parallel-backend") == "ray":
        yield f"ranks on Ray workers are watched once their template has {ANNOTATION}upstream"
    if engine.pod.get("hostNetwork") and engine.pod.get("dnsPolicy") in (None, "ClusterFirst"):
        yield "with hostNetwork, a Service's name needs dnsPolicy: ClusterFirstWithHostNet"
