"""Serving a bundle in process.

The engine does the work. Its `look_up` gives the queries' histories and a *snapshot*, which is the bundle with the
store laid over it, as of one moment. Its `weigh` runs the networks to find the interests.
"""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from retrieval.answer import Answer, Audience, HomePage, Recommendation, Recommendations
from retrieval.audience import find_audience
from retrieval.engine import Engine
from retrieval.errors import ArtifactError, QueryError
from retrieval.index import by_direction
from retrieval.live import BundleStore, open_live
from retrieval.model.catalogue import Lists
from retrieval.model.formats import load_bundle, load_networks
from retrieval.pipeline.candidates import nearest
from retrieval.pipeline.eligibility import Filter, shared_set
from retrieval.pipeline.explain import recommendations
from retrieval.pipeline.history import HistoryBatch
from retrieval.pipeline.score import overall_scores
from retrieval.query import Device, History, Options, RowOptions, Time, id_list, make_query, make_rows_query
from retrieval.store.opening import NO_STORE, Location, absolute, locate
from retrieval.store.verbs import Store
from retrieval.support.plain import plain_id
from retrieval.tables import Frame, history_of, items_of

if TYPE_CHECKING:
    from retrieval.packing import Packed


class Recommender:
    """Answers queries from a bundle, on ONNX Runtime. Make one with `load`; threads can share it."""

    def __init__(self, engine: Engine, store: str = NO_STORE, folder: Path | None = None) -> None:
        self.folder = folder or Path()
        """The folder that the bundle was loaded from."""
        # Unlike `self.folder`, this is None if the engine was not loaded from a folder.
        self._bundle_folder = folder
        self._engine = engine
        # The store's location, and not the store itself.
        self._store = absolute(store)
        # The temporary folder of a fit that was given no `out`. `tie_to` sets it.
        self._temporary_home: Path | None = None

    @classmethod
    def load(
        cls, bundle: Location = "artifacts/bundle", *, device: Device = "auto", store: Location | None = None
    ) -> Self:
        """Verify and open a bundle.

        Args:
            bundle: The bundle's folder, as export wrote it.
            device: Where the networks run: `cpu`, `cuda` or `auto`, which uses CUDA where it works.
            store: The store to read new events and changes from: a SQLite file, a Redis URL or `"none"`. By default it
                is `$POLYREC_STORE`, or else `store.sqlite` beside the bundle.

        Returns:
            A recommender that is ready for queries.

        Raises:
            ArtifactError: The bundle is missing, damaged or from a newer release.
            DeviceError: The device is not available.
        """
        location = locate(store, Path(bundle))
        return cls(open_engine(Path(bundle), device, location), location, Path(bundle).absolute())

    @cached_property
    def store(self) -> Store:
        """The store that this recommender reads. Write to it to record events or change items.

        It reads tables as the bundle's log was read, and refuses items that the bundle cannot use.
        """
        return BundleStore(self._store, self._engine.bundle, self._bundle_folder, after_write=self._engine.catch_up)

    @property
    def device(self) -> str:
        """Where the networks run: `cpu` or `cuda`."""
        return self._engine.networks.device

    def recommend(
        self, user: str | int | None = None, history: History | Frame = (), *, k: int = 50, **options: Unpack[Options]
    ) -> Answer:
        """Find the best items for a user, for a history, or for both.

        Args:
            user: The id of a user in the log or the store. With neither a user nor a history, the items are the
                popular or trending ones.
            history: Events to add to the user's own, oldest first: item ids, `(item, time)` pairs, or a data frame.
            k: How many items to return.
            **options: Any of the query options, such as `filter`, `exclude` or `signals`. The manual's page on
                queries explains each.

        Returns:
            The items in the order to show them, and the interests that they came from.

        Raises:
            QueryError: An argument is malformed or past a limit.
        """
        return self._engine.answer(make_query(user, self._events(history), k=k, **options))

    def rows(
        self,
        user: str | int | None = None,
        rows: int = 4,
        per_row: int = 10,
        *,
        history: History | Frame = (),
        **options: Unpack[RowOptions],
    ) -> HomePage:
        """Make a home page: rows of items, each under a heading that is true of them all.

        Args:
            user: The id of a user in the log or the store. With neither a user nor a history, the rows hold popular
                items.
            rows: The most rows to return. One that cannot be filled is left out.
            per_row: How many items each row has.
            history: Events to add to the user's own, oldest first: item ids, `(item, time)` pairs, or a data frame.
            **options: Any of the options of `recommend` except `order`, `reasons`, `offset` and `pin`. Caps hold for
                the whole page.

        Returns:
            The rows from the top down. No item is in two of them.
        """
        query = make_rows_query(user, self._events(history), rows=rows, per_row=per_row, **options)
        return self._engine.rows(query)

    def recommend_many(
        self, users: Iterable[str | int], *, k: int = 50, titles: bool = False, **options: Unpack[Options]
    ) -> Recommendations:
        """Find the best items for each of many users.

        Args:
            users: The users' ids.
            k: How many items each user gets.
            titles: Whether the table has a column of titles.
            **options: Any of the options of `recommend`. They hold for all the users.

        Returns:
            One table, with a row for each user and item.
        """
        return self._engine.table(users, make_query(k=k, **options), titles)

    def rank(
        self,
        candidates: Iterable[str | int] | Frame,
        user: str | int | None = None,
        history: History | Frame = (),
        *,
        filter: Mapping[str, Any] | None = None,
        exclude: Iterable[str | int] = (),
        now: Time = None,
        context: Mapping[str, Any] | None = None,
    ) -> list[Recommendation]:
        """Order items that you have chosen, by their scores for all of a user's interests together.

        Args:
            candidates: The ids of the items to order, or a data frame with a column of them.
            user: The id of a user in the log or the store.
            history: Events to add to the user's own, oldest first: item ids, `(item, time)` pairs, or a data frame.
            filter: Conditions on the items' attributes. A candidate that fails them is left out.
            exclude: The ids of candidates to leave out.
            now: The time to rank at, as a date or an epoch time. Later events are left out.
            context: The user's attributes for this query, such as their country. They go over those in the users file.

        Returns:
            The eligible candidates, best first. Unknown and then rejected ones come last, with a score of −inf.
        """
        query = make_query(user, self._events(history), filter=filter, exclude=exclude, now=now, context=context)
        ids = id_list("candidates", items_of(candidates))
        snapshot, histories = self._engine.look_up([query])
        batch = self._engine.weigh(snapshot, histories)
        catalogue = snapshot.bundle.catalogue
        rows = catalogue.ids.find(ids)
        is_rejected = np.isin(rows, histories[0].rejected)
        scores = np.where(is_rejected, -np.inf, overall_scores(batch, Lists.of([rows])).values)

        # `shared_set` has the items that are not withdrawn and that pass the filter. An unknown item, whose row is -1,
        # has no attributes, so it passes no filter.
        is_kept = np.where(rows < 0, not query.filter, shared_set(snapshot, query).holds(rows.clip(0)))
        excluded = set(map(plain_id, query.exclude))
        is_kept &= np.array([plain_id(item) not in excluded for item in ids], bool)
        order = [place for place in np.lexsort((-scores, is_rejected)) if is_kept[place]]
        titles = catalogue.titles.take(rows.clip(0))
        ranked = []
        for rank, place in enumerate(order, 1):
            title = titles[place] if rows[place] >= 0 else None
            ranked.append(Recommendation(ids[place], title, rank=rank, score=float(scores[place]), interest=0))
        return ranked

    def similar(
        self,
        item: str | int,
        *,
        k: int = 10,
        filter: Mapping[str, Any] | None = None,
        exclude: Iterable[str | int] = (),
        show: Iterable[str] = (),
    ) -> list[Recommendation]:
        """Find the items that are nearest to one item.

        Args:
            item: The id of an item in the catalogue.
            k: How many items to return.
            filter: Conditions on the attributes of the items that are returned.
            exclude: The ids of items to leave out.
            show: The names of the attributes that each item should have in its `attributes`.

        Returns:
            The items, nearest first, each scored by the cosine of its vector to this one's.

        Raises:
            QueryError: The item is not in the catalogue.
        """
        query = make_query(k=k, filter=filter, exclude=exclude, show=show, about=id_list("item", [item]))
        snapshot, histories = self._engine.look_up([query])
        row = snapshot.bundle.catalogue.ids.row(query.about[0])
        if row < 0:
            raise QueryError(
                f"Item {query.about[0]!r:.60} is not in the catalogue. Give an id from the log.", field="item"
            )
        # In this index an inner product is a cosine. The filter leaves out the item itself, as the query is `about` it.
        index = by_direction(snapshot.bundle.index, snapshot.bundle.spec.dim)
        others = Filter.of(snapshot, HistoryBatch.of(histories))
        rows = np.sort(nearest(index, index.vectors[row], others, query=0, count=query.k))
        scores = index.vectors[rows] @ index.vectors[row]
        order = np.argsort(-scores, kind="stable")
        return recommendations(snapshot.bundle.catalogue, query, rows[order], scores[order])

    def audience(self, items: Iterable[str | int] | Frame, k: int = 1000) -> Audience:
        """Find the users who are likeliest to choose any of some items soon, for a mailing or a launch.

        Args:
            items: The items' ids, or a data frame with a column of them. An item may have been added since the fit.
            k: The most users to return.

        Returns:
            The users, likeliest first. None of them has been forgotten, or has rejected one of the items.

        Raises:
            QueryError: An item is not in the catalogue.
            StoreError: The store cannot be read, so the forgotten users cannot be left out.
        """
        return find_audience(self._engine, id_list("items", items_of(items)), k)

    def item_vectors(self) -> tuple[list[str], np.ndarray]:
        """Get the vector of every item, including those that were added through the store.

        Returns:
            The items' ids, and their vectors `[items, width]` in the same order.
        """
        snapshot, _ = self._engine.look_up([])
        bundle = snapshot.bundle
        all_rows = np.arange(len(bundle.catalogue))
        return bundle.catalogue.ids.take(), bundle.index.vectors.take(all_rows, axis=0)

    def interest_vectors(
        self, user: str | int | None = None, history: History | Frame = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Get the vectors of the interests of a user, a history or both.

        The inner product of one with an item's vector is what the network makes of that item, before the other signals.

        Args:
            user: The id of a user in the log or the store.
            history: Events to add to the user's own, oldest first: item ids, `(item, time)` pairs, or a data frame.

        Returns:
            The interests' vectors `[interests, width]`, heaviest first, and their weights `[interests]`.
        """
        query = make_query(user, self._events(history))
        snapshot, histories = self._engine.look_up([query])
        interests = self._engine.weigh(snapshot, histories).interests
        # The batch has just the query 0.
        return interests.vectors[interests.span(0)], interests.weights[interests.span(0)]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy opens the same bundle and store again. If those are temporary, it takes them along."""
        from retrieval.packing import pack

        device = "cpu" if self.device == "cpu" else "auto"  # The pickle may be read where there is no GPU.
        if self._temporary_home is not None:
            return _unpack, (type(self), pack(self._temporary_home, self._store), device)
        if self._bundle_folder is None:
            raise ArtifactError("Only a recommender that was loaded from a bundle can be pickled or copied.")
        return _reopen, (type(self), self._bundle_folder, self._engine.bundle.id, device, self._store)

    def _events(self, history: History | Frame) -> History:
        return history_of(history, self._engine.bundle.histories.event_types)


def tie_to(recommender: Recommender, home: Path) -> None:
    """Have the temporary folder `home`, which holds the files of a `recommender`, last as long as that does."""
    recommender._temporary_home = home
    weakref.finalize(recommender, shutil.rmtree, home, ignore_errors=True)


def _reopen(kind: type[Recommender], folder: Path, bundle_id: str, device: Device, store: str) -> Recommender:
    recommender = kind.load(folder, device=device, store=store)
    if recommender._engine.bundle.id != bundle_id:
        raise ArtifactError(f"{folder} has been replaced since this recommender was loaded. Load it again.")
    return recommender


def _unpack(kind: type[Recommender], packed: "Packed", device: Device) -> Recommender:
    home = Path(tempfile.mkdtemp(prefix="polyrec-"))
    store = packed.unpack(home)
    recommender = kind.load(home / "bundle", device=device, store=store)
    tie_to(recommender, home)
    return recommender


def open_engine(folder: Path, device: Device = "auto", store: str = NO_STORE, original: Path | None = None) -> Engine:
    """An engine on the bundle in `folder` and the `store` at a location. That folder may be a copy of an `original`."""
    bundle = load_bundle(folder)
    return Engine(bundle, load_networks(folder, device), open_live(bundle, store, original or folder))
