"""What a query and a whole batch cost, in process and on Triton: python -m benchmarks.speed --help

Run it on a quiet machine.
"""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from benchmarks.tables import print_markdown
from benchmarks.timing import in_turns
from client.commands.bench import sample_queries, under_load
from client.connection import Endpoint
from client.paths import Ensemble
from retrieval.query import Query, RowsQuery
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app
from tests.servers import started

_USERS_AT_ONCE = 256
_CALLERS = 16

app = make_app(__doc__)


@app.command()
def local(bundles: list[Path]) -> None:
    """For each bundle, a query and one user's part of `recommend_many`, against scikit-learn's Ward on 50 × 32."""
    print_markdown(["Bundle", "A query, ms", "Times Ward", "A user of many, ms", "Times Ward"], map(_local, bundles))


def _local(bundle: Path) -> list[str]:
    engine = open_engine(bundle)
    queries = sample_queries(engine, Query())
    users = engine.users()[:_USERS_AT_ONCE]
    points = np.random.default_rng(0).normal(size=(50, 32))
    single = in_turns(
        {
            "query": lambda turn: engine.answer(queries[turn % len(queries)]),
            "ward": lambda _: AgglomerativeClustering(5).fit(points),
        }
    )
    many = in_turns({"many": lambda _: engine.table(users, Query())}, rounds=3, calls=3)["many"].p50 / len(users)
    query = single["query"].p50
    ward = single["ward"].p50
    return [str(bundle), f"{query:.2f}", f"{query / ward:.1f}", f"{many:.2f}", f"{many / ward:.1f}"]


@app.command()
def rows(bundles: list[Path]) -> None:
    """For each bundle, a page of four rows of ten against a list of 40, for its users and for a stranger."""
    lines = [_rows(bundle, strangers) for bundle in bundles for strangers in (False, True)]
    print_markdown(["Bundle", "For", "A list, ms", "A page, ms", "Times the list"], lines)


def _rows(bundle: Path, strangers: bool) -> list[str]:
    engine = open_engine(bundle)
    users = [None] if strangers else engine.users()[:_USERS_AT_ONCE]
    timings = in_turns(
        {
            "list": lambda turn: engine.answer(Query(users[turn % len(users)], k=40)),
            "page": lambda turn: engine.rows(RowsQuery(users[turn % len(users)], rows=4, per_row=10)),
        }
    )
    plain = timings["list"].p50
    page = timings["page"].p50
    return [
        str(bundle),
        "A stranger" if strangers else "Its users",
        f"{plain:.2f}",
        f"{page:.2f}",
        f"{page / plain:.1f}",
    ]


@app.command()
def triton(bundle: Path) -> None:
    """The server with one worker, in one step and in five, asked by one client in turns."""
    queries = sample_queries(open_engine(bundle), Query())
    servers = {}
    with ExitStack() as stack:
        for name, flags in {"One step": [], "Five steps": ["--layout=split"]}.items():
            _, port, _ = stack.enter_context(started(bundle, *flags))
            servers[name] = Ensemble(Endpoint(f"127.0.0.1:{port}", 60, None))
        works = {name: lambda n, s=server: s.answer(queries[n % len(queries)]) for name, server in servers.items()}
        timings = in_turns(works, rounds=8)
        rows = []
        for name, server in servers.items():
            rates = [under_load(server, (queries * 3)[:1500], _CALLERS).per_second for _ in range(3)]
            rows.append([name, f"{timings[name].p50:.2f}", f"{np.median(rates):,.0f}"])
    print_markdown(["", "p50, ms", f"Queries a second, {_CALLERS} callers"], rows)


if __name__ == "__main__":
    run_app(app)
