"""One worker in process, with keys, as a program and a browser use it."""

import json
import select
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from client.service.bodies import MAX_BODY, MAX_ROWS
from retrieval import Recommender
from tests import planted
from tests.commands import refusal
from tests.service import READ, WRITE, serving
from tests.stores import Sqlite, stored, stored_items

MOST_PENDING = 4
SHOP = "https://shop.example"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return str(tmp_path_factory.mktemp("service") / "store.sqlite")


@pytest.fixture(scope="module")
def service(bundle, store):
    flags = ["--bundle", bundle, "--store", store, "--max-pending", MOST_PENDING, "--cors-origin", SHOP]
    with serving(*flags, read=f"older-key, {READ}") as running:
        yield running


def plain(value):
    return json.loads(msgspec.json.encode(value))


def test_replies_are_the_librarys(service, bundle, store):
    own, history = Recommender.load(bundle, store=store), ["jazz-1", ["baking-2", "2023-12-01"]]
    for query in {"user": "7", "filter": {"category": "jazz"}}, {"history": history, "clustering": "kmeans"}, {}:
        reply = service.post("recommend", **query)
        assert reply.pop("id").startswith(reply["bundle"])
        assert reply == plain(own.recommend(**query))
    for query in {"user": 7, "rows": 3, "per_row": 4, "history": history, "max_per": {"category": 9}}, {}:
        reply = service.post("rows", **query)
        assert reply.pop("id").startswith(reply["bundle"])
        assert reply == plain(own.rows(**query))
    assert service.ask("/v1/rows", {"k": 5}).json["field"] == "k"
    assert service.ask("/v1/recommend", {"rows": 5}).json["field"] == "rows"
    for asked in {}, {"k": 3, "filter": {"category": "baking"}, "exclude": ["baking-1"], "show": ["category"]}:
        assert service.post("similar", item="jazz-1", **asked)["items"] == plain(own.similar("jazz-1", **asked))
    asked = {"candidates": ["unheard-of", "baking-1", "jazz-9"], "user": 7, "history": history, "exclude": ["jazz-9"]}
    ranked = service.post("rank", **asked)["items"]
    assert ranked == plain(own.rank(**asked)) and ranked[-1]["score"] is None


def test_callers_at_once_get_their_own_answers_and_their_own_errors(service, bundle, store):
    own = Recommender.load(bundle, store=store)
    queries = [{"user": str(user), "k": 1 + user % 7} for user in range(60)]
    for query in queries[::10]:
        query["filter"] = {"colour": "red"}
    with ThreadPoolExecutor(MOST_PENDING) as callers:
        replies = list(callers.map(lambda query: service.ask("/v1/recommend", query), queries))
    for query, reply in zip(queries, replies, strict=True):
        assert reply.status == (400 if "filter" in query else 200)
        if reply.status == 200:
            assert [item["item"] for item in reply.json["items"]] == [it.item for it in own.recommend(**query).items]


def test_an_audience_is_the_librarys_and_takes_a_write_key(service, bundle, store):
    asked = {"items": ["jazz-1"], "k": 5}
    assert service.post("audience", **asked) == plain(Recommender.load(bundle, store=store).audience(**asked))
    assert service.ask("/v1/audience", asked, READ).status == 403


def test_writes_reach_the_store_and_count_once(service, store):
    events = [{"user": "ada", "item": "jazz-1"}, {"user": "ada", "item": "jazz-2", "time": "2024-03-01"}]
    assert service.post("events", events=events) == {"recorded": 2, "repeated": 0, "forgotten": 0}
    assert service.post("events", events=events) == {"recorded": 0, "repeated": 2, "forgotten": 0}
    assert ("ada", "jazz-2", 1_709_251_200_000, "") in stored(store)
    first = service.post("recommend", user="ada")["items"][0]["item"]
    assert first.startswith("jazz")
    assert [service.post("withdraw", items=[first])["changed"] for _ in "12"] == [1, 0]
    assert first not in [own["item"] for own in service.post("recommend", user="ada")["items"]]
    assert first not in [own["item"] for own in service.post("search", text=first)["items"]]
    assert [service.post("restore", items=[first])["changed"] for _ in "12"] == [1, 0]
    assert [service.post("items", items=[{"item": 5, "price": 9.5}])["changed"] for _ in "12"] == [1, 0]
    assert stored_items(store)["5"] == {"price": "9.5"}
    assert [service.post("merge", source="ada", into="lovelace")["merged"] for _ in "12"] == [True, False]
    assert service.post("recommend", user="lovelace")["items"][0]["item"] == first
    assert service.ask("/v1/merge", {"source": "ada", "into": "7"}).json["field"] == "source"
    assert service.post("forget", user="ada") == {"erased": 2}
    assert service.post("recommend", user="ada")["fallback"]


def test_search_takes_words_in_any_order_and_ids(service):
    found = service.post("search", text=" PIÁNO  bebop", k=100)["items"]
    assert found and all({"piano", "bebop"} <= set(own["title"].lower().split()) for own in found)
    assert {own["attributes"]["category"] for own in found} == {"jazz"}
    assert [own["item"] for own in service.post("search", text="baking-7")["items"]] == ["baking-7"]
    popular = [own["item"] for own in service.post("recommend", k=10)["items"]]
    assert [own["item"] for own in service.post("search")["items"]] == popular


def test_search_tells_words_apart_by_their_vowel_signs(service):
    service.post("items", items=[{"item": "heart", "title": "दिल"}, {"item": "lentils", "title": "दाल"}])
    assert [match["item"] for match in service.post("search", text="दाल")["items"]] == ["lentils"]
    service.post("withdraw", items=["heart", "lentils"])


def test_search_forgives_punctuation_and_puts_the_very_title_first(service):
    titles = ["Spider-Man 2 (2004)", "Spider-Man (2002)", "WALL·E (2008)", "Wall Street Era", "Schindler's List (1993)"]
    titles += ["Father", "Hero", "Her (2013)", "Matrix Reloaded, The", "Matrix, The (1999)"]
    service.post("items", items=[{"item": f"film-{number}", "title": title} for number, title in enumerate(titles)])
    firsts = {"spiderman": 1, "Wall-E": 2, "Schindlers List": 4, "the matrix": 9, "spider man 2": 0}
    for text, number in firsts.items():
        assert service.post("search", text=text)["items"][0]["title"] == titles[number]
    assert [match["title"] for match in service.post("search", text="her")["items"]] == ["Her (2013)", "Hero", "Father"]
    assert service.post("search", text="(*")["items"] == []
    service.post("withdraw", items=[f"film-{number}" for number in range(len(titles))])


def test_a_filters_values_are_offered_and_one_in_another_case_is_suggested(service):
    assert {"category", "subcategory"} <= set(service.post("attributes")["attributes"])
    assert service.post("attributes", attribute="category", text="BA")["values"] == ["baking", "banking", "football"]
    assert service.ask("/v1/attributes", {"attribute": "colour"}).json["field"] == "attribute"
    assert "Did you mean 'jazz'?" in " ".join(service.post("recommend", filter={"category": "Jazz"})["notes"])


def test_the_documents_examples_work_change_nothing_and_show_no_item_without_a_key(service, store):
    before = stored(store), stored_items(store), service.post("recommend", user=42)["items"]
    for path, operations in service.ask("/openapi.json", key=READ).json["paths"].items():
        if "post" in operations:
            reply = service.ask(path, operations["post"]["requestBody"]["content"]["application/json"]["example"])
            assert reply.status == 200 and not reply.json.get("fallback"), reply.text
    assert (stored(store), stored_items(store), service.post("recommend", user=42)["items"]) == before
    keyless = service.ask("/openapi.json", key=None).text
    assert not any(item in keyless for item in planted.ITEMS)


def test_the_document_describes_every_field_and_demands_none_of_a_query(service):
    schemas = service.ask("/openapi.json").json["components"]["schemas"]
    assert all(field["description"] for schema in schemas.values() for field in schema.get("properties", {}).values())
    assert not schemas["Query"]["required"]
    assert not any("default" in field for field in schemas["Query"]["properties"].values())


@pytest.mark.parametrize(
    ("key", "reading", "writing"),
    [(None, 401, 401), (READ[:-1], 401, 401), (WRITE + "é", 401, 401), (READ, 200, 403), ("older-key", 200, 403)],
)
def test_keys(service, key, reading, writing):
    assert service.ask("/v1/recommend", {}, key).status == reading
    refused = service.ask("/v1/withdraw", {"items": ["jazz-3"]}, key)
    assert refused.status == writing and READ[:-1] not in refused.text and WRITE not in refused.text
    assert all(service.ask(path, key=key).status == 200 for path in ("/healthz", "/readyz", "/openapi.json"))


def test_only_named_origins_may_call(service):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for origin, allowed in (SHOP, SHOP), ("https://other.example", None):
        reply = service.ask("/v1/recommend", key=None, headers=asking | {"Origin": origin}, method="OPTIONS")
        assert reply.headers["Access-Control-Allow-Origin"] == allowed


GOOD = {"user": "bad-batch", "item": "jazz-1"}
DEEP = b"[" * 200_000


@pytest.mark.parametrize(
    ("route", "body", "field", "row"),
    [
        ("recommend", {"k": 0}, "k", None),
        ("recommend", {"usr": "7"}, "usr", None),
        ("recommend", b'{"user": "\xff"}', None, None),
        ("recommend", b"", None, None),
        ("recommend", b'{"history": ' + DEEP, "history[0][0]", None),
        ("recommend?k=3", {}, None, None),
        ("recommend?placement=a.b", {}, None, None),
        ("similar", {"item": "unheard-of"}, "item", None),
        ("events", {"events": [GOOD, GOOD | {"time": "soon"}]}, "time", 2),
        ("events", {"events": [GOOD, GOOD, {"user": "u"}]}, "item", 3),
        ("events", {"events": [GOOD, GOOD | {"user": " "}]}, "user", 2),
        ("events", {"events": [GOOD, GOOD | {"item": [1]}]}, "item", 2),
        ("events", {"events": [GOOD | {"answer": "17"}]}, "answer", 1),
        ("events", {"events": [GOOD] * (MAX_ROWS + 1)}, "events", None),
        ("items", {"items": [{"item": "bad-batch"}, {"item": "b", "size": {"eu": 42}, "price": 1}]}, "size", 2),
        ("items", {"items": [{"item": "bad-batch"}, {"item": "b", "title": "x" * 10_001}]}, "title", 2),
        ("items", b'{"items": [{"a": ' + DEEP, None, 1),
        ("withdraw", {"items": "jazz-1"}, "items", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_field_and_row_and_writes_nothing(service, store, route, body, field, row):
    reply = service.ask(f"/v1/{route}", body)
    assert (reply.status, reply.json.get("field"), reply.json.get("row")) == (400, field, row), reply.text
    assert len(reply.json["error"]) < 400
    assert "bad-batch" not in str((stored(store), stored_items(store)))


def test_a_wrong_path_or_method_is_refused_in_json(service):
    missing, wrong = service.ask("/v1/recommend/", {}), service.ask("/v1/forget")
    assert (missing.status, wrong.status, wrong.headers["Allow"]) == (404, 405, "POST")
    assert "/docs" in missing.json["error"] and "/docs" in wrong.json["error"]


def test_a_body_that_windows_saved_is_read(service):
    assert service.ask("/v1/recommend", '{\r\n"user": "7"}\r\n'.encode("utf-8-sig")).json["user"] == "7"


@contextmanager
def begun(service, header, value, path="/v1/recommend"):
    """A request whose body is yet to be sent."""
    with closing(service.connect()) as connection:
        connection.putrequest("POST", path)
        connection.putheader("Authorization", f"Bearer {WRITE}")
        connection.putheader(header, value)
        connection.endheaders()
        yield connection


def test_a_large_body_is_refused_before_its_end(service):
    with begun(service, "Content-Length", MAX_BODY + 1) as declared:
        assert declared.getresponse().status == 413
    with begun(service, "Transfer-Encoding", "chunked") as endless:
        endless.send(b"%x\r\n%s\r\n" % (MAX_BODY + 1, b" " * (MAX_BODY + 1)))
        assert endless.getresponse().status == 413


def sent_together(service, stack, route, body, count):
    """Connections that have each sent this request. Returns them once the first has its reply."""
    connections = [stack.enter_context(closing(service.connect())) for _ in range(count)]
    for connection in connections:
        connection.request("POST", f"/v1/{route}", json.dumps(body), {"Authorization": f"Bearer {WRITE}"})
    assert select.select([connection.sock for connection in connections], [], [], 120)[0]
    return connections


def assert_one_was_too_many(connections):
    replies = [connection.getresponse() for connection in connections]
    outcomes = Counter((reply.status, reply.headers["Retry-After"]) for reply in replies)
    assert outcomes == {(200, None): MOST_PENDING, (503, "1"): 1}


def test_a_worker_full_of_writes_refuses_more_and_still_answers(service, store):
    service.post("withdraw", items=["football-58"])
    with ExitStack() as stack:
        with closing(sqlite3.connect(store)) as another_writer:
            another_writer.execute("BEGIN IMMEDIATE")
            writes = sent_together(service, stack, "restore", {"items": ["football-58"]}, MOST_PENDING + 1)
            assert service.post("recommend", user="7")["items"] and service.ask("/healthz").status == 200
        assert_one_was_too_many(writes)


def test_heavy_requests_wait_for_the_helper_and_no_others_do(service):
    helper = service.helper()
    assert helper.nice() > psutil.Process(service.process.pid).nice() or helper.nice() == 19
    with ExitStack() as stack:
        helper.suspend()
        try:
            heavy = sent_together(service, stack, "recommend", {"k": 10_000}, MOST_PENDING + 1)
            assert service.post("recommend", user="7", filter={"category": "jazz"})["items"]
            assert service.post("events", events=[])["recorded"] == 0 and service.ask("/healthz").status == 200
        finally:
            helper.resume()
        assert_one_was_too_many(heavy)


def test_the_worker_and_its_helper_read_each_others_writes(service):
    def history(**options):
        answer = service.post("recommend", user="bea", **options)
        return {item for interest in answer["interests"] for item in interest["history"]}

    counted = service.metric("events_total")
    service.post("events", events=[{"user": "bea", "item": "jazz-1"}])
    assert history(k=10_000) == {"jazz-1"}
    many = [{"user": "bea", "item": "jazz-2", "time": 1_700_000_000 + second} for second in range(500)]
    assert service.post("events", events=many)["recorded"] == 500
    assert "jazz-2" in history()
    assert service.metric("events_total") == counted + 501
    service.post("forget", user="bea")
    assert history(k=10_000) == history() == set()


def test_search_follows_changed_and_new_titles(service):
    def matches(text):
        return [match["item"] for match in service.post("search", text=text)["items"]]

    old_title = service.post("search", text="baking-5", k=1)["items"][0]["title"]
    rows = [{"item": "baking-5", "title": "Crème brûlée"}, {"item": "fresh", "title": "Creme fraiche"}]
    service.post("items", items=rows)
    assert matches("creme") == ["baking-5", "fresh"] and "baking-5" not in matches(old_title)
    service.post("items", items=[{"item": "baking-5", "title": old_title}])
    service.post("withdraw", items=["fresh"])
    assert matches("creme") == []


def test_a_flood_of_new_connections_is_refused_and_not_queued(service):
    with ExitStack() as stack:
        service.process.send_signal(signal.SIGSTOP)  # So that they all arrive at once.
        try:
            flood = [stack.enter_context(closing(service.connect())) for _ in range(10 * MOST_PENDING)]
            for connection in flood:
                connection.request("POST", "/v1/recommend", b"{}", {"Authorization": f"Bearer {READ}"})
        finally:
            service.process.send_signal(signal.SIGCONT)
        statuses = [connection.getresponse().status for connection in flood]
    assert set(statuses) == {200, 503} and statuses.count(200) <= 2 * MOST_PENDING


def test_events_are_counted_by_the_answer_that_they_quote(service, store):
    home = [service.post("recommend?placement=home", user=user) for user in ("7", "8", "stranger")]
    basket = service.post("similar?placement=basket", item="jazz-1")
    assert len({answer["id"] for answer in home}) == 3
    events = [
        {"user": "eve", "item": own["items"][0]["item"], "type": "Click", "answer": own["id"]} for own in home[:1]
    ]
    events += [{"user": "eve", "item": f"jazz-{number}", "answer": basket["id"]} for number in (30, 31)]
    for _ in "12":
        service.post("events", events=events)
    at = {"bundle": home[0]["bundle"], "placement": "home"}
    counts = [service.metric(f"{name}_total", **at) for name in ("answers", "fallbacks", "degraded", "answer_events")]
    assert counts == [3, 1, 0, 1]
    assert service.metric("answer_events_total", type="click") == 1
    assert service.metric("answer_events_total", placement="basket") == 2
    assert service.metric("bundle_info", bundle=at["bundle"]) == 1 and service.metric("bundle_age_seconds") > 0
    assert service.metric("request_seconds_count", route="/v1/similar", status="200") >= 1
    assert service.wait_for(lambda: service.samples("last_event_age_seconds"))[0].value < 600


def test_a_new_event_counts_as_one_beside_a_repeated_one(service):
    answer = service.post("recommend?placement=mail", user="7")
    view = {"user": "gus", "item": "jazz-1", "type": "view", "time": "2024-03-01"}
    service.post("events", events=[view])
    service.post("events", events=[view, {"user": "gus", "item": "jazz-2", "type": "buy", "answer": answer["id"]}])
    assert service.metric("answer_events_total", placement="mail") == 1
    service.post("events", events=[{"user": "gus", "item": "jazz-3", "answer": answer["id"]}, view])
    assert service.metric("answer_events_total", placement="mail") == 2


def test_an_event_takes_a_quantity_and_an_id(service):
    def history():
        return [item for own in service.post("recommend", user="ida")["interests"] for item in own["history"]]

    bought = {"user": "ida", "item": "jazz-1", "quantity": 2, "id": "ida-1"}
    returned = bought | {"quantity": -1, "id": "ida-2"}
    assert service.post("events", events=[bought, returned, returned])["repeated"] == 1
    assert history() == ["jazz-1"]
    service.post("events", events=[returned | {"id": "ida-3"}])
    assert history() == []


def test_without_the_store_answers_are_degraded_and_writes_refused(service, store):
    service.post("withdraw", items=["football-59"])
    away = Sqlite(Path(store).parent)
    away.stop()
    try:
        assert service.post("recommend?placement=outage", user="7")["degraded"]
        assert service.ask("/v1/events", {"events": [GOOD]}).status == 503
    finally:
        away.start()
    assert service.metric("degraded_total", placement="outage") == 1
    service.wait_for(lambda: not service.post("recommend")["degraded"])


def test_callers_cannot_make_labels_without_end(service):
    for number in range(60):
        service.post(f"recommend?placement=p{number}", k=1)
        service.ask(f"/nowhere-{number}")
    placements = {sample.labels["placement"] for sample in service.samples("answers_total")}
    assert len(placements) == 51 and "other" in placements
    assert "nowhere" not in service.ask("/metrics").text


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def opened(browser, service, path, width=1280):
    """The page must then have thrown nothing, and asked for nothing beyond the service."""
    page, faults = browser.new_page(viewport={"width": width, "height": 900}), []
    page.set_default_timeout(120_000), expect.set_options(timeout=60_000)
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda own: own.type == "error" and "status of 40" not in own.text and faults.append(own.text))
    page.on("request", lambda own: own.url.startswith((service.url, "data:")) or faults.append(own.url))
    page.goto(service.url + path)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()
    assert faults == []


def test_the_routes_page_works_offline(service, browser):
    with opened(browser, service, "/docs") as page:
        expect(page.locator(".opblock")).to_have_count(len(service.ask("/openapi.json").json["paths"]))
        page.click("button.authorize")
        page.fill(".auth-container input", READ)
        page.click(".auth-container button.authorize")
        page.click("button.btn-done")
        page.click("#operations-read-similar .opblock-summary-control")
        expect(page.locator("#operations-read-similar")).to_contain_text(service.post("search")["items"][0]["item"])


def shown(page):
    page.wait_for_selector("#answer[aria-busy=false]", state="attached")
    lines = "lines => lines.map(line => [line.value, line.querySelector('.title').title])"
    return [item for _, item in sorted(page.eval_on_selector_all("#answer ol li", lines))]


def test_the_page_to_try_it(service, browser):
    def copied():
        """What the page's curl line gets."""
        keyed = {"POLYREC_READ_KEY": READ, "PATH": "/usr/bin:/bin"}
        text = subprocess.check_output(["sh", "-c", page.inner_text("#curl")], env=keyed, stderr=subprocess.DEVNULL)
        return [own["item"] for own in json.loads(text)["items"]]

    def add_rule(value, button):
        page.fill("#attribute", "category")
        page.fill("#value", value)
        page.click(f"#rule button[value={button}]")

    with opened(browser, service, "/", width=320) as page:
        expect(page.locator("#error")).to_have_text("Enter the read key above.")
        page.fill("#key", READ)
        page.press("#key", "Enter")
        for word in "saxophone", "telescope":
            page.fill("#search", word)
            expect(page.locator("#matches button span").filter(has_not_text=word)).to_have_count(0)
            page.locator("#matches button", has_text=word).first.click()
        assert {"jazz", "astronomy"} <= {item.partition("-")[0] for item in shown(page)}
        assert shown(page) == copied() and READ not in page.inner_text("body")
        add_rule("baking", "filter")
        assert {item.partition("-")[0] for item in shown(page)} == {"baking"}
        page.click("#rules button")
        before = shown(page)
        page.fill("#by", "100")
        add_rule("astronomy", "boost")
        assert shown(page) == copied() and str(shown(page)).count("astronomy") > str(before).count("astronomy")
        page.fill("#by", "50")
        page.press("#by", "Enter")
        assert page.locator("#rules button").all_inner_texts() == ["Boost by 50: category = astronomy ×"]
        page.evaluate("void (navigator.clipboard.writeText = () => Promise.reject(new Error('denied')))")
        page.click("#copy")
        expect(page.locator("#copy")).to_have_text("Selected: now copy it")
        page.fill("#user", "it's <b>$(nobody)</b>")
        assert shown(page) == copied() and "<b>$(nobody)</b>" in page.inner_text("#notes")
        page.fill("#user", "7")
        assert shown(page) == copied() and "weight" in page.inner_text(".interest h3")


def test_the_page_has_rows_and_keeps_its_picks_in_its_address(service, browser):
    def unlock():
        page.fill("#key", READ)
        page.press("#key", "Enter")

    def chips():
        return page.locator("#picked button, #rules button")

    with opened(browser, service, "/#item=jazz-7&rule=cut-short", width=320) as page:
        unlock()
        picked = f"{planted.title_of('jazz-7')} ×"
        expect(chips()).to_have_text([picked])
        expect(page.locator("#home h3")).to_have_text(
            [row["heading"] for row in service.post("rows", history=["jazz-7"])["rows"]]
        )
        page.fill("#attribute", "category")
        page.fill("#value", "BAKING")
        expect(page.locator("#values option")).to_have_count(1)
        page.click("#rule button[value=filter]")
        page.reload()
        unlock()
        expect(chips()).to_have_text([picked, "Only category = baking ×"])
        assert {item.partition("-")[0] for item in shown(page)} == {"baking"} and READ not in page.url

        page.fill("#attribute", "colour")
        page.fill("#value", "red")
        page.click("#rule button[value=filter]")
        expect(page.locator("#rule-error")).to_contain_text("This cannot be used: 'colour' is not one of")
        page.go_back()
        expect(page.locator("#rule-error")).to_be_hidden()
        expect(chips()).to_have_count(2)

        page.route("**/v1/rows", lambda _: None)  # It is never answered.
        page.click("#rules button")
        page.wait_for_function("() => getComputedStyle(home, '::after').visibility === 'visible'")


def test_titles_stay_text_on_the_page(service, browser):
    title, held = '<img src=x onerror="throw 1"> Tom & Jerry\'s', service.post("search", text="jazz-4", k=1)["items"][0]
    service.post("items", items=[{"item": "jazz-4", "title": title}])
    with opened(browser, service, "/") as page:
        page.fill("#key", READ)
        page.press("#key", "Enter")
        page.fill("#search", "jerrys")
        page.locator("#matches button", has_text=title).click()
        assert shown(page) and title in page.inner_text("#picked") and title in page.inner_text(".interest summary")
        assert f"because of {title}" in page.inner_text("#answer") and page.locator("img").count() == 0
    service.post("items", items=[{"item": "jazz-4", "title": held["title"]}])


def test_no_request_from_the_document_fails_the_service(service, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", "--seed=1"]
    command += [f"--header=Authorization: Bearer {WRITE}", "--max-examples=12", "--phases=examples,fuzzing"]
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    before = service.metric("request_seconds_count")
    result = subprocess.run([*command, f"--checks={checks}"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert service.metric("request_seconds_count") > before + 100


def test_the_log_and_the_command_line_hold_no_key_and_no_user(service):
    service.post("events", events=[{"user": "private-person", "item": "jazz-1"}])
    service.ask("/v1/events", {"events": [{"user": "private-person"}]})
    service.ask(f"/{WRITE}")
    assert service.logged("Ready")
    everything = service.log.read_text() + str(service.process.args) + service.ask("/metrics").text
    assert not any(secret in everything for secret in (READ, WRITE, "private-person"))


@pytest.mark.parametrize(
    ("flags", "keys", "says"),
    [
        (["--host", "0.0.0.0"], {"WRITE": "w"}, "needs a key"),
        (["--host", "0.0.0.0"], {"READ": " , "}, "needs a key"),
        ([], {"READ": "a,same", "WRITE": "same"}, "share a key"),
        (["--cors-origin", "*"], {}, "not an origin"),
        (["--triton", "127.0.0.1:1"], {"WRITE": "w"}, "--store"),
    ],
)
def test_an_unsafe_start_is_refused(flags, keys, says, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for right in "READ", "WRITE":
        monkeypatch.setenv(f"POLYREC_{right}_KEY", keys.get(right, ""))
    assert says in refusal("retrieval-client", "serve", "--port=0", *flags)


def test_a_taken_port_is_refused(service):
    assert "already in use" in refusal("retrieval-client", "serve", "--port", service.port)
