"""Table 12, one query at a time: python -m benchmarks.paper.latency RUN BUNDLE

The paper's set-up is eager PyTorch with scikit-learn's Ward, and ends at the interests. Polyrec's three paths run the
same model, and go on to retrieve 50 items.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import typer
from sklearn.cluster import AgglomerativeClustering

from benchmarks.tables import print_markdown
from benchmarks.timing import in_turns
from client.connection import Endpoint
from client.paths import Ensemble, Steps
from retrieval.engine import Engine
from retrieval.kernels import directions, membership
from retrieval.model.networks import Tensors
from retrieval.pipeline.encode import windows
from retrieval.pipeline.history import HistoryBatch
from retrieval.query import Query
from retrieval.recommender import open_engine
from tests.servers import address, triton
from training.run import Run
from triton_repo.repository import Layout, link_repository

_USERS = 500


def scikit_ward(eager: Engine, tensors: Tensors) -> Tensors:
    spec = eager.bundle.spec
    points = directions(tensors[spec.inputs("clustering")[0]][0], spec.dim)
    labels = AgglomerativeClustering(n_clusters=spec.interests).fit_predict(points)
    return {"membership": membership(labels[None], spec.interests)}


def as_published(eager: Engine, query: Query) -> Tensors:
    tensors = windows(eager.bundle, HistoryBatch.of(eager.look_up([query])[1]))
    tensors |= eager.networks.run("encoder", tensors)
    return eager.networks.run("weights", tensors | scikit_ward(eager, tensors))


def main(run: Path, bundle: Path) -> None:
    torch.set_num_threads(1)
    eager, local = Run.load(run).engine(), open_engine(bundle, "cpu")
    histories = local.bundle.histories
    full = np.flatnonzero(histories.lengths() >= local.bundle.spec.window)[:_USERS]
    queries = [Query(user=user) for user in histories.users.take(full)]
    given = eager.tensors(HistoryBatch.of(eager.look_up(queries[:1])[1]))
    with tempfile.TemporaryDirectory() as scratch:
        link_repository(bundle, Path(scratch), Layout(fused=True))
        with triton(Path(scratch)) as at:
            server = Ensemble(Endpoint(address(at), 5, None))
            paths = {
                "The paper's set-up, without retrieval": lambda query: as_published(eager, query),
                "Its clustering alone": lambda query: scikit_ward(eager, given),
                "In process": local.answer,
                "Triton, the ensemble": server.answer,
                "Triton, the networks alone": Steps(server, bundle).answer,
            }
            works = {name: lambda n, path=path: path(queries[n % len(queries)]) for name, path in paths.items()}
            timed = in_turns(works, rounds=10)
    print_markdown(
        ["Milliseconds", "Mean (std)", "p50"],
        ([name, f"{own.mean:.2f} ({own.std:.2f})", f"{own.p50:.2f}"] for name, own in timed.items()),
    )


if __name__ == "__main__":
    typer.run(main)
