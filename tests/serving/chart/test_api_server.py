"""The chart on a real API server, in a namespace that enforces the restricted security level."""

import pytest

from benchmarks.kubernetes import CHART, PROGRAMS, ControlPlane, Refused, parse
from tests.support.chart import MARKS, find, render
from tests.support.processes import require

pytestmark = MARKS
OUR_TOKENS = {"tokens": {"existingSecret": "ours"}}
SPREAD = {
    "maxSkew": 1,
    "topologyKey": "zone",
    "whenUnsatisfiable": "ScheduleAnyway",
    "labelSelector": {"matchLabels": {"app.kubernetes.io/instance": "chat"}},
}
VARIANTS = {
    "default": {},
    "hpa": {"autoscaling": {"kind": "hpa", "scaleUp": {"pods": "25%"}}},
    "keda under Argo Rollouts": {"autoscaling": {"kind": "keda"}, "engine": {"rollout": "chat"}},
    "relay and standby": {
        "collector": {"relay": True},
        "standby": {"enabled": True, "dryRun": False},
    },
    "canary with a gate": {
        **OUR_TOKENS,
        "monitor": {"enabled": False, "url": "http://stable-specwatch-monitor:8102"},
        "gate": {"stable": "http://stable-specwatch-collector:8101"},
    },
    "monitors alone, on PostgreSQL": {
        "engine": {"enabled": False},
        "monitor": {"replicas": 2, "database": {"existingSecret": "db"}},
        "files": {"curve.json": "{}"},
        "monitoring": {"labels": {"release": "prometheus"}, "rules": False},
    },
    "own model, no operators": {
        **OUR_TOKENS,
        "engine": {
            "profile": "",
            "overrides": {"target": "/models/target", "draft": "/models/draft", "gpus": 8},
            "cacheClaim": "cache",
            "maxSurge": "10%",
            "env": [{"name": "HF_HUB_OFFLINE", "value": "1"}],
            "volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}],
            "volumeMounts": [{"name": "models", "mountPath": "/models"}],
            "podAnnotations": {"team": "serving"},
            "topologySpreadConstraints": [SPREAD],
        },
        "monitoring": {"enabled": False},
        "networkPolicy": {"enabled": False},
    },
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require(PROGRAMS / "kube-apiserver", ".ci/install-kubernetes")
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as started:
        started.define_custom_kinds()
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": "llm", "labels": labels}
        started.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}])
        yield started


def dry_run(cluster, manifests):
    """The level is enforced on pods only, so each template is tried as a pod too."""
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": each["spec"]["template"]["metadata"] | {"name": each["metadata"]["name"]},
            "spec": each["spec"]["template"]["spec"],
        }
        for each in manifests
        if each["kind"] in ("Deployment", "Job")
    ]
    assert pods
    flags = ("--dry-run=server", "--namespace=llm", "--warnings-as-errors")
    assert cluster.apply(manifests + pods, *flags).count("created") == len(manifests + pods)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_is_accepted(cluster, variant):
    dry_run(cluster, render(VARIANTS[variant]))


def test_the_gate_of_the_argo_example_is_accepted(cluster):
    example = parse((CHART / "examples/argo-rollouts.yaml").read_text())
    [metric] = example[-1]["spec"]["metrics"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "gate"}}
    dry_run(cluster, [*example, job | metric["provider"]["job"]])


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ({"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}, "forbidden: violates PodSec"),
        ({"affinity": {"nodeAfinity": {}}}, "unknown field"),
    ],
)
def test_the_dry_run_can_fail(cluster, engine, message):
    with pytest.raises(Refused, match=message):
        dry_run(cluster, [find(render({"engine": engine}), "Deployment", "engine")])


def test_upgrades_keep_the_tokens_and_the_size_of_the_fleet(cluster):
    def upgrade(**values):
        cluster.install("chat", values | {"monitoring": {"rules": False}})
        names = ("secret/chat-specwatch-tokens", "deployment/chat-specwatch-engine")
        secret, engines = cluster.get(*names)["items"]
        return secret["data"], engines["spec"]["replicas"]

    tokens, _ = upgrade(engine={"replicas": 9})
    assert upgrade(autoscaling={"kind": "hpa"}) == (tokens, 9)
    cluster.kubectl("scale", "deployment/chat-specwatch-engine", "--replicas=12")
    assert upgrade(autoscaling={"kind": "hpa"}, collector={"relay": True}) == (tokens, 12)
