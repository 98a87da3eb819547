"""Scoring on Ray Data. Every node needs Polyrec, and the bundle at the same path."""

import logging
import os
import pickle
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from client.batch.scoring import Scorer
from client.commands.flags import Place
from retrieval.answer import Recommendations
from retrieval.errors import PolyrecError, ServerError
from retrieval.query import Query
from retrieval.store.opening import absolute
from retrieval.support.files import cache_folder


class _Actor:
    """One of Ray's workers. It turns a row of `users` into a row whose `part` is their pickled table."""

    def __init__(self, place: Place, template: Query, titles: bool) -> None:
        self._open_scorer = partial(Scorer, place, template, titles)
        self._scorer: Scorer | None = None

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        """Score a row's users. An error is returned as the `part`, since Ray would print a raised one and retry."""
        users = [str(user) for user in row["users"]]
        try:
            if self._scorer is None:
                self._scorer = self._open_scorer()
            return {"part": pickle.dumps(self._scorer(users))}
        except PolyrecError as error:
            return {"part": pickle.dumps(error)}


def score_on_ray(
    address: str, place: Place, template: Query, *, titles: bool, groups: list[list[str]], workers: int
) -> Iterator[Recommendations]:
    """Yield the table of each group of users, in order.

    Args:
        address: The address of a cluster, `auto`, or `local` to start Ray on this machine.
        place: Where each actor runs its queries.
        template: The query, without its user.
        titles: Whether the tables have a column of titles.
        groups: The users, in the groups that are scored together.
        workers: The most actors to use.
    """
    if place.folder is not None:  # The actors may have another working directory.
        place = replace(place, bundle=place.folder.resolve(), store=absolute(place.location))
    with _connected(address, workers) as ray:
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
        if not ray.cluster_resources().get("CPU"):
            logging.getLogger(__name__).warning("Ray has no CPUs now. Waiting for the cluster to scale up.")
        dataset = ray.data.from_items([{"users": users} for users in groups], override_num_blocks=len(groups))
        # A cluster may be scaled down, or shared, so work there starts with one actor and takes more as they come.
        fewest_actors = workers if address == "local" else 1
        pool = ray.data.ActorPoolStrategy(min_size=fewest_actors, max_size=workers)
        scored = dataset.map(_Actor, fn_constructor_args=(place, template, titles), compute=pool, num_cpus=1)
        for row in scored.iter_rows():
            part = pickle.loads(row["part"])
            if isinstance(part, PolyrecError):
                raise part
            yield part


@contextmanager
def _connected(address: str, workers: int) -> Iterator[Any]:
    """Join or start Ray, and yield its module, which is imported only once the environment has been set."""
    with ExitStack() as stack:
        local_settings: dict[str, Any] = {}
        if address == "local":
            stack.enter_context(_kept_to_this_machine())
            local_settings = {"num_cpus": workers, "include_dashboard": False}
        import ray.data

        logging.getLogger("ray.data").setLevel(logging.ERROR)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local_settings)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ServerError(
                f"Cannot join Ray at {address} ({error!s:.150}). Run this on a node of the cluster, as "
                "`ray job submit` does, or use --ray local."
            ) from None
        stack.callback(ray.shutdown)
        yield ray


@contextmanager
def _kept_to_this_machine() -> Iterator[None]:
    """Keep a Ray that starts here to this machine: on the loopback address, and with no usage reports.

    Even with reports off, Ray asks the clouds' metadata addresses where it runs, unless its home has a cluster file.
    """
    original_environment = os.environ.copy()
    with tempfile.TemporaryDirectory(prefix="polyrec-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # The cache and the user's packages are found through the home, and must stay where they are.
        os.environ.update(XDG_CACHE_HOME=str(cache_folder().parent), PYTHONUSERBASE=site.getuserbase())
        os.environ["HOME"] = home
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(original_environment)
