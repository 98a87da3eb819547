"""The least that a query could cost: the networks, Ward and the search, in a loop with nothing between them."""

from collections.abc import Callable, Sequence

import numpy as np

from retrieval.engine import Engine
from retrieval.pipeline.cluster import cluster
from retrieval.pipeline.eligibility import Filter
from retrieval.query import Query
from retrieval.signals.network import Network
from retrieval.signals.protocol import Wanted


def floor_of(engine: Engine, queries: Sequence[Query]) -> Callable[[], None]:
    """Return a function that does only that work for one batch of `queries`. Its inputs are made here, untimed."""
    snapshot, histories = engine.look_up(queries)
    batch = engine.weigh(snapshot, histories)
    tensors = engine.tensors(batch.histories)
    eligible = Filter.of(snapshot, batch.histories)
    wanted = Wanted(eligible.sets[0], eligible.gate(0), np.full(len(queries), engine.bundle.plan.depth))
    network = Network()

    def bare_work() -> None:
        cluster(engine.bundle, batch.histories.options, tensors)
        engine.networks.run_both(tensors)
        network.propose(batch, wanted)

    return bare_work
