import json
import re
import subprocess
import sys
import tomllib

import pytest
import yaml

from tests.support.compose import SERVICES, mounts
from tests.support.processes import ROOT, TOOLS, require

ONE_SHOT = {"secrets", "generate"}


@pytest.mark.servers
@pytest.mark.parametrize(("flags", "left_out"), [([], 2), (["--profile=gpu"], 0)])
def test_compose_accepts_the_file(flags, left_out):
    compose = require(TOOLS / "compose/bin/docker-compose", ".ci/install-compose")
    command = [compose, *flags, "config", "--format=json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(json.loads(done.stdout)["services"]) == len(SERVICES) - left_out


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_checked_not_root_and_on_loopback(name):
    service = SERVICES[name]
    assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
    assert "healthcheck" in service or name in ONE_SHOT | {"traffic"}
    assert service["user"].partition(":")[0] not in ("root", "0")
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    secret = re.compile("PASSWORD|TOKEN")
    given = {key for key, value in service.get("environment", {}).items() if value}
    assert all(key.endswith("_FILE") for key in given if secret.search(key))


def test_every_mounted_file_exists():
    sources = {source for name in SERVICES for source, _ in mounts(name) if "/" in source}
    files = {path for path in (ROOT / "compose").rglob("*.*") if "__pycache__" not in path.parts}
    assert {ROOT / source for source in sources} == files


def test_the_images_own_every_folder_that_their_user_writes_to():
    made = (ROOT / "Dockerfile").read_text().split()
    for name, service in SERVICES.items():
        written = [volume for volume in service.get("volumes", []) if not volume.endswith(":ro")]
        assert "build" not in service or all(each.split(":")[1] in made for each in written), name


def test_the_image_has_every_extra_that_a_setting_or_variable_can_ask_for():
    offered = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [installed] = re.findall(r"\.whl\)\[(.*?)\]", (ROOT / "Dockerfile").read_text())
    assert set(installed.split(",")) == offered["optional-dependencies"].keys() - {"dev", "vllm"}


def test_the_gpu_profile_runs_what_specwatch_serve_would(cli):
    status, out, _ = cli("serve", "qwen3-8b", "--engine-version=0.35", "--dry-run", "--json")
    assert status == 0
    planned = " ".join(json.loads(out)["engine"])
    ours = " ".join(SERVICES["vllm"]["entrypoint"] + SERVICES["vllm"]["command"])
    assert ours == planned.replace("127.0.0.1", "0.0.0.0").replace("--port 8000", "--port 8001")


def test_grafana_is_given_servers_and_a_password_that_exist(tmp_path):
    for service in ("collector", "grafana", "monitor", "postgres"):
        (tmp_path / service).mkdir()

    def issue():
        subprocess.run([sys.executable, ROOT / "compose/issue_secrets.py", tmp_path], check=True)
        return {path.relative_to(tmp_path): path.read_text() for path in tmp_path.glob("*/*")}

    issued = issue()
    assert issue() == issued, "a second start must keep the passwords that the database has"
    sources = yaml.safe_load((ROOT / "compose/grafana/datasources.yml").read_text())["datasources"]
    assert [source["url"] for source in sources] == ["http://prometheus:9090", "postgres:5432"]
    named = re.findall(r"/secrets/(\w+)", str([sources, SERVICES["grafana"]["environment"]]))
    assert sorted(named) == sorted(path.name for path in issued if path.parent.name == "grafana")
