"""Read the rendered book in a browser, at a phone's width."""

import json
import os
import shutil
from urllib.parse import unquote, urlsplit

import pytest

from probebook.book.render import render_published
from probebook.cli.parser import helps

pytestmark = pytest.mark.journey

SURVEY = """
const done = arguments[0], all = selector => [...document.querySelectorAll(selector)];
(window.MathJax?.startup?.promise ?? Promise.resolve()).then(() => done({
  untypeset: all("article .math").filter(m => !m.querySelector("mjx-container")).length,
  formulas: all("article .math").length,
  faults: all("mjx-merror").map(e => e.textContent),
  images: all("article img").map(i => [i.naturalWidth, i.alt]),
  links: all("a[href]").map(a => a.href),
  ids: all("[id]").map(e => e.id),
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
}));
"""


@pytest.fixture
def browser():
    from selenium import webdriver

    driver = shutil.which("chromedriver")
    assert driver, "This test needs Chromium and chromedriver on the PATH."
    options = webdriver.ChromeOptions()
    # On Ubuntu, only Chrome's sandbox works for a user who is not root.
    options.binary_location = shutil.which("google-chrome") or shutil.which("chromium") or ""
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update", "disable-dev-shm-usage"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        phone = {"width": 375, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        chrome.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        yield chrome


def test_every_page_loads_whole_and_asks_nothing_of_the_network(browser, tmp_path):
    html = render_published(tmp_path / "out", helps()).parent
    pages = {}
    for path in [html / "index.html", *html.glob("notebooks/*.html"), *html.glob("book/**/*.html")]:
        browser.get(path.as_uri())
        page = pages[str(path)] = browser.execute_async_script(SURVEY)
        events = [
            json.loads(entry["message"])["message"] for entry in browser.get_log("performance")
        ]
        asked = [
            e["params"]["request"]["url"]
            for e in events
            if e["method"] == "Network.requestWillBeSent"
        ]
        assert path.as_uri() in asked
        assert [url for url in asked if url.startswith(("http", "ws"))] == [], path.name
        assert browser.get_log("browser") == [], path.name
        assert (page["untypeset"], page["faults"]) == (0, []), path.name
        assert all(width and len(alt.split()) > 5 for width, alt in page["images"]), path.name
    assert [path for path, page in pages.items() if page["overflow"]] == []
    assert sum(page["formulas"] for page in pages.values()) > 100
    assert sum(len(page["images"]) for page in pages.values()) > 30
    for link in {urlsplit(link) for page in pages.values() for link in page["links"]}:
        if link.scheme == "file":
            assert (html / unquote(link.path)).is_file(), link
            assert not link.fragment or unquote(link.fragment) in pages[link.path]["ids"], link
