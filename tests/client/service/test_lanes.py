"""Which requests count as heavy, and the order in which requests are run."""

import asyncio
import json
import threading
import time

import pytest

from client.service.lanes import MOST_TOGETHER, Lane, QuickThread
from client.service.weight import HEAVY, weigh

BOOST = {"filter": {"category": "jazz"}, "by": 2}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("recommend", {"user": 7}),
        ("recommend", {"user": "7", "k": 100, "history": ["jazz-1"] * 50, "now": time.time() + 86_400}),
        ("recommend", {"k": 20, "offset": 20, "filter": {"price": {"<": 5}}, "boost": [BOOST], "max_per": {"a": 2}}),
        ("rank", {"candidates": ["jazz-1"] * 200}),
        ("events", {"events": [{"user": "7", "item": "jazz-1", "time": "2024-03-01T10:00"}] * 20}),
    ],
)
def test_the_requests_of_a_page_are_light(route, body):
    assert weigh(f"/v1/{route}", json.dumps(body).encode()) < HEAVY


@pytest.mark.parametrize(
    "body",
    [
        b'{"k": 1000}',
        b'{"\\u006b": 1000}',
        b'{"k": 1, "k": 1000}',
        b'{"offset": 1000}',
        b'{"k": 1%s}' % (b"0" * 400),
        b'{"clustering": "spectral"}',
        b'{"interests": 50, "k": 100}',
        b'{"now": "2020-01-01"}',
        b'{"user": 7, "about": {"a": 1}}',
        json.dumps({"boost": [BOOST] * 10}).encode(),
        json.dumps({"exclude": list(range(2000))}).encode(),
        b'{"history": ' + b"[" * 4000,
    ],
    ids=lambda body: body[:30].decode(),
)
def test_costly_requests_are_heavy_however_they_are_written(body):
    assert weigh("/v1/recommend", body) >= HEAVY


def test_a_light_request_waits_for_one_of_many_heavier_ones():
    lane = Lane(QuickThread(), max_pending=10)
    order = []

    async def main():
        weights = [1.5] * 10 + [0.1]
        await asyncio.gather(*(lane.run(weight, lambda weight=weight: order.append(weight)) for weight in weights))

    asyncio.run(main())
    assert order == [1.5, 0.1] + [1.5] * 9


def test_light_requests_that_wait_are_run_together_and_a_lone_one_by_itself():
    lane = Lane(QuickThread(), max_pending=100)
    batches = []

    def doubled(numbers):
        batches.append(numbers)
        return [2 * number for number in numbers]

    async def main():
        alone = await lane.run_together(0, doubled, 50)
        light = [lane.run_together(0.1, doubled, number) for number in range(MOST_TOGETHER + 3)]
        heavier = [lane.run_together(1.5, doubled, number) for number in (60, 61)]
        return [alone, *await asyncio.gather(*light, lane.run(0, lambda: "other"), *heavier)]

    assert asyncio.run(main()) == [100, *range(0, 2 * (MOST_TOGETHER + 3), 2), "other", 120, 122]
    assert sorted(map(len, batches)) == [1, 1, 1, 3, MOST_TOGETHER]


def test_a_query_that_is_stuck_leaves_the_event_loop_free():
    lane = Lane(QuickThread(), max_pending=1)
    started = threading.Event()
    loop_has_run = threading.Event()

    def stuck_query():
        started.set()
        return loop_has_run.wait(30)

    async def main():
        query = asyncio.create_task(lane.run(0, stuck_query))
        await asyncio.to_thread(started.wait)
        await asyncio.sleep(0.01)
        loop_has_run.set()
        return await query

    assert asyncio.run(main())
