"""The examples of the README and the manual run, on a generated shop. Those marked `bash` start servers or call one."""

import json
import os
import re
import shlex
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests import planted, shop
from tests.commands import run
from tests.releases.surface import commands
from tests.servers import port_flags, started
from tests.service import WRITE, serving

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def polyrec_lines(text):
    text = text.replace("\\\n", "")
    return [
        shlex.split(line, comments=True) for line in re.findall(r"(?:^|--no-python )(retrieval-.*)", text, re.MULTILINE)
    ]


def run_line(words):
    run(*words, *["--set=steps=3", "--set=batch=8"] * (words[1:2] in (["fit"], ["evaluate"], ["candidates"])))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The files that the examples name, a run and a bundle of them, and a server."""
    folder, number = tmp_path_factory.mktemp("manual"), {item: 1000 + n for n, item in enumerate(planted.ITEMS)}
    events = [(user, number[item], time, action, 1) for user, item, time, action in shop.events(users=60)]
    header = ["user_id", "item_id", "time", "action", "quantity"]
    planted.write_csv(folder / "events.csv", header, events)
    planted.write_csv(folder / "today.csv", header, [(user, 1004, shop.END, "buy", 1) for user in range(20)])
    products = [(n, planted.title_of(i), planted.genre_of(i), shop.price_of(i), "yes") for i, n in number.items()]
    countries = [(user, ("France", "Norway")[user % 2]) for user in range(60)]
    planted.write_csv(folder / "users.csv", ["user_id", "country"], countries)
    header = ["item_id", "title", "category", "price", "in_stock"]
    planted.write_csv(folder / "products.csv", header, products)
    planted.write_csv(folder / "new.csv", header, [(2000, "Bebop piano", "jazz", 3, "yes")])
    for name in ("MINDsmall_train", "MINDsmall_dev"):
        planted.write_mind(folder / name, planted.ITEMS[::3], users=20)
    own = folder / "artifacts"
    run_line(
        ["retrieval-train", "fit", folder / "events.csv", "--items", folder / "products.csv", "--out", own / "run"]
    )
    run("retrieval-export", "--run", own / "run", "--out", own / "bundle")
    port, flags = port_flags()
    with started(own / "bundle", ports=(port, flags)):
        yield folder, {"grpc": port, "http": flags[1].partition("=")[2]}


# Operating comes last, since it deploys another bundle.
@pytest.mark.parametrize("page", sorted(PAGES, key=lambda page: page.stem == "operating"), ids=lambda page: page.stem)
def test_the_examples_run(site, page, tmp_path, monkeypatch):
    folder, ports = site
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "site"))
    for language, text in blocks(page, "sh", "python"):
        if "Client(" in text and "Store()" in text:  # It is to write to the store that the server reads.
            monkeypatch.setenv("POLYREC_STORE", str(folder / "artifacts/store.sqlite"))
        text = text.replace("localhost:8001", f"127.0.0.1:{ports['grpc']}")
        if language == "python":
            exec(text, {})
        elif text.startswith("curl"):
            _, address, _, body = shlex.split(text.replace("localhost:8000", f"http://127.0.0.1:{ports['http']}"))
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, body.encode()) as reply:
                assert len(json.loads(json.load(reply)["outputs"][0]["data"][0])["items"]) == 3
        else:
            for words in polyrec_lines(text):
                if words != ["retrieval-server"]:
                    run_line([*words, *[f"--grpc-port={ports['grpc']}"] * ("deploy" in words)])


@pytest.mark.parametrize("path", ["in process", "triton"])
def test_the_readmes_curl_lines(site, path, tmp_path):
    (folder, ports), (lines,) = site, [text for _, text in blocks(PAGES[0], "bash") if "/v1/events" in text]
    flags = ["--bundle", folder / "artifacts/bundle", "--store", tmp_path / "store.sqlite"]
    if path == "triton":
        flags = ["--triton", f"127.0.0.1:{ports['grpc']}", "--store", folder / "artifacts/store.sqlite", "--timeout=60"]
    with serving(*flags) as service:
        script = 'curl() { command curl --silent --write-out "\\n" "$@"; }\n' + lines.replace("8080", str(service.port))
        keyed = {"POLYREC_WRITE_KEY": WRITE, "PATH": os.environ["PATH"]}
        replies = subprocess.check_output(["bash", "-c", script], env=keyed).splitlines()
        receipt, added, page, forgotten = map(json.loads, replies)
        assert (receipt["recorded"], added, forgotten) == (1, {"changed": 1}, {"erased": 1})
        assert [own["rank"] for own in page["items"]] == [6, 7, 8, 9, 10] and not page["fallback"]
        assert all(own["item"] == "new-1" or int(own["item"]) >= 1300 for own in page["items"])
        assert service.post("recommend", user="ada")["fallback"]
        assert [len(row["items"]) for row in service.post("rows", user=42, rows=2, per_row=3)["rows"]] == [3, 3]
        new = service.post("recommend", history=["1301"], allow=["new-1"])["items"]
        assert [own["title"] for own in new] == ["Bebop piano"]
        assert service.ask("/readyz").json == {"status": "ready", "bundle": service.post("recommend")["bundle"]}
        rules = {"about": ["1301"], "boost": [{"filter": {"category": "jazz"}, "by": 2}], "pin": {"1001": 1}}
        first = service.post("recommend", **rules, history=[["1302", None]], show=["category"])["items"][0]
        assert (first["item"], first["attributes"]) == ("1001", {"category": "football"})
        assert service.ask("/v1/recommend", {"filter": {"colour": "red"}}).status == 400
        if path == "in process":
            refused = service.ask("/v1/items", {"items": [{"item": 1001}, {"item": 1002, "price": "cheap"}]})
            assert (refused.status, refused.json["field"], refused.json["row"]) == (400, "price", 2)
            assert len(service.post("rank", candidates=[1001, 1002], history=[1003], exclude=[1002])["items"]) == 1
        assert service.ask("/v1/similar", {"item": "1301"}).status == (501 if path == "triton" else 200)


def test_the_other_examples_name_real_flags():
    known = {words: {name for flag in own.params for name in flag.opts} for words, own in commands()}
    lines = [words for page in PAGES for _, text in blocks(page, "bash") for words in polyrec_lines(text)]
    assert lines
    for words in lines:
        assert {word for word in words if word.startswith("-")} <= known.get(" ".join(words[:2]), known[words[0]])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
        file = page.parent / target if target else page
        assert file.exists()
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for name in re.findall(r"`((?:retrieval|training|client|export|triton_repo|tests|benchmarks)/[\w./]*)`", text):
        assert (ROOT / name).exists()
