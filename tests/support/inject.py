"""Small workloads for `specwatch inject`, and ways to look at what it makes of them."""

import re

import yaml

from specwatch.serving.inject.manifests import rewrite
from specwatch.serving.inject.options import InjectOptions

IMAGE = "registry.example.com/specwatch:1"
MONITOR = "http://fleet-specwatch-monitor.specwatch:8102"
FLAGS = [f"--image={IMAGE}", f"--monitor={MONITOR}"]
VLLM = {"name": "vllm", "image": "vllm/vllm-openai:v0.36.0"}
SERVE = ["vllm", "serve", "acme/chat"]


def template(pod=None, metadata=None, **engine):
    spec = {"containers": [VLLM | engine]} | (pod or {})
    return {"metadata": {"labels": {"app": "chat"}} | (metadata or {}), "spec": spec}


def resource(api, kind, spec, name="chat", **metadata):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def deployment(name="chat", **arguments):
    spec = {"selector": {"matchLabels": {"app": "chat"}}, "template": template(**arguments)}
    return resource("apps/v1", "Deployment", spec, name)


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def shell(script, *parameters):
    return {"command": ["sh", "-c"], "args": [script, *parameters]}


def variables(**values):
    return [
        {"name": name, "valueFrom" if isinstance(value, dict) else "value": value}
        for name, value in values.items()
    ]


def as_text(*resources):
    return yaml.safe_dump_all(resources, sort_keys=False)


def run(text, **flags):
    return rewrite(text, "input", InjectOptions(**{"image": IMAGE, "monitor": MONITOR} | flags))


def removed(text):
    return rewrite(text, "input", None).text


def inject(*resources, **flags):
    """The first resource afterwards. Each use also checks a second pass, an upgrade and removal."""
    text = as_text(*resources)
    result = run(text, **flags)
    assert result.unplaced == []
    assert run(result.text, **flags).text == result.text
    assert run(run(text, **flags | {"image": "old:0"}).text, **flags).text == result.text
    assert list(yaml.safe_load_all(removed(result.text))) == list(resources)
    return next(yaml.safe_load_all(result.text))


def refusal(*resources, **flags):
    text = as_text(*resources)
    result = run(text, **flags)
    assert result.text == text
    [message] = result.unplaced
    return message


def pod(*resources, **flags):
    return inject(*resources, **flags)["spec"]["template"]["spec"]


def container(spec, name):
    [found] = [c for c in spec.get("initContainers", []) + spec["containers"] if c["name"] == name]
    return found


def environment(of, given=None, **known):
    """As the kubelet makes it: `given` is what `envFrom` sets, and `known` each key or field."""
    known = {"namespace": "prod", "name": "chat-0"} | known
    env = dict(given or {})
    names = [each["name"] for each in of.get("env", [])]
    assert len(names) == len(set(names)), "server-side apply refuses a name that stands twice"
    for each in of.get("env", []):
        if "valueFrom" not in each:
            value = each.get("value", "")
            env[each["name"]] = re.sub(r"\$\((\w+)\)", lambda m: env.get(m[1], m[0]), value)
            continue
        [source] = each["valueFrom"].values()
        key = source.get("key") or re.findall(r"\w+", source["fieldPath"])[-1]
        if key in known or not source.get("optional"):
            env[each["name"]] = known[key]
    return env


def settings(spec, name="specwatch-collector", **known):
    env = environment(container(spec, name), **known)
    return {key.removeprefix("SPECWATCH_").lower(): value for key, value in env.items()}
