"""With real Helm, Kustomize and an API server."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from benchmarks.kubernetes import PROGRAMS, ROOT, ControlPlane, Refused, parse, run
from specwatch.serving.inject.patches import component
from tests.support import inject
from tests.support.chart import MARKS, helm
from tests.support.inject import as_text, container, deployment, environment, settings, variables
from tests.support.processes import require

pytestmark = MARKS
LIMITS = {"cpu": "4", "memory": "8Gi"}
CONFINED = {
    "resources": {"requests": LIMITS, "limits": LIMITS},
    "securityContext": {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}
REFERENCE = {"configMapKeyRef": {"name": "env", "key": "key"}}


def kustomize(folder, resources, **fields):
    (folder / "resources.yaml").write_text(as_text(*resources))
    (folder / "kustomization.yaml").write_text(as_text({"resources": ["resources.yaml"], **fields}))
    return parse(run(require(PROGRAMS / "kubectl", ".ci/install-kubernetes"), "kustomize", folder))


def with_the_component(folder, *resources):
    """As docs/fleet.md has it."""
    shutil.copytree(ROOT / "serving/kustomize", folder / "specwatch")
    page = (ROOT / "docs/fleet.md").read_text()
    example = yaml.safe_load(page.partition("# kustomization.yaml\n")[2].partition("```")[0])
    del example["resources"]
    return kustomize(folder, resources, **example)


def labelled(resource):
    return resource | {
        "metadata": resource["metadata"] | {"labels": {"specwatch.dev/inject": "true"}}
    }


def test_helm_takes_it_as_a_plugin(tmp_path, monkeypatch):
    monkeypatch.setenv("HELM_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: theirs, version: 1.0.0}")
    (tmp_path / "chart/templates/engine.yaml").write_text(as_text(deployment()))
    helm("plugin", "install", ROOT / "serving/inject")
    flags = [f"--post-renderer-args={flag}" for flag in inject.FLAGS]
    rendered = helm("template", tmp_path / "chart", "--post-renderer=specwatch", *flags)
    assert parse(rendered) == [inject.inject(deployment())]


def test_the_printed_patches_give_what_inject_gives_and_fail_when_stale(tmp_path):
    env = variables(A="b", PYTHONPATH=REFERENCE, VLLM_PLUGINS="ours", Z="y")
    engines = [
        deployment("a.b", env=env, pod={"volumes": None}),
        deployment("a-b", image="acme/vllm"),
    ]
    result = inject.run(as_text(*engines))
    patches = yaml.safe_load(component(result.changes))["patches"]
    by_name = {"key": lambda each: each["metadata"]["name"]}
    built = kustomize(tmp_path, engines, patches=patches)
    assert sorted(built, **by_name) == sorted(parse(result.text), **by_name)
    with pytest.raises(Refused, match="test"):
        kustomize(tmp_path, [deployment("a.b", env=env[1:])], patches=patches)


def test_the_component_gives_what_inject_gives(tmp_path):
    root = {"securityContext": {"runAsUser": 0}}
    engine = labelled(
        deployment(image="acme/vllm", env=variables(VLLM_PLUGINS="ours"), pod=root, **CONFINED)
    )
    other = deployment("other")
    built, untouched = with_the_component(tmp_path, engine, other)
    assert untouched == other
    ours, theirs = (each["spec"]["template"] for each in (built, inject.inject(engine)))
    assert ours["metadata"]["annotations"].pop("specwatch.dev/workload") == "chat"
    assert ours["metadata"] == theirs["metadata"]
    ours, theirs = ours["spec"], theirs["spec"]
    assert ours["volumes"] == theirs["volumes"]
    for expected in theirs["initContainers"] + theirs["containers"]:
        found = container(ours, expected["name"])
        assert found | {"env": None} == expected | {"env": None}
    assert environment(ours["containers"][0]) == environment(theirs["containers"][0])
    told, expected = settings(ours, workload="chat", monitor=inject.MONITOR), settings(theirs)
    assert told.pop("workload") and expected.pop("undo") and told == expected


def test_an_api_server_admits_the_pods_at_the_restricted_level_and_keeps_their_class(tmp_path):
    require(PROGRAMS / "kube-apiserver", ".ci/install-kubernetes")
    engine = deployment(image="acme/vllm", **CONFINED)
    own_path = deployment(env=variables(PYTHONPATH=REFERENCE), **CONFINED)
    results = [
        *map(inject.inject, (engine, own_path)),
        *with_the_component(tmp_path, labelled(own_path)),
    ]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod-{number}"}}
        | {"spec": each["spec"]["template"]["spec"]}
        for number, each in enumerate([*results, inject.inject(deployment())])
    ]
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": "llm", "labels": labels},
    }
    ratio = {"type": "Container", "maxLimitRequestRatio": {"cpu": 1, "memory": 1}}
    with ControlPlane(tmp_path) as cluster:
        cluster.apply([namespace])
        flags = ("--namespace=llm", "--server-side")
        cluster.apply(
            [inject.resource("v1", "LimitRange", {"limits": [ratio]}), *pods[:-1]], *flags
        )
        admitted = cluster.get("pods", "--namespace=llm")["items"]
        assert [each["status"]["qosClass"] for each in admitted] == ["Guaranteed"] * 3
        with pytest.raises(Refused, match="forbidden"):
            cluster.apply(pods[-1:], *flags)
