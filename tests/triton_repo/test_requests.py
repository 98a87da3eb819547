"""Requests as callers in other languages send them, with no client of ours to check them first."""

import asyncio
import json
import queue
import urllib.request

import numpy as np
import pytest
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from client import AsyncClient, Client
from client.connection import infer_inputs
from retrieval import Recommender
from retrieval.errors import QueryError
from tests.servers import address


@pytest.fixture(scope="module", params=["default", "paper"], ids=["five steps", "one step"])
def either(server, request):
    with InferenceServerClient(address(server(request.param))) as client:
        yield client


@pytest.fixture(scope="module")
def triton(server):
    with InferenceServerClient(address(server("default"))) as client:
        yield client


def request(*texts):
    return infer_inputs({"query": np.array([[text] for text in texts], object)})


def items(answer):
    return [item["item"] for item in json.loads(answer)["items"]]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (request(b"{"), "Bad query"),
        (request(b"\xff"), "Bad query"),
        (request(b'{"k": 10001}'), "`k`.*10000"),
        (request(b'{"user": true}'), "`user`.*str"),
        (request(b'{"colour": "red"}'), "`colour`"),
        (request(json.dumps({"history": ["a"] * 10_001})), "`history`.*10000"),
        (infer_inputs({"query": np.array([[b"{}", b"{}"]], object)}), "shape.*'query'"),
        (infer_inputs({"query": np.array([[1.5]], np.float32)}), "'query'.*FP32"),
        (infer_inputs({"user": np.array([[b"7"]], object)}), "'user'"),
    ],
)
def test_a_malformed_request_is_told_its_field_and_the_server_goes_on(triton, inputs, cause):
    with pytest.raises(InferenceServerException, match=cause) as refusal:
        triton.infer("polyrec", inputs)
    assert "INVALID_ARGUMENT" in refusal.value.status()
    assert len(items(triton.infer("polyrec", request(b'{"k": 3}')).as_numpy("answer")[0, 0])) == 3


def test_a_bad_request_fails_alone_within_a_batch(triton, recommender):
    def batches():
        (lookup,) = [m for m in triton.get_inference_statistics().model_stats if m.name.startswith("lookup")]
        return lookup.execution_count

    before, results = batches(), queue.Queue()
    for user in range(200):
        text = json.dumps({"user": str(user), "k": 5 if user % 10 else -1, "interests": user % 7 + 1})
        triton.async_infer(
            "polyrec", request(text), lambda result, error, user=user: results.put((user, result, error))
        )
    for user, result, error in (results.get(timeout=60) for _ in range(200)):
        if user % 10:
            expected = recommender.recommend(user, k=5, interests=user % 7 + 1)
            assert items(result.as_numpy("answer")[0, 0]) == [item.item for item in expected.items]
        else:
            assert "`k`" in error.message()
    assert batches() - before < 180, "nothing was batched"


def test_one_request_can_hold_many_queries(triton):
    answers = triton.infer("polyrec", request(*(json.dumps({"k": k}) for k in range(1, 65)))).as_numpy("answer")
    assert [len(items(answer)) for answer in answers[:, 0]] == list(range(1, 65))


def test_a_bad_row_is_named_and_the_others_are_answered(either):
    texts = [b'{"k": 3}', b'{"k": 0}', b'{"user": "7", "k": 4}', b'{"filter": {"colour": "red"}}', b"{"]
    answers = [json.loads(text) for text in either.infer("polyrec", request(*texts)).as_numpy("answer")[:, 0]]
    assert [len(answers[row]["items"]) for row in (0, 2)] == [3, 4]
    for row, cause in {1: "`k`", 3: "colour", 4: "Bad query"}.items():
        assert cause in answers[row]["error"]
        assert f"row {row} " in answers[row]["error"]
    assert [answers[row].get("field") for row in (1, 3, 4)] == ["k", "filter", None]
    with pytest.raises(InferenceServerException, match="row 0 "):
        either.infer("polyrec", request(b"{", b"{"))


@pytest.mark.parametrize("kind", ["default", "paper"], ids=["five steps", "one step"])
def test_a_clients_error_has_the_field_that_it_has_in_process(server, made, kind):
    bad = {"filter": {'colour {"field": "k"}': "red"}}
    with pytest.raises(QueryError) as in_process:
        Recommender.load(made(kind).bundle).recommend("7", **bad)

    async def ask_in_a_loop():
        async with AsyncClient(address(server(kind)), timeout=60) as client:
            await client.recommend("7", **bad)

    with Client(address(server(kind)), timeout=60) as client:
        with pytest.raises(QueryError) as alone:
            client.recommend("7", **bad)
        with pytest.raises(QueryError) as many:
            client.recommend_many(["7", "8"], **bad)
    with pytest.raises(QueryError) as in_a_loop:
        asyncio.run(ask_in_a_loop())
    assert [caught.value.field for caught in (in_process, alone, many, in_a_loop)] == ["filter"] * 4
    assert str(alone.value) == str(in_process.value)


def test_a_heavy_request_is_served_in_slices_between_the_light_ones(either):
    texts = [json.dumps({"user": str(user), "k": 10_000, "interests": user % 12 + 1}) for user in range(64)]
    results, passed = queue.Queue(), 0
    either.async_infer("polyrec", request(*texts), lambda result, error: results.put(error or result))
    while results.empty():
        either.infer("polyrec", request(b'{"user": "7"}'))
        passed += 1
    assert passed >= 5  # Served whole, it lets two at most come by.
    answers = results.get().as_numpy("answer")[:, 0]
    for row in (0, 11, 63):
        assert items(answers[row]) == items(either.infer("polyrec", request(texts[row])).as_numpy("answer")[0, 0])


def test_http_and_metrics(server, recommender):
    at = server("default")
    body = {"inputs": [{"name": "query", "datatype": "BYTES", "shape": [1, 1], "data": ['{"user": "7", "k": 5}']}]}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    reply = json.load(direct.open(f"http://{at.host}:{at.http}/v2/models/polyrec/infer", json.dumps(body).encode()))
    assert items(reply["outputs"][0]["data"][0]) == [item.item for item in recommender.recommend(7, k=5).items]
    assert (
        b'nv_inference_request_success{model="polyrec"' in direct.open(f"http://{at.host}:{at.metrics}/metrics").read()
    )


def test_callers_cannot_change_the_server(triton):
    with pytest.raises(InferenceServerException, match="restricted"):
        triton.update_log_settings({"log_verbose_level": 1})
