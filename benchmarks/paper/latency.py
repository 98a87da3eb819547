"""The paper's Table 12: the time of one query, and how much of it is clustering.

    python -m benchmarks.paper.latency RUN BUNDLE

The paper's set-up is eager PyTorch with scikit-learn's Ward, and ends at the interests. Polyrec's three paths run the
same model, and go on to retrieve 50 items. The queries are for users whose history fills the window. It needs Triton.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from sklearn.cluster import AgglomerativeClustering
from typer import Argument

from benchmarks.tables import print_markdown
from benchmarks.timing import cycling, time_in_turns
from client.connection import Endpoint
from client.paths import Ensemble, Steps
from retrieval.engine import Engine
from retrieval.kernels import directions, membership
from retrieval.model.networks import Tensors
from retrieval.pipeline.encode import windows
from retrieval.pipeline.history import HistoryBatch
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app
from tests.servers import address, triton
from training.run import Run
from triton_repo.repository import Layout, link_repository

_USERS = 500

app = make_app(__doc__)


@app.command()
def main(
    run: Annotated[Path, Argument(help="A run of MIP's preset `paper`.")],
    bundle: Annotated[Path, Argument(help="The bundle that was exported from that run.")],
) -> None:
    """Time one query in the paper's set-up, and on each of Polyrec's three paths."""
    torch.set_num_threads(1)
    eager = Run.load(run).engine()
    in_process = open_engine(bundle, "cpu")
    histories = in_process.bundle.histories
    users = np.flatnonzero(histories.lengths() >= in_process.bundle.spec.window)[:_USERS]
    queries = [Query(user=user) for user in histories.users.take(users)]
    first_tensors = eager.tensors(_history_of(eager, queries[0]))
    with tempfile.TemporaryDirectory() as scratch:
        link_repository(bundle, Path(scratch), Layout(fused=True))
        with triton(Path(scratch)) as listening:
            server = Ensemble(Endpoint(address(listening), timeout=5, tls=None))
            works = {
                "The paper's set-up, without retrieval": cycling(partial(_as_published, eager), queries),
                "Its clustering alone": lambda _: _scikit_ward(eager, first_tensors),
                "In process": cycling(in_process.answer, queries),
                "Triton, the ensemble": cycling(server.answer, queries),
                "Triton, the networks alone": cycling(Steps(server, bundle).answer, queries),
            }
            timings = time_in_turns(works, rounds=10)
    rows = [[name, f"{timing.mean:.2f} ({timing.std:.2f})", f"{timing.p50:.2f}"] for name, timing in timings.items()]
    print_markdown(["Milliseconds", "Mean (std)", "p50"], rows)


def _as_published(eager: Engine, query: Query) -> Tensors:
    """Compute one user's interests as the paper does."""
    tensors = windows(eager.bundle, _history_of(eager, query))
    tensors |= eager.networks.run("encoder", tensors)
    tensors |= _scikit_ward(eager, tensors)
    return eager.networks.run("weights", tensors)


def _history_of(engine: Engine, query: Query) -> HistoryBatch:
    _, histories = engine.look_up([query])
    return HistoryBatch.of(histories)


def _scikit_ward(eager: Engine, tensors: Tensors) -> Tensors:
    """Cluster the events of a batch of one user with scikit-learn, and return their `membership`."""
    spec = eager.bundle.spec
    clustered_on = spec.inputs("clustering")[0]
    points = directions(tensors[clustered_on][0], spec.dim)
    labels = AgglomerativeClustering(n_clusters=spec.interests).fit_predict(points)
    return {"membership": membership(labels[None], spec.interests)}


if __name__ == "__main__":
    run_app(app)
