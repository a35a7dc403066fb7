import json
import subprocess

import pytest
import yaml

from tests.support.processes import ROOT
from tests.support.prometheus import MAJOR_VERSIONS, program

pytestmark = pytest.mark.slow


@pytest.fixture
def generate(cli, tmp_path):
    def run(settings="", *flags):
        (tmp_path / "specwatch.yaml").write_text(settings)
        return cli(
            "generate", "--config", tmp_path / "specwatch.yaml", "--out", tmp_path / "out", *flags
        )

    return run


def alerts_in(folder):
    (group,) = yaml.safe_load((folder / "out/rules/specwatch-alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


def test_the_committed_files_are_what_the_defaults_generate(generate, tmp_path):
    generate()

    def texts(folder):
        return {path.relative_to(folder): path.read_text() for path in folder.rglob("*.*")}

    dashboards = (tmp_path / "out/dashboards").rename(tmp_path / "dashboards")
    assert texts(tmp_path / "out") == texts(ROOT / "alerts/generated"), "run `make docs`"
    assert texts(dashboards) == texts(ROOT / "dashboards/generated"), "run `make docs`"


def test_check_fails_on_stale_files_and_writes_nothing(generate, tmp_path):
    assert generate("", "--check")[0] == 1
    assert not (tmp_path / "out").exists()
    generate()
    assert generate("", "--check")[0] == 0

    status, out, _ = generate("slos: {period_days: 7}", "--check", "--json")
    assert status == 1
    assert json.loads(out)["stale"] == [str(tmp_path / "out/rules/specwatch-recording.yml")]


def test_a_checkout_with_crlf_is_not_stale(generate, tmp_path):
    generate()
    routes = tmp_path / "out/alertmanager.yml"
    routes.write_bytes(routes.read_bytes().replace(b"\n", b"\r\n"))
    assert generate("", "--check")[0] == 0


def test_it_warns_while_pages_go_to_nobody(generate):
    assert "pages to nobody" in generate()[2]
    assert generate("alerting: {page: {slack_url_file: /slack}}")[2] == ""


def test_links_lead_to_the_monitor_without_its_password_or_to_ones_own_runbooks(generate, tmp_path):
    generate("monitor: https://user:secret@watch.example/sw/")
    links = alerts_in(tmp_path)["SpecwatchDeadDraft"]["annotations"]
    assert links["runbook_url"] == "https://watch.example/sw/runbooks/SpecwatchDeadDraft"
    assert links["finding_url"].startswith("https://watch.example/sw/findings/")

    generate("alerting: {runbook_url: 'https://wiki.example/{alert}.md'}")
    links = alerts_in(tmp_path)["SpecwatchDeadDraft"]["annotations"]
    assert links["runbook_url"] == "https://wiki.example/SpecwatchDeadDraft.md"


def test_a_disabled_alert_is_the_only_one_left_out(generate, tmp_path):
    generate("")
    usual = set(alerts_in(tmp_path))
    generate("alerting: {disabled: [SpecwatchMonitorDown]}")
    assert usual - set(alerts_in(tmp_path)) == {"SpecwatchMonitorDown"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("alerting: {disabled: [MonitorDown]}", "did you mean `SpecwatchMonitorDown`?"),
        ("alerting: {selector: '{job=\"a\"}'}", "without braces"),
        ('alerting: {selector: \'a="b"} or up{c="d"\'}', "without braces"),
        ("alerting: {labels: {severity: high}}", "the rules set `severity` themselves"),
        ("alerting: {labels: {my-team: a}}", "not a Prometheus label name"),
        ("alerting: {runbook_url: 'https://wiki.example'}", "needs `{alert}`"),
        ("alerting: {page: {webhook_url: 'https://a:b@c.example'}}", "`webhook_url_file`"),
        ("alerting: {page: {webhook_token_file: /token}}", "needs `webhook_url`"),
        ("alerting: {monitor_url: 'ftp://a'}", "alerting.monitor_url: expected a URL"),
    ],
)
def test_a_wrong_setting_is_one_line_and_nothing_is_written(generate, tmp_path, settings, message):
    status, _, error = generate(settings)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert not (tmp_path / "out").exists()


def test_an_output_folder_that_is_a_file_is_one_line(generate, tmp_path):
    (tmp_path / "out").touch()
    status, _, error = generate()
    assert (status, error.startswith("specwatch: --out: cannot write")) == (2, True)


NO_SLOS = """slos: {availability: [], time_to_first_token: [], time_per_output_token: [],
    request_duration: [], queue_wait: [], acceptance_length: []}"""
ODD_NAMES = r"""
deployment: "$1 \" \\ {{"
slos: {availability: [{deployments: ["a\" }\n{{ b", "(c.*"]}]}
alerting: {labels: {team: "{{ \"x\n"}, monitor_url: "http://watch.example/{{a"}
"""


@pytest.mark.servers
@pytest.mark.parametrize("major", MAJOR_VERSIONS)
@pytest.mark.parametrize(
    "settings",
    ["", (ROOT / "docs/specwatch.example.yaml").read_text(), NO_SLOS, ODD_NAMES],
    ids=["defaults", "example", "no SLOs", "odd names"],
)
def test_promtool_and_amtool_accept_the_files(generate, tmp_path, settings, major):
    assert generate(settings)[0] == 0
    out = tmp_path / "out"
    for command in (
        [program("promtool", major), "check", "rules", "--lint-fatal", *out.glob("rules/*")],
        [program("amtool", major), "check-config", out / "alertmanager.yml"],
        [program("amtool", major), "check-config", out / "alertmanager-route.yml"],
    ):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
