"""Scoring on Ray Data. Every node needs Polyrec, and the bundle at the same path."""

import logging
import os
import pickle
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from client.batch.scoring import Scorer
from client.commands.flags import Place
from retrieval.answer import Recommendations
from retrieval.errors import PolyrecError, ServerError
from retrieval.query import Query
from retrieval.store.opening import absolute
from retrieval.support.files import cache_folder


class _Worker:
    def __init__(self, place: Place, template: Query, titles: bool) -> None:
        self._given = place, template, titles
        self._scorer: Scorer | None = None

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        """An error travels as a result. Raised here, Ray would print it at length and try again."""
        try:
            self._scorer = self._scorer or Scorer(*self._given)
            return {"part": pickle.dumps(self._scorer(list(map(str, row["users"]))))}
        except PolyrecError as error:
            return {"part": pickle.dumps(error)}


def on_ray(
    address: str, place: Place, template: Query, titles: bool, groups: list[list[str]], workers: int
) -> Iterator[Recommendations]:
    if place.folder is not None:
        place = replace(place, bundle=place.folder.resolve(), store=absolute(place.location))
    with _connected(address, workers) as ray:
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        if not ray.cluster_resources().get("CPU"):
            logging.getLogger(__name__).warning("Ray has no CPUs now. Waiting for the cluster to scale up.")
        users = ray.data.from_items([{"users": own} for own in groups], override_num_blocks=len(groups))
        # A cluster may be scaled down, or shared, so work starts with one actor and takes more as they come.
        pool = ray.data.ActorPoolStrategy(min_size=workers if address == "local" else 1, max_size=workers)
        scored = users.map(_Worker, fn_constructor_args=(place, template, titles), compute=pool, num_cpus=1)
        for part in (pickle.loads(row["part"]) for row in scored.iter_rows()):
            if isinstance(part, PolyrecError):
                raise part
            yield part


@contextmanager
def _connected(address: str, workers: int) -> Iterator[Any]:
    with ExitStack() as stack:
        own: dict[str, Any] = {}
        if address == "local":
            stack.enter_context(_private())
            own = {"num_cpus": workers, "include_dashboard": False}
        import ray.data

        logging.getLogger("ray.data").setLevel(logging.ERROR)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ServerError(
                f"Cannot join Ray at {address} ({error!s:.150}). Run this on a node of the cluster, as "
                "`ray job submit` does, or use --ray local."
            ) from None
        stack.callback(ray.shutdown)
        yield ray


@contextmanager
def _private() -> Iterator[None]:
    """Keep a Ray that starts here to this machine: on the loopback address, and with no usage reports.

    Even with reports off, Ray asks the clouds' metadata addresses where it runs, unless its home has a cluster file.
    """
    before = os.environ.copy()
    with tempfile.TemporaryDirectory(prefix="polyrec-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(XDG_CACHE_HOME=str(cache_folder().parent), PYTHONUSERBASE=site.getuserbase(), HOME=home)
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
