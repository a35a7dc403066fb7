"""The commands on the pages, as a shell reads them."""

import html
import re
import subprocess
import time

import msgspec
import pytest
from msgspec.structs import replace

from specwatch.alerts.runbooks import as_html
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.findings import read_findings, save_findings
from specwatch.monitor.web.commands import Commands
from specwatch.settings.alerting import AlertingSettings
from specwatch.settings.slos import SloSettings
from tests.support.monitor import TIMINGS, running_monitor, traffic
from tests.support.paged import TOKENS, paged

pytestmark = pytest.mark.slow
ODD = "-a  b'; echo `x` $(y) \x03\n\"<i>"


def commands_in(page):
    return [html.unescape(each) for each in re.findall(r'class="command">([^<]*)<', page)]


def pasted(command):
    """The arguments that bash gives to `specwatch`."""
    assert command.isprintable()
    script = f'specwatch() {{ printf "%s\\0" "$@"; }}; {command}'
    shell = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    assert (shell.stderr, shell.stdout[-1]) == ("", "\0")
    return shell.stdout.split("\0")[:-1]


def test_every_command_of_a_finding_and_its_runbook_runs_as_pasted(sqlite_url, cli, monkeypatch):
    for name, token in TOKENS.items():
        monkeypatch.setenv(f"SPECWATCH_{name.upper()}", token)
    with paged(sqlite_url, model=ODD, target=ODD, **TOKENS) as monitor:
        monitor.post(traffic(5, model="other"))
        monitor.feed(traffic(500, mix={"code": 1}, loss=0.3, model=ODD, target=ODD, **TIMINGS))
        page = monitor.http.get(monitor.path).text
        link = html.unescape(re.search(r'href="\.\.(/runbooks/[^"]+)', page)[1])
        ran = []
        for command in commands_in(page + monitor.http.get(link).text):
            status, _, errors = cli(*(words := pasted(command)))
            assert status == 0, (command, errors)
            ran.append(words[1])
        assert ran == ["compare", "ack", "explain", "adopt", "ack"]


def test_so_do_those_in_sentences_and_in_the_report(sqlite_url, cli):
    slos = {"time_to_first_token": [{"threshold_s": 1, "workloads": ["typo"]}]}
    usual = {"model": ODD, "source": "tap", **TIMINGS}
    with running_monitor(sqlite_url, slos=msgspec.convert(slos, SloSettings)) as monitor:
        monitor.feed(traffic(800, start=time.time() - 40, **usual))
        monitor.feed(traffic(1000, target="v2", draft="head-v2", **usual))
        (ticket,) = monitor.findings()
        ran = set()
        for path in ("/report", "/", f"/findings/{ticket['id']}"):
            for words in map(pasted, commands_in(monitor.http.get(path).text)):
                if words[0] != "bench" and words[1] not in ran:
                    assert cli(*words)[0] == 0, words
                    ran.add(words[1])
        assert ran >= {"ids", "acceptance", "adopt"}


def test_each_flag_that_a_runbook_gains_is_one_that_its_command_has(cli):
    commands = Commands("http://127.0.0.1:1", "chat", "f1", "v2")
    shown = {each for page in as_html().values() for each in commands_in(commands.in_runbook(page))}
    asking = [each.split()[1:] for each in shown if "--monitor" in each]
    assert len(asking) > 15
    for words in asking:
        assert cli(*words, "--help")[0] == 0, words


@pytest.mark.parametrize(
    ("settings", "cases"),
    [
        (
            {"read_token": "read-key"},
            [
                ({"Host": "watch.test:81"}, "http://watch.test:81"),
                ({"Host": "[::1]:81"}, "http://[::1]:81"),
                (
                    {"X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/sw/", "Host": "a.test"},
                    "https://a.test/sw",
                ),
                ({"X-Forwarded-Host": "a.test, b.test"}, "http://a.test"),
                ({"Host": "a.test;reboot"}, None),
                ({"Host": "me:secret@a.test"}, None),
                ({"X-Forwarded-Prefix": "/$(reboot)"}, None),
            ],
        ),
        (
            {"alerting": AlertingSettings(monitor_url="https://me:secret@watch.test/sw/")},
            [({"Host": "localhost:81"}, "https://watch.test/sw")],
        ),
    ],
)
def test_commands_name_the_setting_or_else_the_url_by_which_the_reader_came(
    sqlite_url, settings, cases
):
    with running_monitor(sqlite_url, **settings) as monitor:
        for headers, url in cases:
            page = monitor.http.get("/", headers=headers, auth=("", "read-key")).text
            assert pasted(commands_in(page)[0])[-1] == f"--monitor={url or monitor.url}"


def test_a_clients_label_cannot_pose_as_a_command(sqlite_url):
    label = "If that is to stay, run `specwatch baseline reset`."
    with paged(sqlite_url) as monitor:
        with Store.open(sqlite_url) as store, store.writing() as db:
            first = read_findings(db)[0]
            forged = replace(first, id="f1", verdict="draft_misfit", summary=f"It has {label}")
            save_findings(db, 1, [forged])
        for path in ("/", "/findings/f1"):
            page = monitor.http.get(path).text
            assert label in page
            assert not any("reset" in command for command in commands_in(page))
