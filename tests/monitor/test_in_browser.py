"""The pages in a real browser. tests/alerts/test_chain.py comes to them from a page."""

import time

import pytest
from playwright.sync_api import expect

from specwatch.monitor.store.database import Store
from tests.support.browser import LOW_CONTRASTS, PHONE, acknowledge, chromium, is_in_sight
from tests.support.front import Front
from tests.support.monitor import traffic
from tests.support.paged import TOKENS, paged, refuse

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("monitor-in-browser")]
HOSTILE = """</title></svg><img src=x onerror=alert(1)>"'&amp;{{7*7}}?a=1#"} or vector(1)"""
READER = {"username": "any", "password": "read-key"}
EVERY_TONE = """(tones) => document.querySelector("main").insertAdjacentHTML("beforeend", tones.map(
  (tone) => `<p class="notice ${tone}">text <a href=".">link</a> <small>note</small></p>
    <p class="card ${tone}"><span class="pill">pill</span><b class="toned">figure</b></p>`
).join(""))"""
TONES = ["page", "ticket", "blind", "ok", "learning", "idle"]


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def test_each_page_fits_a_phone_is_legible_and_keeps_names_as_text(browser, sqlite_url):
    with (
        paged(sqlite_url, model=HOSTILE, target=HOSTILE, **TOKENS) as monitor,
        browser.new_page(http_credentials=READER, viewport=PHONE) as page,
    ):
        monitor.feed(traffic(10, model="x" * 256, start=time.time() - 5))
        monitor.report(HOSTILE + "x" * 150, HOSTILE, failed_hooks=[HOSTILE])
        complaints, requested = [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requested.append(request.url))

        def check(heading):
            expect(page.locator("h1").first).to_have_text(heading)
            page.wait_for_load_state()
            assert page.locator("main img, main script").count() == 0
            page.evaluate("document.querySelectorAll('details').forEach((d) => d.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
            page.evaluate(EVERY_TONE, TONES)
            for theme in ("light", "dark"):
                page.emulate_media(color_scheme=theme)
                assert page.evaluate(LOW_CONTRASTS) == []

        page.goto(monitor.url)
        assert page.title().endswith(f"{HOSTILE} · Specwatch")
        assert page.locator("[role=img] .observed").bounding_box()["width"] > 200
        assert page.locator("#history .pill").first.bounding_box()["x"] < 100
        check(HOSTILE)
        for link, heading in [
            ("x" * 256, "x" * 256),
            (HOSTILE, HOSTILE),
            ("See the evidence", "Version skew"),
            ("Runbook →", "SpecwatchVersionSkew"),
            ("Report", HOSTILE),
            ("API", "API"),
        ]:
            page.get_by_role("link", name=link).first.click()
            check(heading)
        page.goto(monitor.url + monitor.path)
        assert is_in_sight(page, "#heading .pill")
        assert is_in_sight(page, "#banner .advice")
        assert complaints == []
        assert all(url.startswith(monitor.url) for url in requested)


def test_a_refresh_keeps_the_readers_place_and_tells_when_it_fails(
    browser, sqlite_url, monkeypatch
):
    def refresh_until(selector, text):
        page.clock.fast_forward(15_000)
        expect(page.locator(selector)).to_contain_text(text)

    with paged(sqlite_url) as monitor, browser.new_page(viewport=PHONE) as page:
        page.clock.install()
        page.goto(monitor.url)
        page.click("#rests-on summary")
        page.get_by_role("link", name="Version skew").focus()
        where = "[document.activeElement.href, document.activeElement.getBoundingClientRect().y]"
        link, y = page.evaluate(where)
        monitor.report("pod-0", stalled_s=90)
        refresh_until("#banner", "no progress for 90 s")
        assert page.evaluate(where) == [link, pytest.approx(y, abs=2)]
        assert page.evaluate("scrollY > 500 && document.getElementById('rests-on').open")

        page.goto(link)
        page.get_by_label("Why").fill("rolling ba")
        with monkeypatch.context() as outage:
            outage.setattr(Store, "reading", refuse)
            refresh_until("#stale", "This page is out of date. The disk is full.")
        monitor.http.post(f"/api/v1{monitor.path}/ack", json={"by": "bob"})
        refresh_until("#banner", "bob acknowledged it")
        page.keyboard.type("ck")
        assert page.get_by_label("Why").input_value() == "rolling back"
        assert page.is_hidden("#stale")
        page.context.set_offline(True)
        refresh_until("#stale", "The monitor does not answer.")


def test_it_works_behind_a_proxys_path_over_plain_http(browser, sqlite_url, processes):
    with paged(sqlite_url, **TOKENS) as monitor:
        url = Front(processes, monitor.url).url.replace("127.0.0.1", "proxy.test") + "/small"
        with browser.new_page(http_credentials=READER) as page:
            page.goto(url + monitor.path)
            assert page.inner_text("#next .command").endswith(f" --monitor={url}")
        with browser.new_page(http_credentials=READER, java_script_enabled=False) as page:
            requested = []
            page.on("request", lambda request: requested.append(request.url))
            page.goto(f"{url}/")
            page.get_by_role("link", name="See the evidence").click()
            acknowledge(page, "ada", HOSTILE, "read-key")
            assert "not the admin token" in page.inner_text("form [role=alert]")
            acknowledge(page, "ada", HOSTILE, "admin-key")
            assert page.inner_text("#banner q") == HOSTILE
            assert all(each.startswith(url) and "-key" not in each for each in requested)


def test_another_site_can_neither_send_the_form_nor_frame_it(browser, sqlite_url, processes):
    with paged(sqlite_url) as monitor, browser.new_page() as page:
        finding, other = monitor.url + monitor.path, Front(processes, monitor.url).url
        trap = f"""<iframe src="{finding}"></iframe><form method="post" action="{finding}">
            <input name="by" value="eve"><button>Win</button></form>"""
        page.goto(f"{other}/gone/")
        page.set_content(trap)
        assert page.frames[1].locator("#acknowledge").count() == 0
        page.click("button")
        expect(page.locator("#cause")).to_contain_text("another site")
        assert page.goto(finding.replace("127.0.0.1", "rebound.test")).status == 403
        assert monitor.get("log")["log"] == []
        page.goto(finding)
        acknowledge(page, "ada", "")
        assert [each["actor"] for each in monitor.get("log")["log"]] == ["ada"]
