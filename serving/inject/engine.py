"""Finds a pod's engine, and what a collector must know of it: its address, key and role."""

import re
from dataclasses import dataclass

from specwatch.serving.inject.documents import Object, at, entries, named
from specwatch.serving.inject.invocation import Invocation, invocations, of_entrypoint
from specwatch.serving.inject.options import ANNOTATION, Skipped, Unplaced, how_to_say
from specwatch.serving.inject.resources import Resources, Variables

_ENGINE_IMAGE = re.compile(r"vllm|sglang|huggingfaceserver|llm-d-(cuda|cpu|rocm|[xh]pu|aws|gke)")
_OTHER_PROGRAM = re.compile(
    r"router|operator|-sim\b|proxy|sidecar|controller|exporter|bench|gateway"
)
_ENGINE_FLAG = re.compile(r"--(tensor.parallel.size|served.model.name|speculative|model.path)")
_DEFAULT_PORTS = {"vllm": "8000", "sglang": "30000", "kserve": "8080"}
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_ANY_HOST = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "localhost": "localhost", "::": "[::1]"}
_KV_ROLES = {"producer": "prefill", "consumer": "decode"}
_REFERENCE = re.compile(r"\$\((\w+)\)")


@dataclass(frozen=True)
class EngineContainer:
    container: Object
    pod: Object
    variables: Variables
    files: list[str]
    """The scripts of ConfigMaps that it runs."""
    starts: list[Invocation]
    """A script may start it in several ways, such as for a leader and for a worker."""

    def flag(self, name: str) -> str | None:
        """Of the way that serves clients."""
        ordered = sorted(self.starts, key=_is_worker)
        return next((v for start in ordered if (v := start.flag(name)) is not None), None)

    @property
    def is_worker(self) -> bool:
        """It has no server of its own."""
        return all(map(_is_worker, self.starts))

    @property
    def may_be_worker(self) -> bool:
        """Only its place in a group decides."""
        rank = self.flag("node-rank")
        return any(map(_is_worker, self.starts)) or (rank is not None and not rank.isdigit())

    @property
    def has_ranks_on_workers(self) -> bool:
        """Each data-parallel rank has a scheduler, and so a tap. Other workers only compute."""
        sizes = (self.flag(name) for name in ("data-parallel-size", "dp-size", "dp"))
        has_offset = self.flag("data-parallel-start-rank") is not None
        return has_offset or any(size not in (None, "1") for size in sizes)

    @property
    def serves_for_other_pods(self) -> bool:
        """Whether one server hands requests to data-parallel ranks that are in several pods."""
        if any(
            self.flag(f"data-parallel-{kind}-lb") is not None for kind in ("hybrid", "external")
        ):
            return False
        size, local = self.flag("data-parallel-size"), self.flag("data-parallel-size-local")
        has_others = (
            any(map(_is_worker, self.starts))
            or local not in (None, size)
            or self.flag("nnodes") not in (None, "1")
            or self.flag("data-parallel-backend") == "ray"
        )
        return self.has_ranks_on_workers and has_others

    @property
    def role(self) -> str | None:
        words = " ".join(word for start in self.starts for word in start.words)
        kv_role = re.search(r"kv_role\W+kv_(producer|consumer)", words)
        return self.flag("disaggregation-mode") or (kv_role and _KV_ROLES[kv_role[1]])

    @property
    def model(self) -> str | None:
        """None for a variable, and for a folder, which every model may be mounted at."""
        flags = map(self.flag, ("served-model-name", "model", "model-path"))
        name = next(filter(None, flags), "".join(self.starts[0].words[:1]))
        return name if re.fullmatch(r"\w[\w./:@-]*", name) else None

    def api_key(self) -> Object | None:
        """The collector gets it the way that the engine does."""
        key = self.flag("api-key")
        if key and "$" not in key:
            return {"value": key}
        alias = _REFERENCE.fullmatch(self.variables.text("VLLM_API_KEY") or "")
        found = _REFERENCE.fullmatch(key or (alias[0] if alias else "$(VLLM_API_KEY)"))
        if not found:
            return None
        sources = [self.variables.source(found[1]), *self.variables.possible_sources(found[1])]
        return next(filter(None, sources), None)

    def address(self, scheme: str | None) -> tuple[str, dict[str, Object]]:
        """Its URL, and the collector's variables that the URL refers to."""
        if self.flag("uds") is not None:
            raise Unplaced("it listens on a Unix socket; give it a port")
        port, env = self._port(), dict[str, Object]()
        if found := _REFERENCE.fullmatch(port):
            env["ENGINE_PORT"], port = self.variables.source(found[1]) or {}, "$(ENGINE_PORT)"
        bound = self.flag("host") or ""
        host = _ANY_HOST.get(bound.strip("[]"), bound)
        if "$" in bound:
            env["POD_IP"] = {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
            host = "$(POD_IP)"
        has_tls = self.flag("ssl-certfile") is not None or any(
            at(self.container, probe, "httpGet", "scheme") == "HTTPS" for probe in _PROBES
        )
        return f"{scheme or ('https' if has_tls else 'http')}://{host}:{port}", env

    def _port(self) -> str:
        serving = [start for start in self.starts if not _is_worker(start)] or self.starts
        flags = (s.flag("http-port" if s.program == "kserve" else "port") for s in serving)
        given = {port for port in flags if port is not None}
        port = next(iter(given)) if len(given) == 1 else ""
        variable = _REFERENCE.fullmatch(port)
        if port.isdigit() or (variable and self.variables.is_surely_set(variable[1])):
            return port
        default = _DEFAULT_PORTS.get(serving[0].program or "")
        if given or any(start.hides_flags and start.program != "kserve" for start in serving):
            default = None
        if default and self.container.get("command"):
            return default
        shown = self._ports_shown() or {default}
        if len(given) > 1 or len(shown) > 1 or None in shown:
            raise Unplaced(
                f"its port is unclear; give {how_to_say('upstream', 'http://127.0.0.1:PORT')}"
            )
        return str(shown.pop())

    def _ports_shown(self) -> set[str | None]:
        """By llm-d's routing sidecar, else by its probes, else by the ports that it declares."""
        beside = entries(self.pod, "initContainers") + entries(self.pod, "containers")
        words = " ".join(word for container in beside for word in argv(container))
        declared = entries(self.container, "ports")
        probed = [
            at(self.container, probe, way, "port")
            for probe in _PROBES
            for way in ("httpGet", "tcpSocket")
        ]
        ports = (
            re.findall(r"--vllm-port[= ](\d+)", words)
            or [at(named(declared, p), "containerPort") or p for p in probed if p]
            or [each.get("containerPort") for each in declared]
        )
        return {str(port) if str(port).isdigit() else None for port in ports}


def find_engine(
    pod: Object, resources: Resources, namespace: str | None, name: str | None, is_declared: bool
) -> EngineContainer | None:
    """`name` is a container that the user named. `is_declared`: the user says that there is one."""
    containers = entries(pod, "containers")
    engines = [_engine(each, pod, resources, namespace) for each in containers]
    if name:
        engines = [each for each in engines if each.container.get("name") == name]
        if not engines:
            raise Unplaced(f"it has no container {name}, which {ANNOTATION}container names")
    found = [engine for engine in engines if engine.starts]
    if not found and (name or is_declared) and len(engines) == 1:
        [engine] = engines
        engine.starts.append(of_entrypoint(None, argv(engine.container), engine.variables))
        return engine
    if len(found) > 1:
        raise Unplaced(f"it has several engines; name one with {how_to_say('container', 'NAME')}")
    if found and found[0].flag("backend") == "huggingface":
        raise Skipped("its backend is not vLLM")
    doubtful = [each for each in containers if is_declared or _may_be_engine(each)]
    if not found and doubtful:
        raise Unplaced(
            "its command does not show whether it starts vLLM or SGLang; if it does, give "
            + how_to_say("container", str(doubtful[0].get("name")))
        )
    return next(iter(found), None)


def port_of(url: str) -> int | None:
    port = url.rpartition(":")[2]
    return int(port) if port.isdigit() else None


def argv(container: Object) -> list[str]:
    return [str(word) for key in ("command", "args") for word in container.get(key) or ()]


def image_name(container: Object) -> str:
    """Without registry, tag and digest, so that a mirror's copy has the same."""
    return re.split("[:@]", str(container.get("image") or "").rpartition("/")[2])[0]


def _engine(
    container: Object, pod: Object, resources: Resources, namespace: str | None
) -> EngineContainer:
    variables, words = Variables(container, resources, namespace), argv(container)
    files = list(resources.scripts(pod, " ".join(words), namespace))
    starts = list(invocations(words, files, variables))
    image, is_entrypoint = image_name(container), not container.get("command")
    if not starts and is_entrypoint and not _runs_a_script(container) and "sglang" not in image:
        start = of_entrypoint(
            "kserve" if "huggingfaceserver" in image else "vllm", words, variables
        )
        if _has_engine_image(container) or start.flag("speculative-config"):
            starts.append(start)
    return EngineContainer(container, pod, variables, files, starts)


def _is_worker(start: Invocation) -> bool:
    rank = start.flag("node-rank") or "0"
    return start.flag("headless") is not None or (rank.isdigit() and int(rank) > 0)


def _has_engine_image(container: Object) -> bool:
    name = image_name(container)
    return bool(_ENGINE_IMAGE.search(name) and not _OTHER_PROGRAM.search(name))


def _runs_a_script(container: Object) -> bool:
    first = "".join(argv(container)[:1])
    return bool(re.search(r"(^|/)((ba|da|z)?sh|python[\d.]*|ray|sleep)(\s|$)|\.(sh|py)\b", first))


def _may_be_engine(container: Object) -> bool:
    """It takes connections, and has an engine's flags, or an engine's image with a script."""
    listens = any(container.get(key) for key in ("ports", *_PROBES))
    has_flags = _ENGINE_FLAG.search(" ".join(argv(container)))
    is_opaque = _runs_a_script(container) or not container.get("command")
    looks_like = has_flags or (_has_engine_image(container) and is_opaque)
    is_other = _OTHER_PROGRAM.search(" ".join([image_name(container), *argv(container)[:3]]))
    return bool(listens and looks_like and not is_other)
