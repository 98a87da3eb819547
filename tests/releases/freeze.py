"""Freeze a release's formats, from generated data: python -m tests.releases.freeze tests/releases/VERSION

Run it when a format version rises. Folders that are there already never change.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import redis

from retrieval import Recommender, Store
from tests import planted, shop, stores
from tests.commands import run

ITEMS = [item for item in planted.ITEMS if int(item.partition("-")[2]) % 6 == 5]
SMALL = ["--set=steps=40", "--set=dim=8", "--set=window=6", "--set=batch=16", "--set=check_every=20"]
QUERIES = [
    {"user": "7"},
    {"user": "8"},
    {"user": "new", "weights": "decay"},
    {"user": "stranger"},
    {"history": [["jazz-5", shop.END]], "filter": {"category": {"!=": "jazz"}}, "order": "score"},
    {"user": "9", "about": ["jazz-5"], "offset": 2, "max_per": {"category": 4}, "show": ["category"]},
    {"user": "guest"},
    {"context": {"country": "France"}},
]


def kinds(scratch):
    vectors = ["--item-vectors", planted.write_vectors(scratch / "vectors.npz", ITEMS)]
    countries = [(user, ("France", "Norway", "Peru")[user % 3]) for user in range(90)]
    users = planted.write_csv(scratch / "users.csv", ["user", "country"], countries)
    return {
        "mip": ["--features=category,title", "--users", users],
        "mip-shop": [
            *vectors,
            "--with-ids",
            *shop.FLAGS,
            "--repeats",
            "--trending",
            "--store",
            scratch / "store.sqlite",
        ],
        "mip-paper": ["--preset=paper", "--set=heads=2"],
        "hierec": [*vectors, "--model=hierec", "--set=attention=4"],
        "hierec-paper": [
            "--model=hierec",
            "--preset=paper",
            *(f"--set={n}=2" for n in ("word_dim", "entity_dim", "heads", "attention")),
        ],
    }


def write_to(store):
    store.record_many([("7", "baking-11", shop.END + 1, "view"), ("new", "jazz-17", shop.END + 2), ("8", "jazz-5", 1)])
    order = [
        ("guest", "baking-17", shop.END + 3, "buy", 3, "order-1"),
        ("guest", "baking-17", shop.END + 4, None, -1, "back-1"),
    ]
    store.record_many(order)
    store.merge("guest", into="10")
    store.withdraw(["jazz-59", "baking-5"])
    store.forget("8")
    store.update_items([{"item": "jazz-11", "category": "baking"}, {"item": "jazz-99", "title": "Bebop piano"}])


def answers(bundle, store):
    recommender = Recommender.load(bundle, store=store)
    return [msgspec.to_builtins(recommender.recommend(k=5, **query)) for query in QUERIES]


def redis_keys(location):
    with redis.Redis.from_url(location, decode_responses=True) as client:
        read = {
            "hash": client.hgetall,
            "set": lambda key: sorted(client.smembers(key)),
            "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
        }
        return {key: [client.type(key), read[client.type(key)](key)] for key in sorted(client.keys())}


def main(folder, scratch):
    folder.mkdir()
    events = (event for event in shop.events(users=90) if event[1] in ITEMS)
    log = planted.write_csv(scratch / "log.csv", ["user", "item", "time", "action"], events)
    write_to(Store(scratch / "store.sqlite"))
    recorded = {}
    for kind, flags in kinds(scratch).items():
        own = folder / kind
        run(
            "retrieval-train",
            "fit",
            log,
            "--items",
            planted.write_items(scratch / "items.csv"),
            *SMALL,
            *flags,
            "--out",
            own / "run",
        )
        run("retrieval-export", "--run", own / "run", "--out", own / "bundle", "--triton-out", scratch / "triton")
        # A bundle that is served takes note of its store's path, so a copy answers.
        recorded[kind] = answers(shutil.copytree(own / "bundle", scratch / kind), scratch / "store.sqlite")
    with (
        closing(sqlite3.connect(scratch / "store.sqlite")) as db,
        closing(sqlite3.connect(folder / "store.sqlite")) as copy,
    ):
        db.backup(copy)
    with stores.Redis(scratch) as server:
        write_to(Store(server.location))
        (folder / "redis.json").write_text(json.dumps(redis_keys(server.location), indent=1) + "\n")
    (folder / "answers.json").write_text(json.dumps({"queries": QUERIES, "answers": recorded}) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(sys.argv[1]), Path(name))
