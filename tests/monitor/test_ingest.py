import gzip
import json
import lzma
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import msgspec
import pytest

from specwatch.ingest import MAX_BODY_BYTES, RECORDS_PATH
from specwatch.monitor import api, ingester
from specwatch.monitor.store.database import Store
from specwatch.record import Record
from specwatch.settings.store import StoreSettings
from tests.support.monitor import lines, running_monitor, traffic
from tests.support.processes import wait_until


@pytest.fixture
def lite(sqlite_url):
    with running_monitor(sqlite_url) as client:
        yield client


def stored(monitor, **query):
    page = monitor.http.get(RECORDS_PATH, params=query).text
    return [json.loads(line) for line in page.splitlines()]


def counts(reply):
    return reply["accepted"], reply["duplicates"], reply["rejected"]


@pytest.mark.slow
def test_records_can_be_read_as_soon_as_the_reply_has_come(monitor):
    records = traffic(2500)
    assert counts(monitor.post(records)) == (2500, 0, 0)
    assert stored(monitor) == records


@pytest.mark.slow
def test_a_resend_is_harmless_however_it_is_cut_into_posts(monitor):
    records = traffic(300)
    monitor.post(records[:200])
    assert counts(monitor.feed(records[100:] + records[250:])) == (100, 150, 0)
    assert counts(monitor.post(records[::-1])) == (0, 300, 0)
    assert stored(monitor) == records
    assert monitor.metric("records_ingested_total", result="duplicate") == 450


def test_without_ids_equal_lines_count_once_each_and_their_resend_not_at_all(lite):
    twins = traffic(1, id=None) * 5
    assert counts(lite.post(twins)) == (5, 0, 0)
    assert counts(lite.post(twins)) == (0, 5, 0)


def test_a_bad_line_is_refused_by_number_and_cause_and_the_rest_are_kept(monitor):
    good = lines(traffic(2))
    body = b'\n{"ts": "secret words"\n' + good + lines(traffic(1, accepted=[4])) + good[:30]
    response = monitor.http.post(RECORDS_PATH, content=body)
    assert (response.status_code, *counts(response.json())) == (200, 2, 0, 3)
    refusals = response.json()["refusals"]
    assert [refusal["line"] for refusal in refusals] == [2, 5, 6]
    assert "bonus token" in refusals[1]["cause"]
    assert "secret" not in response.text


def test_prompts_and_unknown_fields_are_not_stored(lite):
    lite.post(traffic(3, prompt="my secret", messages=["another secret"]))
    assert len(stored(lite)) == 3
    assert "secret" not in lite.http.get(RECORDS_PATH).text


def test_lines_written_as_a_collector_writes_them_pass_the_same_checks(lite):
    def line(**fields):
        (record,) = traffic(1, features={"kind": "text-1"}, **fields)
        return msgspec.json.encode(msgspec.convert(record, Record))

    body = [
        line(),
        line(request_id="my secret"),
        line().replace(b'"text-1"', b'"text-1","prompt":"my secret"'),
        line().replace(b'"workload"', b'"Workload"'),
        line(workload="a\0b"),
        line(accepted=[4]),
    ]
    reply = lite.http.post(RECORDS_PATH, content=b"\n".join(body)).json()
    assert [refusal["line"] for refusal in reply["refusals"]] == [5, 6]
    assert ["workload" in record for record in stored(lite)] == [True] * 4
    assert "secret" not in lite.http.get(RECORDS_PATH).text


@pytest.mark.slow
def test_a_bad_post_fails_alone_among_those_that_are_committed_with_it(lite, monkeypatch):
    def post(body):
        return lite.http.post(RECORDS_PATH, content=body).status_code

    monkeypatch.setattr(ingester, "ROUND_BYTES", 3000)
    bodies = [lines(traffic(3)), gzip.compress(lines(traffic(3)))[:-9], b""] * 8
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert list(pool.map(post, bodies)) == [200, 400, 200] * 8
    assert len(stored(lite)) == 3


def test_a_body_reads_the_same_however_it_was_saved(lite):
    forms = [
        gzip.compress,
        lzma.compress,
        lambda body: gzip.compress(body[:100]) + gzip.compress(body[100:]),
        lambda body: b"\xef\xbb\xbf" + body.replace(b"\n", b"\r\n\r\n"),
    ]
    for form in forms:
        response = lite.http.post(RECORDS_PATH, content=form(lines(traffic(5))))
        assert counts(response.json()) == (5, 0, 0)


@pytest.mark.slow
def test_a_body_past_a_limit_gets_a_4xx_and_stores_nothing(lite):
    good, padding = lines(traffic(1)), b" " * MAX_BODY_BYTES
    nested = b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    bodies = [
        (good + padding, 413),
        (iter([good, padding]), 413),  # chunked, so with no length to refuse it by
        (gzip.compress(good + padding * 4, 1), 413),
        (lzma.compress(good + padding, preset=0), 413),
        (good + b"\n" * 200_001, 413),
        (gzip.compress(good)[:-9], 400),
        (gzip.compress(gzip.compress(good)), 400),
        (nested, 400),
        (gzip.compress(nested), 400),
    ]
    for body, status in bodies:
        assert lite.http.post(RECORDS_PATH, content=body).status_code == status
    assert stored(lite) == []


def test_while_the_store_is_slow_only_so_much_waits_in_memory(lite, sqlite_url, monkeypatch):
    monkeypatch.setattr(api, "_MAX_BYTES_IN_FLIGHT", 1.5 * len(lines(traffic(10))))

    def post():
        return lite.http.post(RECORDS_PATH, content=lines(traffic(10)))

    with ThreadPoolExecutor() as pool:
        with Store.open(sqlite_url) as rival, rival.writing():
            posts = [pool.submit(post), pool.submit(post)]
            refused = next(as_completed(posts)).result()
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert sorted(each.result().status_code for each in posts) == [200, 503]
    assert post().status_code == 200


def test_the_hash_key_outlives_the_monitor(db_url):
    keys = []
    for _ in range(2):
        with running_monitor(db_url) as monitor:
            keys.append(monitor.post([])["hash_key"])
    assert keys[0] == keys[1]
    assert len(keys[0]) == 64


@pytest.mark.slow
def test_a_collector_is_known_from_its_first_post_until_its_goodbye(monitor):
    def seen(replica):
        return monitor.metric("collector_last_seen_timestamp_seconds", replica=replica)

    monitor.post([], deployment="chat", replica="pod", collector="c1")
    assert wait_until(lambda: seen("pod"), "the collector") == pytest.approx(time.time(), abs=60)
    assert monitor.metric("baseline_progress_ratio", deployment="chat") == 0

    monitor.post([], deployment="chat", replica=["pod/0", "pod/1"], collector="c1")
    wait_until(lambda: seen("pod/1") and not seen("pod"), "its engines' names")

    monitor.post([], deployment="chat", replica=["pod/0", "pod/1"], collector="c1", leaving=1)
    wait_until(lambda: not seen("pod/0"), "its goodbye")
    assert monitor.metric("baseline_progress_ratio") is None


@pytest.mark.slow
def test_the_name_that_a_collector_uses_before_it_knows_its_model_leaves_no_trace(monitor):
    monitor.post([], deployment="unknown", replica="pod", collector="c1")
    monitor.post(traffic(1), deployment="chat", replica="pod", collector="c1")
    assert [each["deployment"] for each in monitor.get("baselines")["baselines"]] == ["chat"]
    assert "unknown" not in monitor.http.get("/").text.partition("<h1>")[0]


@pytest.mark.parametrize("skew_s", [-7200, 86_400 * 400])
def test_a_skewed_clock_is_corrected_and_shown_and_its_resend_is_still_known(lite, skew_s):
    records = traffic(10, start=time.time() + skew_s - 1)
    for expected in ((10, 0, 0), (0, 10, 0)):
        reply = lite.post(records, deployment="chat", replica="pod", sent_at=time.time() + skew_s)
        assert counts(reply) == expected
    assert [record["ts"] for record in stored(lite)] == pytest.approx([time.time()] * 10, abs=60)
    shown = wait_until(lambda: lite.metric("collector_clock_skew_seconds"), "the gauge")
    assert shown == pytest.approx(skew_s, abs=60)


def test_a_time_in_the_future_becomes_now_and_one_in_the_past_stays(lite):
    lite.post(traffic(1, start=9e10) + traffic(1, start=1e9))
    past, future = sorted(stored(lite), key=lambda record: record["ts"])
    assert (future["ts"], past["ts"]) == (pytest.approx(time.time(), abs=60), 1e9)


@pytest.mark.slow
def test_a_flood_of_deployments_is_refused_and_the_known_ones_go_on(db_url):
    with running_monitor(db_url, store=StoreSettings(max_deployments=3)) as monitor:
        monitor.post(traffic(1))
        flood = [record | {"model": f"m{n}"} for n, record in enumerate(traffic(500))]
        reply = monitor.post(flood + traffic(1))
        assert counts(reply) == (3, 0, 498)
        assert (reply["refusals"][0]["line"], len(reply["refusals"])) == (3, 100)
        assert "store.max_deployments" in reply["refusals"][0]["cause"]
        assert len(monitor.get("baselines")["baselines"]) == 3


@pytest.mark.slow
def test_a_flood_of_names_is_counted_under_a_bounded_number_of_them(db_url):
    def flood(first):
        names = (f"name-{first + n}" for n in range(300))
        labels = ("workload", "replica", "target", "adapter")
        return [
            r | dict.fromkeys(labels, name)
            for r, name in zip(traffic(300, start=1e9), names, strict=True)
        ]

    for first in (0, 300):  # a restart does not make room for more
        with running_monitor(db_url, store=StoreSettings(max_replicas=10)) as monitor:
            monitor.feed(
                flood(first), deployment="chat", replica=[f"r{first + n}" for n in range(50)]
            )
            for by, limit in (("workload", 20), ("replica", 10)):
                rows = monitor.get("acceptance", by=by, step="1d")["acceptance"]
                assert len(rows) == limit + 1
                assert sum(row["requests"] for row in rows) == first + 300
            assert len(monitor.get("versions")["versions"]) == 200
            page = wait_until(lambda: "r0" in (p := monitor.http.get("/metrics").text) and p, "r0")
            assert page.count("\nspecwatch_collector_last_seen") == 10


@pytest.mark.slow
def test_each_token_opens_only_its_own_routes(sqlite_url):
    roles = ("ingest", "read", "admin")
    with running_monitor(sqlite_url, **{f"{role}_token": f"{role}!" for role in roles}) as monitor:
        paths = monitor.http.get("/openapi.json").json()["paths"]
        routes = [
            (method, path.replace("{id}", "x"), *route["security"][0])
            for path, methods in paths.items()
            for method, route in methods.items()
        ]
        assert {role for *_, role in routes} == set(roles)
        for method, path, own in [*routes, ("get", "/", "read"), ("get", "/findings/x", "read")]:
            for role in (*roles, "nobody"):
                headers = {"Authorization": f"Bearer {role}!"}
                status = monitor.http.request(method, path, headers=headers).status_code
                assert (status != 401) == (role == own), (method, path, role)
        for path in ("/metrics", "/healthz", "/readyz", "/docs", "/runbooks"):
            assert monitor.http.get(path).status_code == 200


def test_a_page_on_another_site_cannot_change_anything(lite):
    for path in (RECORDS_PATH, "/api/v1/baselines/reset", "/api/v1/findings/x/ack"):
        assert lite.http.post(path, headers={"Origin": "https://example.org"}).status_code == 403
