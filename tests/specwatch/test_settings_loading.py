import pytest

from specwatch.errors import BadInput
from specwatch.settings.loading import load_settings

CLEAN = "deployment: chat\nspool_mb: 8\nscrape:\n  interval_s: 2\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPECWATCH_CONFIG")

    def write_and_load(text, **flags):
        (tmp_path / "specwatch.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_settings(**flags)

    return write_and_load


def test_a_flag_beats_a_variable_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("SPECWATCH_REPLICA", "variable")
    monkeypatch.setenv("SPECWATCH_TARGET", "variable")
    monkeypatch.setenv("SPECWATCH_SCRAPE_INTERVAL_S", "7")
    settings = load(CLEAN + "replica: file\ntarget: file\n", replica="flag", target=None)
    assert (settings.deployment, settings.target, settings.replica) == ("chat", "variable", "flag")
    assert settings.scrape.interval_s == 7


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "---\n# a title\n\n" + CLEAN.replace("8", '"8"'),
        CLEAN.replace("spool_mb", "Spool-MB"),
        CLEAN + "relay:\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved) == load(CLEAN) != load("")


def test_names_that_look_like_numbers_stay_text(load):
    settings = load("target: 1.10\ndeployment: no\n")
    assert (settings.target, settings.deployment) == ("1.10", "no")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nupstraem: x", "specwatch.yaml:2: unknown key `upstraem`; did you mean `upstream`?"),
        ("scrape:\n  intervals: 1", ":2: unknown key `intervals` in `scrape`; did you mean `inter"),
        ("scrape:\n\n  interval_s: -1", ":3: `scrape.interval_s`: Expected `float` >"),
        ("payoff:\n a: {}\n b:\n  gpu_hour_dollars: -1", ":4: `payoff.b.gpu_hour_dollars`: Exp"),
        ("tap: a\n---\ntap: b", ":2: not valid YAML: expected a single document"),
        ("spool_mb: !!bool x", ":1: `spool_mb`: Expected `int`"),
        ("tap: a\ntap: b", ":2: `tap` is set twice"),
        ("scrape:\n\tinterval_s: 1", ":2: not valid YAML"),
        ("- tap", ":1: expected `key: value` lines"),
        ("tap: a\nTap: b", ":2: `tap` is set twice"),
        ("tap: &a [*a]", "more than 50,000 values"),
        ("tap: " + "[" * 60 + "]" * 60, "nested too deeply"),
        ("tap: " + "[" * 600 + "]" * 600, "nested too deeply"),
        ("\ntap: \a", ":2: not valid YAML"),
        ("spool_mb: 2026-13-45", ":1: "),
        ("spool_mb: !!python/name:os.system", ":1: not valid YAML"),
        (b"tap: \xff", ":1: not UTF-8 text"),
    ],
)
def test_a_wrong_file_gets_its_line_and_cause(load, text, message):
    with pytest.raises(BadInput) as error:
        load(text)
    assert message in str(error.value)


@pytest.mark.parametrize(("first", "form"), [("[x]", "[{}]"), ("{x: 1}", "{{<<: [{}]}}")])
def test_aliases_cannot_blow_a_small_file_or_a_variable_up(load, monkeypatch, first, form):
    levels = [f"&a{n} " + form.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12)]
    bomb = f"[&a0 {first}, {', '.join(levels)}]"
    with pytest.raises(BadInput, match="more than 50,000 values"):
        load(f"tap: {bomb}")
    monkeypatch.setenv("SPECWATCH_PAYOFF", bomb)
    with pytest.raises(BadInput, match=r"^SPECWATCH_PAYOFF: there are more than 50,000 values"):
        load("")


def test_a_key_may_override_one_that_was_merged_in(load):
    payoff = load("payoff:\n a: &a {gpu_hour_dollars: 2}\n b: {<<: *a, gpu_hour_dollars: 3}").payoff
    assert [each.gpu_hour_dollars for each in payoff.values()] == [2, 3]


def test_a_variable_overrides_a_key_in_any_spelling_and_leaves_the_rest(load, monkeypatch):
    monkeypatch.setenv("SPECWATCH_SCRAPE_INTERVAL_S", "7")
    scrape = load("Scrape: {Interval-S: 2, k: 3}").scrape
    assert (scrape.interval_s, scrape.k) == (7, 3)


def test_a_flag_may_give_a_whole_mapping(load):
    assert load("", payoff={"chat": {"gpu_hour_dollars": 2}}).payoff["chat"].gpu_hour_dollars == 2


def test_the_command_line_gives_each_error_a_line(cli, tmp_path):
    (tmp_path / "a.yaml").write_text("spool_mb: 0\nupstraem: x\n")
    status, _, err = cli("inspect", "-", "--config", tmp_path / "a.yaml")
    title, first, second = err.splitlines()
    assert (status, title) == (2, "specwatch: 2 errors:")
    assert "a.yaml:1: `spool_mb`" in first
    assert "a.yaml:2: unknown key" in second


def test_a_wrong_variable_is_named(load, monkeypatch):
    monkeypatch.setenv("SPECWATCH_SPOOL_MB", "lots")
    with pytest.raises(BadInput, match=r"^SPECWATCH_SPOOL_MB: `spool_mb`: Expected `int`"):
        load(CLEAN)


def test_the_variables_of_a_kubernetes_service_are_ignored(load, monkeypatch):
    clean = load(CLEAN)
    monkeypatch.setenv("SPECWATCH_PORT", "tcp://127.0.0.1:8102")
    monkeypatch.setenv("SPECWATCH_MONITOR_SERVICE_HOST", "127.0.0.1")
    assert load(CLEAN) == clean


def test_a_secret_can_come_from_a_file_but_not_an_empty_one(load, monkeypatch, tmp_path):
    monkeypatch.setenv("SPECWATCH_READ_TOKEN_FILE", str(tmp_path / "token"))
    (tmp_path / "token").write_text("0123\n")
    assert load("").read_token == "0123"
    (tmp_path / "token").write_text("\n")
    with pytest.raises(BadInput, match="is empty"):
        load("")
