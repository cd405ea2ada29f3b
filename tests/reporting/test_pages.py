"""The HTML pages, in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from reporting.helpers import MARKUP, execute_synthetic_run, rewrite_result, run_report
from server import LABELS
from support import build_remote_run, make_tickets

from acing_cli import ApeUcb, Budget, ListTask
from acing_cli.reporting.run_page import add_missing_pages, render_html_fragment

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="Chromium is absent")]
DESKTOP = {"width": 1280, "height": 720}
PHONE = {"width": 375, "height": 667}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser):
    """Open a file offline, and fail if it requests anything, logs anything or has a script."""

    def open_file(path, viewport=DESKTOP):
        page = browser.new_context(offline=True, viewport=viewport).new_page()
        violations = []
        page.on("request", lambda r: r.url.endswith(".html") or violations.append(r.url))
        page.on("console", lambda message: violations.append(message.text))
        page.goto(path.resolve().as_uri())
        assert not violations
        assert page.locator("script").count() == 0
        return page

    return open_file


def expand_all(page):
    page.eval_on_selector_all("details", "all => all.forEach(element => element.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE])
def test_first_screen_has_verdict_metric_cost_and_diff(viewport, open_page, server):
    lines = [f"Rule {number}: consider the ticket with some care." for number in range(150)]
    task = ListTask(examples=make_tickets(), instruction="\n".join([*lines, "Use skill 30."]))
    result = build_remote_run(server, None, task=task).execute()
    winner = "\n".join([*lines, "Use skill 90."])
    prompt = {"components": [["instruction", winner]], "demonstrations": []}
    add_missing_pages(rewrite_result(result, instruction=winner, prompt=prompt))
    page = open_page(result.folder / "report.html", viewport)
    for selector in (".verdict", "dl", "ins"):
        box = page.locator(selector).bounding_box()
        assert box["y"] + box["height"] <= viewport["height"]
    assert (page.inner_text("del"), page.inner_text("ins")) == ("30.", "90.")
    assert f"{result['test']['score']:.2f}" in page.inner_text("dl")
    assert "Cost of 1,000 calls" in page.inner_text("dl")
    assert not page.locator(".example").first.is_visible()
    expand_all(page)


def test_rows_are_filtered_by_outcome_and_group(open_page, server):
    result = build_remote_run(server, None, budget=Budget(queries=20)).execute()
    rows = result["test_examples"]
    rows[0] |= {"feedback": "No source was cited.", "error": "KeyError: 'city'"}
    add_missing_pages(rewrite_result(result, test_examples=rows))
    page = open_page(result.folder / "report.html")
    expand_all(page)
    visible_rows = page.locator(".example:visible")
    assert visible_rows.count() == len(rows)
    page.get_by_label("Filter by outcome").select_option("fixed")
    assert visible_rows.count() == result["difference"]["fixed"] > 0
    page.get_by_label("Filter by group").select_option(label=LABELS[0])
    fixed_groups = [row["group"] for row in rows if row["score"] > row["baseline_score"]]
    assert 0 < visible_rows.count() == fixed_groups.count(LABELS[0]) < len(fixed_groups)
    page.get_by_label("Filter by group").select_option(index=0)
    page.get_by_label("Filter by outcome").select_option("error")
    assert "No source was cited." in visible_rows.inner_text()
    assert "KeyError: 'city'" in visible_rows.inner_text()


def test_markup_stays_text_on_both_pages(open_page, server):
    simulate_model = server.model
    server.model = lambda body: (
        f"Use skill 80 {MARKUP}" if "I gave a friend" in str(body) else simulate_model(body)
    )
    rows = [(f"<b>{text}</b>", label) for text, label in make_tickets()]
    result, *_ = (
        build_remote_run(
            server, None, task=ListTask(name=name, examples=rows, instruction="skill 40"), **parts
        ).execute()
        for name in ("first", "second")
        for parts in ({}, {"optimizer": ApeUcb()})
    )
    texts = dict.fromkeys(("feedback", "trace", "error", "baseline_feedback", "origin"), MARKUP)
    suspect = {"input": MARKUP, "targets": [MARKUP], "origin": MARKUP, "reply": MARKUP}
    examples = [row | texts | {"group": MARKUP} for row in result["test_examples"]]
    add_missing_pages(
        rewrite_result(
            result, test_examples=examples, suspected_label_errors=[suspect], rubric=MARKUP
        )
    )
    page = open_page(result.folder / "report.html")
    expand_all(page)
    assert page.inner_text(".winner-text") == f"Use skill 80 {MARKUP}"
    assert page.locator(".example", has_text="<b>Please help").count() == len(examples)
    assert page.locator("img, b").count() == 0

    assert run_report("outputs").returncode == 0
    page = open_page(Path("outputs/report/report.html"), PHONE)
    expand_all(page)
    assert page.locator("td", has_text=MARKUP).count() == 2
    assert page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)") == [True] * 2


def test_fragment_does_not_style_the_page_around_it(open_page):
    surroundings = "<!doctype html><h1>a</h1><pre>b</pre><table><tr><td class=note>c</table>"
    script = """[document.body, ...document.querySelectorAll('h1, pre, td')].slice(0, 4).map(e => {
        const style = getComputedStyle(e);
        return [style.font, style.color, style.backgroundColor, style.padding, style.margin];
    })"""
    Path("plain.html").write_text(surroundings)
    Path("notebook.html").write_text(surroundings + render_html_fragment(execute_synthetic_run()))
    page = open_page(Path("notebook.html"))
    assert page.locator(".verdict").is_visible()
    assert page.evaluate(script) == open_page(Path("plain.html")).evaluate(script)
