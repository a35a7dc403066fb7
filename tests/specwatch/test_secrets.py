"""A password reaches its server, and no message, log line or file name."""

import pytest

from specwatch.errors import BadInput
from specwatch.monitor.store.database import Store
from specwatch.network import parse_url, without_credentials
from tests.support.processes import free_port

NO_STORE = [
    "host=127.0.0.1 user=me password=hush dbname=specwatch",
    "password = 'hush hush' host=127.0.0.1",
    "Server=127.0.0.1;Uid=me;Pwd=hush",
    "postgresql:/me:hush@127.0.0.1/specwatch",
    "postgresql//me:hush@127.0.0.1/specwatch",
    "postgresql:me:hush@127.0.0.1/specwatch",
    "me:hush@127.0.0.1/specwatch",
    "127.0.0.1:5432/specwatch",
    "127.0.0.1/specwatch?password=hush",
    "sqlite:/specwatch.db",
    "sqlite://me:hush@127.0.0.1/specwatch",
    "mysql://me:hush@127.0.0.1/specwatch",
    "postgresql://me:hush/specwatch",
    "postgresql://me:a@127.0.0.1:{port}/hush@127.0.0.1/specwatch",
    "postgresql://me@127.0.0.1:{port}/specwatch&password=hush",
    "postgresql://me@127.0.0.1:{port}/specwatch?password=a&hush=b",
]


@pytest.mark.parametrize("db", NO_STORE)
def test_what_names_no_store_makes_no_file_and_is_not_repeated(db, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db = db.format(port=free_port())
    with pytest.raises(BadInput, match=r"^--db: ") as refusal:
        Store.open(db, create=True)
    status, out, err = cli("audit", "findings", "--db", db)
    assert status == 2
    assert "hush" not in f"{refusal.value}{out}{err}"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["specwatch.db", "run=3/a b#1%20?.db", "./me:1@x.db", "10:30.db"])
def test_a_plain_path_is_a_sqlite_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Store.open(name, create=True).close()
    assert (tmp_path / name).stat().st_size


@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("postgresql://me:a@hush@127.0.0.1:1/db", "a@hush"),
        ("postgresql://me:a/hush#b?c@127.0.0.1:1/db", "a/hush#b?c"),
        ("postgresql://me:a%40%2Fhush@127.0.0.1:1/db", "a@/hush"),
        ("postgresql://127.0.0.1:1/db?user=me&password=a@hush/#", "a@hush/#"),
    ],
)
def test_a_password_of_any_characters_is_read_whole(url, password):
    from specwatch.monitor.store.location import name_of, parse_location

    location = parse_location(url)
    assert (location.host, location.port, location.database) == ("127.0.0.1", 1, "db")
    assert (location.password or location.query["password"]) == password
    assert "hush" not in name_of(location)


@pytest.mark.parametrize(
    "url",
    [
        "http://me:12/hush@127.0.0.1",
        "http://me:a@hush/b@127.0.0.1",
        "http://me:a@hush#b@127.0.0.1",
        "http://hush?b@127.0.0.1",
        "http:/me:hush@127.0.0.1",
    ],
)
def test_a_url_whose_password_would_be_taken_for_its_host_is_refused(url):
    with pytest.raises(BadInput, match="%2F") as refusal:
        parse_url(url, "--monitor")
    assert "hush" not in f"{refusal.value} {without_credentials(url)}"


def test_a_query_stays_out_of_messages():
    assert without_credentials("http://127.0.0.1/a?token=hush") == "http://127.0.0.1/a"
    assert "hush" not in without_credentials("http://127.0.0.1/a?token=a@hush")


@pytest.mark.parametrize(
    "words",
    [
        ("monitor", "--db", "host=127.0.0.1", "password=hush"),
        ("monitor", "postgresql://me:a/hush@127.0.0.1/db"),
        ("monitor", "--admin", "http://me:hush@127.0.0.1:1/"),
        ("monitor", "--config", "http://127.0.0.1/settings?token=hush"),
        ("postgresql://me:hush@127.0.0.1/db",),
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(cli, words, monkeypatch):
    monkeypatch.setattr("specwatch.cli.output.start_logging", lambda: None)
    status, out, err = cli(*words)
    assert status == 2
    assert "hush" not in out + err


@pytest.mark.parametrize("touched", [False, True])
def test_only_its_owner_can_read_a_new_store(tmp_path, touched):
    path = tmp_path / "state" / "specwatch.db"
    if touched:
        path.parent.mkdir(mode=0o700)
        path.touch()
        path.chmod(0o644)
    with Store.open(str(path), create=True):
        files = [path.parent, *path.parent.iterdir()]
        assert [file.stat().st_mode & 0o077 for file in files] == [0] * 4
