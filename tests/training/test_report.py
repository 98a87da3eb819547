import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import pytest
from msgspec import structs
from playwright.sync_api import sync_playwright

from retrieval import Recommender
from retrieval.answer import follows_weights
from retrieval.support.docstrings import field_docs
from tests import planted, shop
from tests.commands import refusal, run
from training.data.source import Advice
from training.evaluation.figures import Estimate, Part, Quality
from training.report.people import _moments
from training.report.verdict import headline, losses
from training.report.writing import write_report
from training.run import Run
from training.settings import ModelSettings, Schedule

HOSTILE = '</script><img src=x onerror="document.title=1"><a href="x">{{7*7}}</a><!--'
# The size of the smallest text, and the labels of charts that lie on one another or outside their chart.
LEGIBILITY = """() => {
  const texts = [...document.querySelectorAll("body *")].filter((node) => node.checkVisibility()
    && [...node.childNodes].some((child) => child.nodeType === Node.TEXT_NODE && child.data.trim()));
  const labels = [...document.querySelectorAll(".js-plotly-plot text, #axis span, .figures th")];
  const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  const box = (node) => node.getBoundingClientRect();
  const spoiled = labels.filter((one) => labels.some((other) => one !== other && meet(box(one), box(other)))
    || box(one).left < box(one.closest(".card")).left || box(one).right > box(one.closest(".card")).right);
  const sizes = texts.map((node) => parseFloat(getComputedStyle(node).fontSize));
  return [Math.min(...sizes), spoiled.map((node) => node.textContent)];
}"""
# For every fifth user: the id, the width and the shares of the chart's last column as drawn, and the list's headings.
EVERYONE = """() => [...document.querySelectorAll("#people label:nth-child(5n)")].map((label) => {
  label.click();
  const column = document.querySelector("#weights > :last-child"), whole = column.getBoundingClientRect();
  const shares = [...column.children].map((part) => part.getBoundingClientRect().height / whole.height);
  const headings = [...document.querySelectorAll("#list h3")].map((heading) => heading.textContent);
  return [label.querySelector(".user").textContent, whole.width, shares, headings];
})"""


@pytest.fixture(scope="module")
def opened():
    """Opens a page, which must then log no error, ask for nothing beyond itself, and be legible."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        @contextmanager
        def open_page(file, width=1280):
            page, faults = browser.new_page(viewport={"width": width, "height": 900}, has_touch=True), []
            page.on("console", lambda message: message.type == "error" and faults.append(message.text))
            page.on("pageerror", lambda error: faults.append(error.message))
            page.on(
                "request", lambda request: request.url.partition("?")[0] == file.as_uri() or faults.append(request.url)
            )
            page.goto(file.as_uri())
            yield page
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            smallest, spoiled = page.evaluate(LEGIBILITY)
            assert (smallest >= 12, spoiled) == (True, [])
            page.close()
            assert faults == []

        yield open_page


@pytest.fixture(scope="module")
def report_of(tmp_path_factory):
    @cache
    def write(folder, *flags):
        file = tmp_path_factory.mktemp("report") / "report.html"
        run("retrieval-train", "report", "--run", folder, "--out", file, *flags)
        return file

    return write


def odd_log(folder, length):
    """No times, hostile text, and a robot whose first film lies far before its newest events."""
    rows = [(f"{HOSTILE}{user}", item, HOSTILE + item) for user, item, _ in planted.events(users=40, length=length)]
    rows += [(user, "m1", "Matrix, The (1999)") for user in ("421", "a-robot")]
    rows += [("421", "m2", "Amélie (2001)"), ("421", "m3", "42nd Spider-Man"), ("7", "m2", "Amélie (2001)")]
    rows += [(user, item, HOSTILE + item) for user in ("421", "7") for item in planted.ITEMS[:4]]
    rows += [("a-robot", item, HOSTILE + item) for item in planted.ITEMS[:5] * 300]
    return planted.write_csv(folder / f"log-{length}.csv", ["user", "item", "title"], rows)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A run that learns nothing, and so stops at its second check."""
    folder = tmp_path_factory.mktemp("odd")
    settings = ["learning_rate=0", "check_every=4", "patience=1", "tie=0", "batch=8", "neighbours=0"]
    flags = ["--features=none", *(f"--set={own}" for own in settings)]
    run("retrieval-train", "fit", odd_log(folder, 8), *flags, "--out", folder / "run")
    return folder / "run"


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


@pytest.mark.parametrize(("kind", "width"), [("default", 1280), ("hierec", 320), ("shop", 320)])
def test_the_chart_and_the_list_show_what_is_served(made, opened, report_of, kind, width):
    recommender, quality = Recommender.load(made(kind).bundle), Run.load(made(kind).run).outcome.quality
    with opened(report_of(made(kind).run), width) as page:
        assert f"is {next(iter(quality.figures['model'].values())).value:.3f} against" in words(page, "#verdict")
        assert page.locator(".js-plotly-plot").count() == 5
        everyone = page.evaluate(EVERYONE)
        assert len(everyone) == 20
        for user, column_width, drawn, headings in everyone:
            served = recommender.recommend(user)
            weights = {}
            for number, own in enumerate(served.interests):
                if own.kind not in ("repeat", "trending"):
                    key = own.topic if kind == "hierec" else number
                    weights[key] = weights.get(key, 0) + own.weight
            assert column_width > 8
            cards = [re.search(r"(?:weight (\d+)%, )?(\d+) items?$", heading).groups() for heading in headings]
            assert sum(int(count) for _, count in cards) == len(served.items)
            for weight, count in cards:
                assert (weight is not None) == follows_weights(served) and int(count) > 0
                assert weight is None or int(weight) / 100 == pytest.approx(int(count) / len(served.items), abs=0.08)
            if total := sum(weights.values()):
                assert sorted(drawn) == pytest.approx(sorted(own / total for own in weights.values()), abs=0.002)
        shown = page.eval_on_selector_all(
            "#list .title", "all => all.map(own => [own.parentNode.value, own.innerText])"
        )
        assert sorted(shown) == [[own.rank, own.title] for own in served.items]
        cards = page.locator("#list .interest").all_inner_texts()
        for own in served.items:
            interest = served.interests[own.interest]
            name = (interest.topic or "Other topics") if kind == "hierec" else interest.name
            reasons = f"\nbecause of {'; '.join(map(planted.title_of, own.because))}"
            if interest.kind in ("repeat", "trending"):
                reasons = f"\n{own.reason}"
            assert any(card.startswith(f"{name} ") and own.title + reasons in card for card in cards)
        if kind == "hierec":
            leaves = [own for own in served.interests if own.kind == "subtopic"]
            assert sorted(page.locator("#tree ul li").all_inner_texts()) == sorted(
                f"{own.subtopic} {own.weight:.0%}" for own in leaves
            )
        if kind == "shop":
            assert any(heading.startswith("Again") for heading in headings)
            assert "Trends have a half-life" in words(page, "#training")
            assert "step 240, on reaching the limit of 240" in words(page, "#stop")


def test_keyboard_and_touch_reach_everything(made, opened, report_of):
    with opened(report_of(made("default").run), 320) as page:
        page.focus("#search")
        for key in ("Tab", "ArrowDown", "Tab", "Home"):
            page.keyboard.press(key)
        user = page.inner_text("#people .user >> nth=1")
        own = [(item, time) for name, item, time in planted.events() if name == user]
        first = f"{np.datetime64(own[0][1], 's').astype('M8[D]')}: {planted.title_of(own[0][0])}"
        assert (words(page, "#name"), words(page, "#then")) == (f"User {user}", first)
        page.tap("#weights > :last-child")
        assert words(page, "#then").endswith(planted.title_of(own[-1][0]))

        behind = Recommender.load(made("default").bundle).recommend(user).interests[0].history_titles
        shown = page.locator("#list details >> nth=0").locator("li:visible")
        page.press("#moment", "Tab")
        page.keyboard.press("Enter")
        assert shown.all_inner_texts() == behind
        page.tap("#list summary >> nth=0")
        assert shown.count() == 0


def test_a_named_users_timeline_has_each_event_at_its_own_date_with_its_type(made, opened, report_of):
    folder = made("shop").run
    user = "239"
    expected = sorted(
        (str(np.datetime64(time, "s").astype("M8[D]")), f"{planted.title_of(item)} ({action})")
        for name, item, time, action in shop.events()
        if name == user
    )
    with opened(report_of(folder, "--user", user)) as page:
        assert words(page, "#name") == f"User {user}"
        shown = []
        for column in range(page.locator("#weights > div").count()):
            page.fill("#moment", str(column))
            for line in page.locator("#then p").all_inner_texts():
                date, _, events = line.partition(": ")
                shown += [(date, event) for event in events.split("; ")]
        assert sorted(shown) == expected
        assert page.locator(".lane:has-text('Returned or rejected') i").count() == 2
        assert "--repeats" not in words(page, "#data")
        page.click("#settings summary")
        assert "How many histories each step learns from" in words(page, "#settings")
    assert "has no history" in refusal("retrieval-train", "report", "--run", folder, "--user", "nobody")


def test_a_basket_is_one_column():
    assert _moments(np.array([5] * 40), timed=True).tolist() == [39]
    assert _moments(np.array([5] * 30 + [9] * 10), timed=True).tolist() == [29, 39]


@pytest.mark.parametrize("kind", [Schedule, *get_args(ModelSettings)])
def test_every_setting_says_what_it_means(kind):
    assert field_docs(kind).keys() == set(kind.__struct_fields__)


def test_the_search_finds_whoever_had_it_and_nobody_else(odd, opened, report_of):
    def search(text):
        page.fill("#search", text)
        name = page.inner_text("#name") if page.is_visible("#person") else None
        return page.inner_text("#found"), page.locator("#people .user").all_inner_texts(), name

    with opened(report_of(odd)) as page:
        assert search("The Matrix") == ("2 users had a matching item.", ["421", "a-robot"], "User 421")
        page.click("#people label >> nth=1")
        assert words(page, "#about").startswith("The newest 150 of 1,501 events")
        assert words(page, "#matches") == "Had Matrix, The (1999)"
        assert page.locator("#matches mark").all_inner_texts() == ["Matrix", "The"]
        assert search(" AMELIE ")[1] == search("m2")[1] == ["421", "7"]
        assert page.locator(".track .match").count() == 1
        assert search("421") == ("User 421 is in the sample.", ["421"], "User 421")
        assert search("User 421") == search("421")
        assert search("robo") == ("It is part of the id of 1 user.", ["a-robot"], "User a-robot")
        page.reload()
        assert page.inner_text("#name") == "User a-robot"
        assert search("spiderman")[1] == ["421"]
        assert page.evaluate("['The Matrix', 'Matrix, The (1999)'].map(bare)") == ["matrix", "matrix"]
        assert search("199") == ("199 is not in the sample.", [], None)
        found, users, name = search("42")
        assert (found.startswith("User 42 is not in the sample."), "421" in users, name) == (True, True, None)
        assert search("(*") == ("(* is not in the sample.", [], None)


def test_an_undated_log_with_a_warning_an_early_stop_and_a_losing_model(odd, opened, report_of):
    figures = {name: next(iter(own.values())).value for name, own in Run.load(odd).outcome.quality.figures.items()}
    own, rival = round(figures.pop("model"), 3), max(figures.values())
    with opened(report_of(odd), 320) as page:
        assert f"{1 - own / round(rival, 3):.0%} behind the best baseline" in words(page, "#verdict")
        assert "On nDCG@" in words(page, "#losses")
        stop = words(page, "#stop")
        assert re.match(r"Training took 9 steps. The checks stopped at step 8, because .* improved for 4 steps", stop)
        assert "The model of step 4 was kept" in stop
        assert page.evaluate("byId('validation').layout.shapes[0].x1") == 9
        assert "1 warning" in words(page, "nav")
        warning = words(page, ".warning")
        assert warning.startswith("Warning: users too large")
        assert "To leave them out, fit again with --where" in warning and "a-robot" in warning

        page.fill("#search", f"{HOSTILE}3")
        assert page.inner_text("#name") == f"User {HOSTILE}3"
        assert page.locator("#axis span").all_inner_texts() == ["event 1", "event 8 (now)"]
        assert words(page, "#then").startswith(f"event 8: {HOSTILE}")
        assert HOSTILE in page.inner_text("#list ol")
        page.fill("#search", "img onerror")
        assert page.inner_text("#matches li >> nth=0").startswith(f"Had {HOSTILE}")
        assert page.locator("img, main a").count() == 0


def test_a_refit_without_its_users(odd, opened, report_of, tmp_path):
    run("retrieval-train", "fit", odd_log(tmp_path, 12), "--from", odd, "--set=steps=2", "--out", tmp_path / "run")
    outcome = Run.load(tmp_path / "run").outcome
    with opened(file := report_of(tmp_path / "run", "--no-users")) as page:
        assert f"2 steps from an earlier run, for {outcome.new_events} new events." in words(page, "#stop")
        assert f"it started from has {outcome.earlier:.3f} on the same events" in words(page, "#verdict")
        assert page.locator("#users, #loss").count() == 0
        assert "too large to be people" in words(page, ".warning")
    assert not any(text in file.read_text() for text in ("a-robot", "7*7"))
    assert "is within" in refusal("retrieval-train", "report", "--run", odd, "--out", odd / "r.html")


def test_a_suggestion_is_told_from_a_warning_and_a_refit_may_have_no_figures(odd, opened, tmp_path):
    own = Run.load(odd)
    own.data.reading.suggestions[:] = [Advice("trends", "Popularity turns over.", "--trending")]
    unmeasured = replace(own, outcome=structs.replace(own.outcome, quality=None, new_events=3))
    write_report(unmeasured, tmp_path / "report.html", with_users=False)
    with opened(tmp_path / "report.html") as page:
        assert page.locator(".notice h3").all_inner_texts() == ["Warning: users too large", "Suggestion: trends"]
        assert words(page, ".suggestion").endswith("To favour what is popular now, fit again with --trending")
        assert ("nothing was measured" in words(page, "#quality"), page.locator("#verdict").count()) == (True, 0)


def test_the_lengths_of_history_are_drawn_in_order(odd, opened, tmp_path):
    own, lengths = Run.load(odd), ["1 to 3", "4", "5 to 9"]
    part, *_ = own.outcome.quality.by_history.values()
    quality = structs.replace(own.outcome.quality, by_history=dict.fromkeys(lengths, part))
    own = replace(own, outcome=structs.replace(own.outcome, quality=quality))
    write_report(own, tmp_path / "report.html", with_users=False)
    with opened(tmp_path / "report.html") as page:
        labels = page.locator("#by-history .ytick tspan:first-child").all()
        assert [own.text_content() for own in sorted(labels, key=lambda own: own.bounding_box()["y"])] == lengths


def test_the_parts_add_up_to_the_whole(made):
    outcome = Run.load(made("default").run).outcome
    quality, parts = outcome.quality, outcome.quality.by_history.values()
    mean = sum(part.users * part.recall["model"].value for part in parts) / quality.users
    whole = [mean, quality.figures["model"]["recall@36"].value, quality.by_budget["learned"][36].value]
    assert whole == pytest.approx([outcome.model] * 3)
    assert quality.figures["popularity"]["recall@36"].value == pytest.approx(outcome.popularity)
    assert quality.leads["popularity"].value == pytest.approx(outcome.model - outcome.popularity)


def test_the_verdict_says_how_sure_it_is_and_where_the_model_loses():
    def about(value, margin):
        return Estimate(value, value - margin, value + margin)

    figures = {
        "model": {"recall@5": about(0.34, 0.04), "coverage": about(0.5, 0.01)},
        "popularity": {"recall@5": about(0.1, 0.01), "coverage": about(0.1, 0.01)},
        "item-kNN": {"recall@5": about(0.3, 0.03), "coverage": about(0.7, 0.01)},
    }
    parts = {
        "1 to 3": Part(9, {"model": about(0.2, 0.1), "popularity": about(0.25, 0.1)}),
        "4 to 9": Part(9, {"model": about(0.4, 0.1), "popularity": about(0.1, 0.1)}),
    }
    given = {"held": "user", "users": 18, "events": 18, "figures": figures, "by_history": parts}
    apart, paired = headline(Quality(**given)), headline(Quality(**given, leads={"item-kNN": about(0.04, 0.01)}))
    assert (apart.baseline, apart.is_sure, paired.is_sure) == ("item-kNN", False, True)
    assert (apart.low, apart.high, paired.low) == pytest.approx((-0.01, 0.09, 0.03))
    assert [(loss.metric, loss.part, loss.baseline, loss.is_sure) for loss in losses(Quality(**given))] == [
        ("coverage", "", "item-kNN", True),
        ("recall@5", "users with 1 to 3 events", "popularity", False),
    ]
