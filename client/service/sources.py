"""What one process answers from and writes to: a bundle, Triton and the store.

A *heavy* request is one that would take several times as long as a plain query. A worker passes those to its helper,
which is a second process with sources of its own.
"""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from starlette.exceptions import HTTPException

from client.service.metrics import Metrics
from client.service.search import TitleSearch
from client.service.settings import Settings
from retrieval.answer import Answer, HomePage
from retrieval.engine import Engine
from retrieval.query import Query, RowsQuery
from retrieval.recommender import Recommender, open_engine
from retrieval.store.verbs import Store


class OpenBundle(NamedTuple):
    """One bundle, as the engine for queries, the recommender for the other routes, and the search of its titles."""

    engine: Engine
    recommender: Recommender
    titles: TitleSearch


class Sources:
    """Opens the bundle in `folder`, if there is one, and whatever else `settings` name. Routes count in `metrics`.

    It has one bundle for life. A new bundle gets new sources, so no request can see parts of two.
    """

    def __init__(self, settings: Settings, folder: Path | None, metrics: Metrics) -> None:
        self.metrics = metrics
        self.triton = settings.connect_to_triton() if settings.connect_to_triton else None
        self._store_location = settings.store
        self._bundle = _open_bundle(folder, settings) if folder else None

    @property
    def bundle(self) -> OpenBundle:
        """The bundle, for a route that cannot do without one."""
        if self._bundle is None:
            raise HTTPException(501, "Triton only recommends. For this route, start the service with --bundle as well.")
        return self._bundle

    @cached_property
    def store(self) -> Store:
        """The store, to write to. It checks writes against the bundle, where there is one."""
        if self._bundle is None:
            return Store(self._store_location)
        return self._bundle.recommender.store

    def answer(self, query: Query) -> Answer:
        """Triton's answer to `query` where there is a Triton, and otherwise the bundle's."""
        if self.triton is not None:
            return self.triton.answer(query)
        return self.bundle.engine.answer(query)

    def rows(self, query: RowsQuery) -> HomePage:
        """Triton's home page for `query` where there is a Triton, and otherwise the bundle's."""
        if self.triton is not None:
            return self.triton.rows(query)
        return self.bundle.engine.rows(query)

    def popular_items(self) -> list[str]:
        """The ids of a few of the bundle's most popular items, for examples."""
        bundle = self.bundle.engine.bundle
        return bundle.catalogue.ids.take(bundle.counts.by_popularity[:3])

    def catch_up(self) -> None:
        """Read all that the store has gained, however much that is.

        A query reads only a little by itself. So a worker calls this after its helper has made a large write, and the
        client who sent that write then sees it in their next query.
        """
        if self._bundle is not None:
            self._bundle.engine.catch_up()

    def warm(self, *, for_heavy_requests: bool) -> None:
        """Load what a first request would wait for. Only heavy requests need scikit-learn, which is large."""
        if self._bundle is None:
            return
        engine, recommender, _ = self._bundle
        for query in engine.warm_ups().values():
            if isinstance(query, RowsQuery):
                engine.rows(query)
            elif for_heavy_requests:
                engine.answer(query)
            else:
                # Any other clustering would load scikit-learn, and makes a request heavy.
                engine.answer(replace(query, clustering="ward"))
        engine.warm()
        items = engine.bundle.catalogue.ids.take(slice(2))
        recommender.rank(items, history=items)
        recommender.similar(items[0])


def _open_bundle(folder: Path, settings: Settings) -> OpenBundle:
    # A bundle remembers which store it is served with, in a small file. That must go into the user's own bundle,
    # `settings.bundle`, and not into `folder`, which is the service's temporary copy of it.
    engine = open_engine(folder, settings.device, settings.store, original=settings.bundle)
    recommender = Recommender(engine, settings.store, settings.bundle)
    return OpenBundle(engine, recommender, TitleSearch(engine.bundle.catalogue))
