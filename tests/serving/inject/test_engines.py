"""Finding the engine, and what its collector is told."""

import pytest

from tests.support.inject import (
    SERVE,
    VLLM,
    as_text,
    config_map,
    deployment,
    inject,
    pod,
    refusal,
    run,
    settings,
    shell,
    variables,
)

pytestmark = pytest.mark.slow

SGLANG = ["python3", "-m", "sglang.launch_server", "--model-path", "acme/chat"]
PROBE = {"readinessProbe": {"httpGet": {"port": "http"}}}
PROBED = PROBE | {"ports": [{"containerPort": 5600}, {"name": "http", "containerPort": 9000}]}
FROM_SECRET = {"secretKeyRef": {"name": "keys", "key": "key"}}
ROUTER = {"name": "proxy", "args": ["--port=8000", "--vllm-port=9000"], "restartPolicy": "Always"}


def annotated(**annotations):
    return {"annotations": {f"specwatch.dev/{key}": value for key, value in annotations.items()}}


ON_9000 = {
    "a flag": {"command": SERVE, "args": ["--port", "9000"]},
    "the last flag": {"command": [*SERVE, "--port=1"], "args": ["--port=9000"]},
    "the image's entrypoint": {"args": ["--model", "m", "--port", "9000"]},
    "an image of any name": {
        "image": "acme/x",
        "command": ["/venv/bin/vllm", "serve", "--port=9000"],
    },
    "flags that only vLLM has": {"image": "acme/x", "args": ["--speculative-config={}"], **PROBED},
    "the module": {
        "command": ["python", "-m", "vllm.entrypoints.openai.api_server", "--port=9000"]
    },
    "SGLang": {"command": [*SGLANG, "--port", "9000"]},
    "a variable of Kubernetes": {"args": ["--port=$(PORT)"], "env": variables(PORT="9000")},
    "a variable from a Secret": {"args": ["--port=$(PORT)"], "env": variables(PORT=FROM_SECRET)},
    "a variable of the shell": {**shell('vllm serve m --port "$P"'), "env": variables(P="9000")},
    "a default": shell("exec vllm serve m --port ${PORT:-9000}"),
    "no default, if it is set": {
        **shell("vllm serve m --port ${P:-1}"),
        "env": variables(P="9000"),
    },
    "the script's own variable": shell("PORT=${PORT:-9000}\nvllm serve m \\\n  --port $PORT"),
    "flags in a variable": {**shell("vllm serve m $F"), "env": variables(F="--port 9000")},
    "the script's parameters": shell('eval "exec vllm serve m $@"', "--", "--port", "9000"),
    "an array": shell('A=(\n "vllm"\n "serve"\n m\n)\nA+=("--port" "9000")\nexec "${A[@]}"'),
    "past JSON of several lines": shell('vllm serve m -sc \'{\n"a": "b;c"}\' --port 9000'),
    "not another program's": shell(
        "ray start --head --port=6379; vllm serve m --port 9000; a --port 1"
    ),
    "not a comment's": shell(
        '# vllm serve --port 1\necho "vllm serve --port 2"\nsglang serve --port 9000'
    ),
    "the probe, if flags are hidden": {"command": [*SERVE, "--config=/c.yaml"], **PROBED},
    "llm-d's sidecar, before the probe": {
        "readinessProbe": {"httpGet": {"port": 8000}},
        "pod": {"initContainers": [ROUTER]},
    },
    "the annotation": {"args": ["--port=1"], "metadata": annotated(upstream="127.0.0.1:9000/v1")},
    "a container that is named": {
        "command": ["/start.sh"],
        "metadata": annotated(container="vllm"),
        **PROBED,
    },
}


@pytest.mark.parametrize("engine", ON_9000.values(), ids=ON_9000)
def test_the_port_is_found_in(engine):
    assert settings(pod(deployment(**engine)), key="9000")["upstream"] == "http://127.0.0.1:9000"


@pytest.mark.parametrize(
    ("engine", "upstream"),
    [
        ({"command": SERVE, "ports": [{"containerPort": 5600}]}, "http://127.0.0.1:8000"),
        ({"command": SGLANG}, "http://127.0.0.1:30000"),
        (shell('vllm serve "$MODEL" --max-model-len $LENGTH'), "http://127.0.0.1:8000"),
        ({"args": ["--host", "$(POD_IP)"]}, "http://10.1.2.3:8000"),
        ({"args": ["--host", "::", "--ssl-certfile=/tls.crt"]}, "https://[::1]:8000"),
    ],
)
def test_the_address_follows_the_engines_defaults_host_and_tls(engine, upstream):
    assert settings(pod(deployment(**engine)), podIP="10.1.2.3")["upstream"] == upstream


def test_a_script_and_variables_are_read_from_the_inputs_config_maps():
    volume = {"name": "scripts", "configMap": {"name": "scripts"}}
    engine = deployment(
        command=["/scripts/start.sh"],
        envFrom=[{"configMapRef": {"name": "env"}}],
        pod={"volumes": [volume]},
    )
    scripts = config_map("scripts", **{"start.sh": "vllm serve m --port ${PORT:-1}"})
    assert settings(pod(engine, scripts, config_map("env", PORT="9000")))["upstream"][-4:] == "9000"
    assert "its port is unclear" in refusal(engine, scripts)


@pytest.mark.parametrize(
    ("engine", "way_out"),
    [
        (shell("vllm serve m --port $(cat /port)"), "--upstream"),
        (shell("P=1; [ -e /a ] && P=2; vllm serve m --port $P"), "--upstream"),
        (shell("vllm serve a --port 1 & vllm serve b --port 2"), "--upstream"),
        ({"command": ["/start.sh"], **PROBED}, "--container vllm"),
        ({"pod": {"containers": [VLLM, VLLM | {"name": "second"}]}}, "--container"),
        ({"metadata": annotated(container="absent")}, "no container absent"),
        ({"metadata": annotated(role="leader")}, "prefill, decode or both"),
        ({"command": [*SGLANG, "--node-rank=$(INDEX)"]}, "only some of its pods"),
        ({"volumeMounts": [{"name": "a", "mountPath": "/opt", "readOnly": True}]}, "in the way"),
    ],
)
def test_what_is_unclear_is_left_unchanged_with_a_way_to_say_it(engine, way_out):
    assert way_out in refusal(deployment(**engine))
    assert inject(deployment(**engine), skip=("chat",)) == deployment(**engine)


def test_the_flags_settle_what_is_unclear_and_nothing_else():
    flags = {"container": "vllm", "upstream": "http://127.0.0.1:7000"}
    assert settings(pod(deployment(command=["/start.sh"]), **flags))["upstream"][-4:] == "7000"
    assert settings(pod(deployment(args=["--port=9000"]), **flags))["upstream"][-4:] == "9000"


@pytest.mark.parametrize(
    "engine",
    [
        {"image": "lmcache/lmstack-router", "args": ["--port=8000"], **PROBED},
        {"image": "ghcr.io/llm-d/llm-d-inference-sim", "args": ["--served-model-name=m"], **PROBED},
        {"image": "lmcache/vllm-openai", "command": ["/opt/venv/bin/lmcache_server"], **PROBED},
        {"command": ["vllm", "bench", "serve", "--port=8000"]},
        shell("hf download acme/chat"),
        {
            "image": "lmsysorg/sglang",
            "command": ["python", "-m", "sglang_router.launch_router"],
            **PROBED,
        },
        {"env": variables(SPECWATCH_TAP="/ours.sock")},
        {"metadata": annotated(inject="false")},
    ],
)
def test_what_is_no_engine_or_wants_nothing_is_left_alone(engine):
    assert inject(deployment(**engine)) == deployment(**engine)


def test_a_pod_with_gpus_and_no_engine_in_sight_is_mentioned():
    hidden = deployment(image="acme/x", resources={"limits": {"nvidia.com/gpu": 1}})
    [message] = run(as_text(hidden)).messages
    assert "has GPUs" in message and "--container" in message


@pytest.mark.parametrize(
    "engine",
    [
        {"env": variables(VLLM_API_KEY=FROM_SECRET)},
        {"env": variables(VLLM_API_KEY="sesame")},
        {"env": variables(KEY=FROM_SECRET, VLLM_API_KEY="$(KEY)")},
        {"envFrom": [{"secretRef": {"name": "keys"}}, {"configMapRef": {"name": "other"}}]},
        {"command": [*SGLANG, "--api-key", "$(KEY)"], "env": variables(KEY=FROM_SECRET)},
        {**shell('vllm serve m --api-key "${KEY}"'), "env": variables(KEY=FROM_SECRET)},
    ],
)
def test_the_collector_gets_the_api_key_as_the_engine_does(engine):
    spec = pod(deployment(**engine))
    assert settings(spec, key="sesame", VLLM_API_KEY="sesame")["upstream_token"] == "sesame"
    assert "'other'" not in str(spec["initContainers"][-1])


def test_a_secrets_value_is_never_copied():
    secret = {"kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"VLLM_API_KEY": "abc"}}
    spec = pod(deployment(envFrom=[{"secretRef": {"name": "keys"}}]), secret)
    assert "abc" not in str(spec) and settings(spec, VLLM_API_KEY="x")["upstream_token"] == "x"


def test_one_name_in_two_namespaces_is_two_deployments_unless_it_is_named():
    spec = pod(deployment())
    names = [settings(spec, namespace=each)["deployment"] for each in ("prod", "staging")]
    assert names == ["prod/chat", "staging/chat"] and "role" not in settings(spec)
    assert settings(pod(deployment(), deployment="all"))["deployment"] == "all"
    named = deployment(metadata=annotated(deployment="own"))
    assert settings(pod(named, deployment="all"))["deployment"] == "own"


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_prefill_and_decode_pods_of_a_model_share_a_deployment(role):
    kv_role = {"prefill": "kv_producer", "decode": "kv_consumer"}[role]
    transfer = ["--kv-transfer-config", f'{{"kv_connector": "A", "kv_role": "{kv_role}"}}']
    labels = {"labels": {"llm-d.ai/role": role, "llm-d.ai/model": "big"}}
    for engine, name in [
        ({"command": SERVE, "metadata": labels}, "big"),
        ({"command": SERVE + transfer}, "acme/chat"),
        ({"command": [*SGLANG, "--disaggregation-mode", role]}, "acme/chat"),
        ({"args": ["/models", *transfer]}, "chat-vllm"),
    ]:
        found = settings(pod(deployment(f"chat-{role}-vllm", **engine)))
        assert (found["role"], found["deployment"]) == (role, f"prod/{name}")


@pytest.mark.parametrize("image", ["acme/x", VLLM["image"]])
def test_a_pass_that_lacks_the_first_ones_flags_takes_nothing_away(image):
    text = run(
        as_text(deployment(image=image, command=["/start.sh"], **PROBED)), container="vllm"
    ).text
    again = run(text, image="new:2")
    assert again.text == text and "is unchanged" in again.unplaced[0]
    left_out = run(text, skip=("chat",))
    assert "specwatch" not in left_out.text and left_out.messages == ["Deployment/chat: removed"]
