"""The pod that KServe will make of a service, which is merged with a runtime or with presets."""

from dataclasses import dataclass
from typing import Any

from specwatch.serving.inject.documents import Object, at, entries, named
from specwatch.serving.inject.options import Skipped, Unplaced, how_to_say
from specwatch.serving.inject.resources import Resources
from specwatch.serving.inject.templates import RUNTIMES, Template

MODE = "serving.kserve.io/deploymentMode"
PREDICTOR = "kserve-container"
MAIN = "main"
PRESET_IMAGE = "llm-d/llm-d-cuda"
"""Stands for the image of an LLMInferenceService that names none. It sets no PYTHONPATH."""
HUGGINGFACE_COMMAND = ["python3", "-m", "huggingfaceserver"]
HUGGINGFACE_PYTHONPATH = "/kserve-workspace/huggingfaceserver:/huggingfaceserver"
"""What its images for GPU and for CPU set."""

_STANDARD_MODES = ("Standard", "RawDeployment")
_SCHEME = "{{ if .GlobalConfig.EnableTLS }}https{{ else }}http{{ end }}"  # KServe fills it in
_CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_RESTRICTED = _CONFINED | {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_HUGGINGFACE: Object = {
    "image": "kserve/huggingfaceserver",
    "securityContext": _CONFINED | {"runAsNonRoot": True},
}
_VLLM: Object = {
    "image": "vllm/vllm-openai",
    "command": ["vllm", "serve", "--port=8080"],
    "securityContext": _CONFINED,
}
_OWN_RUNTIMES = {
    "kserve-huggingfaceserver": _HUGGINGFACE,
    "kserve-huggingfaceserver-multinode": _HUGGINGFACE,
    "kserve-vllmserver": _VLLM,
}
_FORMATS = {"huggingface": _HUGGINGFACE, "vllm": _VLLM}


@dataclass(frozen=True)
class EffectivePod:
    """As it will run. For most kinds that is just what the template says."""

    spec: Object
    role: str | None = None
    scheme: str | None = None


def pod_of(template: Template, resources: Resources, is_declared: bool) -> EffectivePod:
    """`is_declared`: the user gave the engine's address, so the input may lack the rest."""
    if template.kind == "LLMInferenceService":
        return _llm_pod(template, resources, is_declared)
    if template.kind == "InferenceService":
        return EffectivePod(_predictor(template, resources, is_declared))
    return EffectivePod(template.spec)


def refuse_if_impossible(template: Template, resources: Resources, is_standard: bool) -> None:
    """For a template that does hold an engine. `is_standard` is said of the cluster's default."""
    mode = template.metadata("annotations").get(MODE)
    if template.kind == "InferenceService" and mode and mode not in _STANDARD_MODES:
        raise Unplaced(f"KServe's mode {mode} allows no such sidecar; set {MODE}: Standard")
    if template.kind in RUNTIMES:
        for service in resources.of_kind("InferenceService", template.namespace):
            if _runtime(service, resources) == template.resource:
                raise Skipped("its InferenceServices get the tap instead")
    if template.kind in ("InferenceService", *RUNTIMES) and not (mode or is_standard):
        raise Unplaced(
            "KServe's Knative mode allows no such sidecar, and the input does not show the mode; "
            "if it is Standard, give --kserve-standard"
        )


def model_key(template: Template) -> str | None:
    """The key of an InferenceService's predictor that is merged into the runtime's container."""
    keys = ("model", "huggingface") if template.kind == "InferenceService" else ()
    return next((key for key in keys if isinstance(template.spec.get(key), dict)), None)


def _runtime(service: Object, resources: Resources) -> Object | None:
    predictor, namespace = at(service, "spec", "predictor"), at(service, "metadata", "namespace")
    for runtime in (each for kind in RUNTIMES for each in resources.of_kind(kind, namespace)):
        if name := at(predictor, "model", "runtime"):
            if name == at(runtime, "metadata", "name"):
                return runtime
        elif bool(at(runtime, "spec", "workerSpec")) == bool(at(predictor, "workerSpec")):
            formats = entries(runtime, "spec", "supportedModelFormats")
            if at(named(formats, at(predictor, "model", "modelFormat", "name")), "autoSelect"):
                return runtime
    return None


def _predictor(template: Template, resources: Resources, is_declared: bool) -> Object:
    if not (key := model_key(template)):
        return template.spec
    model, runtime = template.spec[key], _runtime(template.resource, resources)
    by_format = _FORMATS.get(str(at(model, "modelFormat", "name") or key).lower())
    base: Object | None = named(entries(runtime, "spec", "containers"), PREDICTOR)
    base = base or (_OWN_RUNTIMES.get(model["runtime"]) if model.get("runtime") else by_format)
    if not base and not is_declared and (by_format or "llm" in str(model.get("runtime")).lower()):
        raise Unplaced(
            f"its runtime is not in the input; add it, or give {how_to_say('upstream', 'URL')}"
        )
    container = _merged(base or {}, model) | {"name": PREDICTOR}
    container["args"] = [*(at(base, "args") or ()), *(model.get("args") or ())]
    others = entries(runtime, "spec", "containers") + entries(template.spec, "containers")
    containers = [container, *(each for each in others if each.get("name") != PREDICTOR)]
    spec: Object = _merged({"volumes": entries(runtime, "spec", "volumes")}, template.spec)
    return spec | {"containers": containers}


def _llm_pod(template: Template, resources: Resources, is_declared: bool) -> EffectivePod:
    whole: Object = {}
    for name in (each.get("name") for each in entries(template.resource, "spec", "baseRefs")):
        config = resources.find("LLMInferenceServiceConfig", name, None)
        if not config and not is_declared and template.spec_path == ("spec", "template"):
            raise Unplaced(
                f"its LLMInferenceServiceConfig {name} is not in the input; add it, "
                f"or give {how_to_say('upstream', 'URL')}"
            )
        whole = _merged(whole, at(config, "spec"))
    whole = _merged(whole, template.resource.get("spec"))
    side, own = at(whole, *template.spec_path[1:-1]), at(whole, *template.spec_path[1:])
    if side is None or (template.part == "worker" and own is None):
        return EffectivePod({})
    role = "prefill" if "prefill" in template.spec_path else None
    role = role or ("decode" if whole.get("prefill") is not None else None)
    command = ["vllm", "serve", f"--port={8001 if role == 'decode' else 8000}"]
    command += ["$(VLLM_ADDITIONAL_ARGS)"]
    if template.part == "worker":
        is_data_parallel = at(side, "parallelism", "data") or at(side, "parallelism", "dataLocal")
        command += ["--headless", *["--data-parallel-start-rank=1"] * bool(is_data_parallel)]
    preset = {
        "name": MAIN,
        "image": PRESET_IMAGE,
        "command": command,
        "securityContext": _RESTRICTED,
    }
    # Releases that had only v1alpha1 do not know the setting, and would fail on it.
    asks_for_tls = not template.resource["apiVersion"].endswith("v1alpha1")
    if own_command := at(named(entries(own, "containers"), MAIN), "command"):
        asks_for_tls = "EnableTLS" in str(own_command)
    return EffectivePod(
        _merged({"containers": [preset]}, own), role, _SCHEME if asks_for_tls else None
    )


def _merged(base: Any, over: Any) -> Any:
    """A strategic merge, as far as lists of things with names go."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    if (
        isinstance(base, list)
        and isinstance(over, list)
        and all(at(x, "name") for x in base + over)
    ):
        kept = [each for each in base if not named(over, each["name"])]
        return kept + [_merged(named(base, each["name"]), each) for each in over]
    return base if over is None else over
