"""Real Chromium against a real server. Any console error, dialog or request to another host fails the test."""

import json
import shutil
import socket
import threading
from urllib.parse import urlencode

import pytest
import uvicorn
from inputs import HOSTILE
from playwright.sync_api import expect, sync_playwright

from profdb.text import readable
from profdb.web import create_app


@pytest.fixture(scope="module")
def browser(unavailable):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        unavailable("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def address(filled):
    listener, server = (
        socket.create_server(("127.0.0.1", 0)),
        uvicorn.Server(uvicorn.Config(create_app(filled), log_level="error")),
    )
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    server.should_exit = True
    thread.join()


@pytest.fixture
def page(browser, address):
    faults, opened = [], browser.new_page(base_url=address, viewport={"width": 1280, "height": 900})
    opened.on("console", lambda message: message.type == "error" and faults.append(message.text))
    opened.on("pageerror", faults.append)
    opened.on("dialog", faults.append)
    opened.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
    expect.set_options(timeout=20_000)
    yield opened
    opened.close()
    assert faults == []


def column(page, table, place):
    return [text.strip() for text in page.locator(f"#{table} tbody tr > :nth-child({place})").all_inner_texts()]


def test_runs_are_filtered_and_two_compared(page, filled):
    page.goto("/")
    page.get_by_role("combobox").select_option("transformer")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#runs tbody tr")).to_have_count(24)
    page.get_by_label("nightly-16 as the base").check()
    page.get_by_label("nightly-17 as the new run").check()
    page.get_by_role("button", name="Compare the chosen two").click()
    found = filled.compare("nightly-16", "nightly-17")
    expect(page.locator("#headline")).to_have_text(found.headline)
    bars = column(page, "waterfall", 3)
    assert bars[:2] == [readable("step_ns", found.step.base_ns), readable("change_ns", found.parts[0].change_ns)]
    assert bars[-2] == readable("step_ns", found.step.new_ns)


def test_operators_are_sorted_paged_filtered_and_opened(page, filled):
    def stored(**how):
        return [row["name"] for row in filled.search("resnet-ascend", where="kind=aicore", **how)]

    def shown():
        links = page.locator("#operators tbody a")
        return links.evaluate_all("links => links.map(a => new URL(a.href).searchParams.get('name'))")

    page.goto("/run?run=resnet-ascend")
    expect(page.locator("#findings")).to_contain_text(filled.diagnose("resnet-ascend")[0].title)
    size = len(shown())
    assert shown() == stored(sort="total_ns")[:size]
    page.locator("#operator-table").get_by_role("link", name="Next").click()
    page.wait_for_url("**page=1*")
    assert shown() == stored(sort="total_ns")[size : 2 * size] != []
    page.locator("#operators thead").get_by_role("link", name="max").click()
    page.wait_for_url("**sort=max_ns*")
    assert shown() == stored(sort="max_ns")[:size]

    longest = next(iter(filled.search("resnet-ascend", where="kind=aicore", sort="total_ns")))
    page.locator("input[name=q]").fill(longest["name"])
    page.keyboard.press("Enter")
    page.wait_for_url("**q=Def*" if longest["name"].startswith("Def") else "**q=Grad*")
    assert set(shown()) == {name for name in stored() if longest["name"] in name}
    expect(page.locator("#operators tbody")).to_contain_text(readable("total_ns", longest["total_ns"]))
    page.locator("#operators tbody a").first.click()
    expect(page.locator("#step-chart canvas")).to_be_visible()


def test_a_run_shows_only_what_it_has(page):
    for run, count in {"all": 1, "nightly-24": 0}.items():
        page.goto(f"/run?run={run}")
        assert [page.locator(f"#{name}").count() for name in ("ipu_events", "pipeline", "tensors")] == [count] * 3


def test_the_timeline_zooms_shows_a_slice_and_downloads_its_window(page, filled):
    page.goto("/timeline?run=nightly-24&rank=0")
    length = filled.window("nightly-24", rank=0).length_ns
    page.wait_for_url(f"**start=0&end={length}")
    page.get_by_role("button", name="Zoom in").click()
    expect(page.locator("#timeline")).to_have_attribute("aria-busy", "false")
    start, end = page.evaluate("['start', 'end'].map(key => Number(new URLSearchParams(location.search).get(key)))")
    assert (start, end) == pytest.approx((length * 0.3, length * 0.7), abs=2)
    page.locator("#timeline").click(position={"x": 700, "y": 34})
    expect(page.locator("#slice")).to_contain_text("registers per thread")
    shown = dict(zip(*(page.locator(f"#slice {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
    (kernel,) = filled.search(
        "nightly-24", "slice", where=["rank=0", "kind=kernel", f"correlation={shown['correlation']}"]
    )
    assert (shown["name"], shown["duration"]) == (kernel["name"], readable("dur_ns", kernel["dur_ns"]))
    with page.expect_download() as download:
        page.locator("#download").click()
    slices = sum(event["ph"] == "X" for event in json.loads(download.value.path().read_text())["traceEvents"])
    assert slices / filled.search("nightly-24", "slice", where="rank=0").total == pytest.approx(0.4, abs=0.1)


def test_a_click_on_the_history_opens_that_comparison(page):
    page.goto("/history?workload=transformer")
    assert page.locator("#change-points h3 a").all_inner_texts() == [
        "nightly-16 → nightly-17",
        "nightly-08 → nightly-09",
    ]
    plot = page.locator("#trend .u-over")
    plot.click(position={"x": plot.bounding_box()["width"] * 21 / 23, "y": 50})
    expect(page.locator("h1")).to_have_text("nightly-16 → nightly-17")


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/", {"workload": HOSTILE}),
        ("/run", {"run": f"{HOSTILE}7", "q": HOSTILE}),
        ("/operator", {"run": f"{HOSTILE}7", "kind": "cpu_op", "name": HOSTILE}),
        ("/timeline", {"run": f"{HOSTILE}7"}),
        ("/compare", {"base": f"{HOSTILE}0", "new": f"{HOSTILE}7"}),
        ("/history", {"workload": HOSTILE, "metric": HOSTILE}),
    ],
)
def test_markup_in_names_stays_text(page, path, query):
    reply = page.goto(f"{path}?{urlencode(query)}")
    assert "default-src 'self'" in reply.headers["content-security-policy"]
    for plot in page.locator(".u-over").all():
        plot.hover()
    if path == "/history":
        expect(page.locator(".u-legend .u-value").first).to_contain_text(HOSTILE)
    if path == "/timeline":
        expect(page.locator("#timeline")).to_have_attribute("aria-busy", "false")
        page.locator("#timeline").press("p")
        expect(page.locator("#slice")).to_contain_text(HOSTILE)
    expect(page.locator("main")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0
