"""Read the rendered book in a browser, at a phone's width, and run what it offers."""

import json
import os
import re
import shutil
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from probebook_app.book import chapters
from probebook_app.book.render import render_published
from probebook_app.chapter import numbers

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
  codeless: all(".cell:has(.picture):not(.tag_summary, :has(.cell_input))").length,
  unlinked: all(".cell:not(.tag_hide-input) .cell_input pre").flatMap(code => {
    const copy = code.cloneNode(true);
    copy.querySelectorAll("a, .c1, .sd, .s1, .s2").forEach(linkOrText => linkOrText.remove());
    return copy.textContent.match(/\\bpb\\.[\\w.]+/g) ?? [];
  }),
  sources: all("article a.sphinx-codeautolink-a").length,
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
}));
"""
# How far a table moves when it is swiped to its end, and how far its first row's name does.
SWIPE = """
const box = document.querySelector("#result-table-03 .scroll"), name = box.querySelector("td");
const before = name.getBoundingClientRect().left;
box.scrollLeft = 9999;
return [box.scrollLeft, name.getBoundingClientRect().left - before];
"""


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    return render_published(tmp_path_factory.mktemp("book") / "out").parent


@pytest.fixture
def browser():
    driver = shutil.which("chromedriver")
    assert driver, "This test needs Chromium and chromedriver on the PATH."
    options = webdriver.ChromeOptions()
    # On Ubuntu, only Chrome's sandbox works for a user who is not root.
    options.binary_location = shutil.which("google-chrome") or shutil.which("chromium") or ""
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update", "disable-dev-shm-usage"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        chrome.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        yield chrome


def test_every_page_loads_whole_and_asks_nothing_of_the_network(browser, html):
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
    assert [path for path, page in pages.items() if page["codeless"]] == []
    assert {path: page["unlinked"] for path, page in pages.items() if page["unlinked"]} == {}
    assert pages[str(html / "notebooks/md_loss.html")]["sources"] > 0
    for path in html.glob("_modules/**/*.html"):
        pages[str(path)] = {"ids": re.findall(r' id="(.*?)"', path.read_text("utf-8")), "links": []}
    for link in {urlsplit(link) for page in pages.values() for link in page["links"]}:
        if link.scheme == "file":
            assert (html / unquote(link.path)).is_file(), link
            assert not link.fragment or unquote(link.fragment) in pages[link.path]["ids"], link


def test_a_wide_table_says_so_and_keeps_its_row_names(browser, html):
    browser.get((html / "notebooks/tables.html").as_uri())
    cue = browser.find_element("css selector", "#result-table-03 .cue")
    WebDriverWait(browser, 30).until(lambda _: cue.is_displayed())
    swiped, name_moved = browser.execute_script(SWIPE)
    assert (swiped > 100, abs(name_moved) < 1) == (True, True)


def test_a_phone_gets_a_figure_stacked_and_a_tap_opens_it(browser, html):
    browser.get((html / "notebooks/hyperplane.html").as_uri())
    image = browser.find_element("css selector", ".picture img")
    assert "/narrow/" in image.get_property("currentSrc")
    assert 300 < image.size["width"] < 390
    address = image.get_attribute("src")
    browser.execute_script("arguments[0].click()", image)
    WebDriverWait(browser, 30).until(lambda _: browser.current_url == address)


def test_a_chapters_answer_stands_before_its_code(html):
    page = (html / "notebooks/md_loss.html").read_text("utf-8")
    assert page.index('id="result-finding-') < page.index('class="cell_input')


def test_the_sidebar_is_short_and_numbers_a_chapter_as_its_figures_are(html):
    landing = (html / "index.html").read_text("utf-8")
    assert 20 < landing.count('class="toctree-l1') < 28
    for name, number in [("hyperplane", "2"), ("tables", "A")]:
        assert f'href="notebooks/{name}.html">{number}. ' in landing
        assert f">Figure {number}.1.<" in (html / f"notebooks/{name}.html").read_text("utf-8")


def test_a_name_in_a_chapter_leads_to_its_entry_and_on_to_its_source(browser, html):
    browser.get((html / "notebooks/beta_gp.html").as_uri())
    name = browser.find_element("css selector", "a.sphinx-codeautolink-a[href$='.GPP']")
    browser.get(name.get_attribute("href"))
    source = browser.find_element("css selector", ":target a:has(.viewcode-link)")
    browser.get(source.get_attribute("href"))
    code = browser.find_element("css selector", ":target").text.strip()
    assert re.match(r"(@.*\n)*class GPP\(", code)


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("pb.MD", "library.html#probebook.MD"),
        ("MD", "library.html#probebook.MD"),
        ("pb.extract", "library.html#probebook.extract"),
        ("miscalibration", "miscalibration.html"),
        ("calibration", "miscalibration.html"),
        ("eigenvector", "md_loss.html"),
        ("Table 1", "#result-table-01"),
        ("Table 12", "#result-table-12"),
        ("--label-map", "commands.html#data-options"),
        ("--out", "commands.html#build"),
        ("--strengths", "commands.html#steer"),
    ],
)
def test_the_entry_or_the_chapter_is_among_the_first_results(browser, html, query, wanted):
    browser.get(f"{(html / 'search.html').as_uri()}?q={query}")
    finished = "return document.querySelector('.search-summary')?.textContent"
    WebDriverWait(browser, 30).until(lambda _: browser.execute_script(finished))
    links = browser.find_elements("css selector", "#search-results li a")[:3]
    assert any(wanted in link.get_attribute("href") for link in links)


def test_a_search_quotes_prose_and_no_tex(browser, html):
    browser.get((html / "search.html").as_uri())
    page = (html / "notebooks/md_loss.html").read_text("utf-8")
    quoted = browser.execute_script("return Search.htmlToText(arguments[0])", page)
    assert ("\\lambda" in page, "λ" in quoted, "\\" in quoted) == (True, True, False)


def code_of(notebook):
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def download(html, name):
    """The file behind the theme's button."""
    page = (html / f"notebooks/{name}.html").read_text("utf-8")
    (address,) = re.findall(r'<a href="([^"]*)"[^>]*btn-download-source-button', page)
    return html / "notebooks" / address


def test_every_download_is_the_committed_code_in_its_order(html):
    """`make verify` runs that code."""
    for chapter in chapters.all_chapters():
        given = nbformat.read(download(html, chapter.name), 4)
        nbformat.validate(given)
        assert code_of(given) == code_of(nbformat.read(chapter.source.with_suffix(".ipynb"), 4))
        assert "{cite" not in nbformat.writes(given), chapter.name


@pytest.mark.parametrize("name", ["contrast_pairs", "beta_gp"])
def test_a_download_runs_in_another_folder(html, tmp_path, name):
    def results(path):
        return [
            data[numbers.MIME]["name"]
            for data in numbers.outputs_with_numbers(nbformat.read(path, 4))
        ]

    given = shutil.copy(download(html, name), tmp_path)
    subprocess.run(
        [sys.executable, "-m", "papermill", given, "ran.ipynb"], cwd=tmp_path, check=True
    )
    assert results(tmp_path / "ran.ipynb") == results(given) != []


@pytest.mark.parametrize("name", ["md_loss", "beta_gp", "miscalibration", "knowing"])
def test_a_slider_redraws_its_figure_and_the_picture_stands_in(browser, html, name):
    def find(selector):
        return browser.find_element("css selector", selector)

    def drawn():
        return find(".slider .cartesianlayer").get_attribute("innerHTML"), find("output").text

    page = html / f"notebooks/{name}.html"
    browser.get(page.as_uri())
    picture = WebDriverWait(browser, 60).until(lambda _: find(".stand-in"))
    before = drawn()
    find(".slider input").send_keys(webdriver.Keys.END)
    WebDriverWait(browser, 30).until(lambda _: all(map(str.__ne__, drawn(), before)))
    assert not picture.is_displayed()
    moved = drawn()
    browser.execute_script("addEventListener('unload', () => {})")  # Back must load it anew.
    browser.get((html / "index.html").as_uri())
    browser.back()
    WebDriverWait(browser, 60).until(lambda _: find(".stand-in"))
    at_start = find(".slider input").get_property("value") == "0"
    assert drawn()[1] == (before if at_start else moved)[1]
    assert "plotly" not in (html / "notebooks/agreement.html").read_text()

    browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": ["*plotly*"]})
    browser.get(page.as_uri())
    shown = [
        find(f".cell_output:has(.slider) {part}").is_displayed() for part in ("img", ".slider")
    ]
    assert shown == [True, False]
