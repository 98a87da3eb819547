"""Two minutes of 16 callers, with one request in ten malformed: `python -m benchmarks.soak BUNDLE`."""

import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from tritonclient.utils import InferenceServerException

from client.commands.bench import sample_queries
from client.connection import Endpoint, infer_inputs
from client.paths import Ensemble
from retrieval.answer import Answer
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.wire import ENSEMBLE, QUERY, text_column
from tests.servers import address, triton
from triton_repo.repository import Layout, link_repository

SECONDS, CALLERS, SAMPLES = 120, 16, 8
MOST_GROWTH = 1.02
MALFORMED = [
    text_column([b"{"]),
    text_column([b'{"k": 10001}']),
    text_column([b'{"history": [' + b'"a",' * 10_000 + b'"a"]}']),
    text_column([b'{"clustering": "magic"}']),
    np.array([[b"{}", b"{}"]], object),
    np.zeros((1, 1), np.float32),
]


def agree(one: Answer, other: Answer) -> bool:
    scores = [{item.item: item.score for item in answer.items} for answer in (one, other)]
    return scores[0].keys() == scores[1].keys() and all(abs(s - scores[1][i]) <= 1e-4 for i, s in scores[0].items())


def call(server: Ensemble, cases: list[tuple[Query, Answer]], seed: int, until: float) -> Counter[str]:
    draw, outcomes = random.Random(seed), Counter[str]()
    while time.monotonic() < until:
        if draw.random() >= 0.1:
            query, expected = draw.choice(cases)
            outcomes["right" if agree(server.answer(query), expected) else "WRONG"] += 1
            continue
        try:
            server.triton.infer(ENSEMBLE, infer_inputs({QUERY: draw.choice(MALFORMED)}))
            outcomes["WRONG"] += 1
        except InferenceServerException as error:
            outcomes["refused" if "INVALID_ARGUMENT" in error.status() else "WRONG"] += 1
    return outcomes


def main(bundle: Path) -> None:
    local = open_engine(bundle)
    cases = [(query, local.answer(query)) for query in sample_queries(local, Query())]
    with tempfile.TemporaryDirectory() as scratch:
        link_repository(bundle, Path(scratch), Layout(fused=True, workers=2))
        with triton(Path(scratch)) as at, ThreadPoolExecutor(CALLERS) as pool:
            server, until = Ensemble(Endpoint(address(at), 5, None)), time.monotonic() + SECONDS
            callers = [pool.submit(call, server, cases, seed, until) for seed in range(CALLERS)]
            megabytes = []
            for _ in range(SAMPLES):
                time.sleep(SECONDS / SAMPLES)
                family = psutil.Process().children(recursive=True)
                megabytes.append(round(sum(process.memory_full_info().pss for process in family) / 1e6))
            outcomes = sum((caller.result() for caller in callers), Counter[str]())
    print(f"{dict(outcomes)}, {outcomes.total() / SECONDS:,.0f} requests a second")
    print(f"The server's memory every {SECONDS // SAMPLES} s, in MB: {megabytes}")
    sys.exit(int(outcomes["WRONG"] > 0 or megabytes[-1] > MOST_GROWTH * megabytes[1]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
