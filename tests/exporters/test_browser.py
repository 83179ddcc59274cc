"""The page in headless Chromium."""

from collections import OrderedDict

import pytest
from playwright.sync_api import sync_playwright
from torch import nn, randn

from moduleprofiler import compare

from ..conftest import program
from ..support.models import count, dense, mlp

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, and fails the test on any console error or request."""
    problems, pages = [], []

    def open_page(html, **options):
        path = tmp_path / "report.html"
        path.write_text(html, encoding="utf-8")
        page = browser.new_page(**options)
        pages.append(page)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda request: request.url.startswith((path.as_uri(), "data:")) or problems.append(request.url)
        )
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


def visible(scope):
    return scope.locator(".mp-main tr[data-name]:visible").evaluate_all("rows => rows.map(row => row.dataset.name)")


def test_expand_by_keyboard_and_show_operators(visit, resnet):
    page = visit(resnet.to_html())
    assert "layer2.0" not in visible(page)
    page.locator("tr[data-name='layer2'] .mp-toggle").focus()
    page.keyboard.press("Enter")
    assert visible(page)[5:8] == ["layer2", "layer2.0", "layer2.1"]
    page.get_by_label("Operators of fc").click()
    assert "aten::addmm" in page.locator(".mp-ops-row").inner_text()
    page.get_by_text("Expand all").click()
    assert set(visible(page)) == set(resnet.to_dataframe().module)


def test_sort_search_and_hide_a_column(visit, resnet):
    page = visit(resnet.to_html())
    before = visible(page)
    page.locator(".mp-main thead").get_by_text("Params").click()
    assert visible(page)[:4] == ["layer4", "layer3", "layer2", "fc"]
    for _ in range(2):
        page.locator(".mp-main thead").get_by_text("Params").click()
    assert visible(page) == before
    page.locator(".mp-search").fill("3.0.downsample.0")
    assert visible(page) == ["layer3", "layer3.0", "layer3.0.downsample", "layer3.0.downsample.0"]
    page.locator(".mp-search").fill("")
    assert visible(page) == before
    page.get_by_text("Columns").click()
    page.get_by_label("FLOPs").uncheck()
    assert "FLOPs" not in page.locator(".mp-main thead").inner_text()


def test_zoom(visit, resnet):
    page = visit(resnet.to_html())

    def share(name):
        block = page.locator(f".mp-cells button[title^='{name}:']").first
        return block.bounding_box()["width"] / page.locator(".mp-cells").bounding_box()["width"]

    assert share("layer4") == pytest.approx(411_041_792 / 1_814_073_344, abs=0.002)
    page.locator(".mp-measures").get_by_text("Parameters").click()
    assert share("layer4") == pytest.approx(8_393_728 / 11_689_512, abs=0.002)
    page.locator(".mp-cells button[title^='layer4:']").click()
    assert share("layer4") == pytest.approx(1)
    page.locator(".mp-trail button").first.click()
    assert share("layer4") < 0.75


def test_without_javascript_on_a_dark_phone(visit, resnet):
    page = visit(
        resnet.to_html(), java_script_enabled=False, color_scheme="dark", viewport={"width": 375, "height": 700}
    )
    assert "layer4" in visible(page)
    assert not page.locator(".mp-search").is_visible()
    page.get_by_label("Show every module").check()
    assert "layer4.1.conv2" in visible(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("getComputedStyle(document.querySelector('.mp')).backgroundColor") == "rgb(20, 23, 28)"


def test_reports_in_a_notebook_keep_to_themselves(visit, resnet):
    awkward = count(nn.Sequential(OrderedDict({"</script><img src=x>": dense(2, 2), "__proto__": nn.ReLU()})), randn(2))
    parts = [report._repr_html_() for report in (resnet, resnet, awkward, compare({"a": resnet, "b": resnet}))]
    style = (
        "getComputedStyle(document.querySelector('#host td')).cssText + document.querySelector('#host').offsetHeight"
    )
    host = "<!DOCTYPE html><meta charset=utf-8><table id=host><tr><td>cell</table>"
    alone = visit(host).evaluate(style)
    page = visit(host + "".join(parts))
    first, second, third = (page.locator(".mp").nth(index) for index in range(3))
    first.get_by_text("Expand all").click()
    assert len(visible(first)) > 60 > len(visible(second))
    assert visible(third) == ["</script><img src=x>", "__proto__"]
    assert page.evaluate(style) == alone


def test_a_large_report_shows_a_page_of_rows_at_a_time(visit):
    model = nn.Sequential(*(mlp(4, 2 + block * block % 29, 4) for block in range(2500)))
    page = visit(count(model, randn(4)).to_html())
    page.get_by_text("Expand all").click()
    assert len(visible(page)) == 500
    page.locator(".mp-more").click()
    assert len(visible(page)) == 1000
    page.locator(".mp-search").fill("2499.2")
    assert visible(page)[-1] == "2499.2"
