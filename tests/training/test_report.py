import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from retrieval import Recommender
from tests import planted
from tests.commands import refusal, run
from training.run import Run

HOSTILE = '</script><img src=x onerror="document.title=1"><a href="x">{{7*7}}</a><!--'


@pytest.fixture(scope="module")
def opened():
    """Opens a page, which must then log no error and ask for nothing beyond itself."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        @contextmanager
        def open_page(file, width=1280):
            page, faults = browser.new_page(viewport={"width": width, "height": 900}), []
            page.on("console", lambda message: message.type == "error" and faults.append(message.text))
            page.on("pageerror", lambda error: faults.append(error.message))
            page.on("request", lambda request: request.url == file.as_uri() or faults.append(request.url))
            page.goto(file.as_uri())
            yield page
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.close()
            assert faults == []

        yield open_page


def report_of(folder, tmp_path, *flags):
    run("retrieval-train", "report", "--run", folder, "--out", tmp_path / "report.html", *flags)
    return tmp_path / "report.html"


@pytest.mark.parametrize(("kind", "width"), [("default", 1280), ("hierec", 390), ("shop", 390)])
def test_search_and_click(made, opened, tmp_path, kind, width):
    recall = next(iter(Run.load(made(kind).run).outcome.quality.figures["model"].values())).value
    with opened(report_of(made(kind).run, tmp_path), width) as page:
        assert f"{recall:.3f}" in page.inner_text(".verdict")
        assert page.locator(".js-plotly-plot").count() == 7 + (kind == "hierec")
        page.fill("#search", "no such title")
        assert (page.inner_text("#found"), page.is_visible("#person")) == ("0 of 100 in the sample", False)
        page.fill("#search", "SAXOPHONE")
        assert 3 < page.locator("#people button").count() <= 100
        button = page.locator("#people button").nth(2)
        button.click()
        page.uncheck("#by-date")
        user = button.locator("span").inner_text()
        assert page.inner_text("#name") == f"User {user}"
        shown = page.eval_on_selector_all("#strands li", "items => items.map(item => [item.value, item.innerText])")
        served = Recommender.load(made(kind).bundle).recommend(user)
        assert sorted(shown) == [[own.rank, own.title] for own in served.items]
        weights = np.array(page.evaluate("document.getElementById('weights').data.map(trace => trace.y)"))
        assert weights.sum(axis=0) == pytest.approx(1, abs=0.01)
        if kind == "default":
            assert weights[::-1, -1] == pytest.approx([own.weight for own in served.interests], abs=0.001)


def test_the_parts_add_up_to_the_whole(made):
    outcome = Run.load(made("default").run).outcome
    quality, parts = outcome.quality, outcome.quality.by_history.values()
    mean = sum(part.users * part.recall["model"].value for part in parts) / quality.users
    whole = [mean, quality.figures["model"]["recall@36"].value, quality.by_budget["learned"][36].value]
    assert whole == pytest.approx([outcome.model] * 3)
    assert quality.figures["popularity"]["recall@36"].value == pytest.approx(outcome.popularity)


def test_titles_and_ids_stay_text_and_users_can_be_left_out(opened, tmp_path):
    rows = [(f"{HOSTILE}{user}", item, HOSTILE + item) for user, item, _ in planted.events(users=40, length=8)]
    rows += [("a-robot", item, HOSTILE + item) for item in planted.ITEMS[:5] * 300]
    log = planted.write_csv(tmp_path / "log.csv", ["user", "item", "title"], rows)
    run("retrieval-train", "fit", log, "--set=steps=5", "--out", tmp_path / "run")
    with opened(report_of(tmp_path / "run", tmp_path)) as page:
        assert page.inner_text("#name").startswith(f"User {HOSTILE}")
        assert page.inner_text("#strands li >> nth=0").startswith(HOSTILE)
        page.evaluate("Plotly.Fx.hover('timeline', [{curveNumber: 0, pointNumber: 0}])")
        assert page.text_content("#timeline .hovertext").startswith(HOSTILE[:60])
        assert (page.locator("img, main a").count(), "a-robot" in page.inner_text("#data")) == (0, True)
    with opened(file := report_of(tmp_path / "run", tmp_path, "--no-users")) as page:
        assert "too large to be people" in page.inner_text("#data")
    assert not any(text in file.read_text() for text in ("a-robot", "7*7"))
    assert "is within" in refusal(
        "retrieval-train", "report", "--run", tmp_path / "run", "--out", tmp_path / "run/r.html"
    )
