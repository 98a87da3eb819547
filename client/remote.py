"""`Recommender`'s `recommend`, `rows` and `recommend_many`, over gRPC."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

from tritonclient.grpc import aio

from client.connection import Endpoint, Tls
from client.paths import Ensemble, Steps, event_types_in, pack, unpack, unpack_page
from retrieval.answer import Answer, HomePage, Recommendations, joined, tabled
from retrieval.errors import ServerError
from retrieval.query import History, Options, Query, RowOptions, for_each, make_query, make_rows_query
from retrieval.store.opening import Location, absolute, locate
from retrieval.support.wire import ENSEMBLE, in_slices
from retrieval.tables import Frame, history_of, is_frame


class Client:
    """Queries a Triton server. Threads can share it.

    With a `bundle`, only the two networks run in the server, which must hold the same one, and the `store` is
    read here, as for `Recommender.load`. `timeout` is each query's deadline, in seconds.
    """

    def __init__(
        self,
        address: str = "localhost:8001",
        *,
        bundle: Location | None = None,
        store: Location | None = None,
        timeout: float = 5.0,
        tls: Tls | None = None,
    ) -> None:
        _check_store(bundle, store)
        self._ensemble = server = Ensemble(Endpoint(address, timeout, tls))
        self._path = server if bundle is None else Steps(server, Path(bundle), locate(store, Path(bundle)))
        self._connect_again = partial(
            type(self),
            address,
            bundle=None if bundle is None else Path(bundle).absolute(),
            store=None if bundle is None else absolute(locate(store, Path(bundle))),
            timeout=timeout,
            tls=tls,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy has a connection of its own."""
        return self._connect_again, ()

    def recommend(
        self, user: str | int | None = None, history: History | Frame = (), *, k: int = 50, **options: Unpack[Options]
    ) -> Answer:
        """The k best items for a user, for a history of items or (item, time) pairs, or for both."""
        return self._path.answer(make_query(user, self._events(history), k=k, **options))

    def rows(
        self,
        user: str | int | None = None,
        rows: int = 4,
        per_row: int = 10,
        *,
        history: History | Frame = (),
        **options: Unpack[RowOptions],
    ) -> HomePage:
        """A home page of `rows` rows of `per_row` items each, for a `user`, a `history` or both."""
        return self._path.rows(make_rows_query(user, self._events(history), rows=rows, per_row=per_row, **options))

    def recommend_many(
        self, users: Iterable[str | int], *, k: int = 50, titles: bool = False, **options: Unpack[Options]
    ) -> Recommendations:
        """The k best items for each of many users, as one table. `timeout` is for each 64 of them."""
        return self._path.table(users, make_query(k=k, **options), titles)

    def _events(self, history: History | Frame) -> History:
        return history_of(history, self._path.event_types() if is_frame(history) else None)

    def close(self) -> None:
        self._ensemble.triton.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio. Use it from one event loop."""

    def __init__(
        self,
        address: str = "localhost:8001",
        *,
        bundle: Location | None = None,
        store: Location | None = None,
        timeout: float = 5.0,
        tls: Tls | None = None,
    ) -> None:
        _check_store(bundle, store)
        self._endpoint = Endpoint(address, timeout, tls)
        self._arguments = self._endpoint.arguments()
        self._triton: aio.InferenceServerClient | None = None
        # The steps that run here would hold up the loop, so that whole path goes to a thread.
        self._steps = None if bundle is None else Client(address, bundle=bundle, store=store, timeout=timeout, tls=tls)

    async def recommend(
        self, user: str | int | None = None, history: History | Frame = (), *, k: int = 50, **options: Unpack[Options]
    ) -> Answer:
        """The k best items for a user, for a history of items or (item, time) pairs, or for both."""
        if self._steps is not None:
            return await asyncio.to_thread(self._steps.recommend, user, history, k=k, **options)
        query = make_query(user, await self._events(history), k=k, **options)
        (answer,) = unpack(await self._infer([query]))
        return answer

    async def rows(
        self,
        user: str | int | None = None,
        rows: int = 4,
        per_row: int = 10,
        *,
        history: History | Frame = (),
        **options: Unpack[RowOptions],
    ) -> HomePage:
        """A home page of `rows` rows of `per_row` items each, for a `user`, a `history` or both."""
        if self._steps is not None:
            return await asyncio.to_thread(self._steps.rows, user, rows, per_row, history=history, **options)
        query = make_rows_query(user, await self._events(history), rows=rows, per_row=per_row, **options)
        return unpack_page(await self._infer([query]))

    async def recommend_many(
        self, users: Iterable[str | int], *, k: int = 50, titles: bool = False, **options: Unpack[Options]
    ) -> Recommendations:
        """The k best items for each of many users, as one table."""
        if self._steps is not None:
            return await asyncio.to_thread(self._steps.recommend_many, users, k=k, titles=titles, **options)
        slices = in_slices(for_each(users, template := make_query(k=k, **options)))
        parts = [tabled(unpack(await self._infer(some)), template, titles) for some in slices]
        return joined(parts, template, titles)

    def _connection(self) -> aio.InferenceServerClient:
        if self._triton is None:  # A channel belongs to the loop that it was made in.
            self._triton = aio.InferenceServerClient(**self._arguments)
        return self._triton

    async def _events(self, history: History | Frame) -> History:
        types = None
        if is_frame(history):
            with self._endpoint.explaining():
                reply = await self._connection().get_model_config(ENSEMBLE, client_timeout=self._endpoint.timeout)
            types = event_types_in(reply.config)
        return history_of(history, types)

    async def _infer(self, queries: Sequence[Query]) -> Any:
        with self._endpoint.explaining():
            return await self._connection().infer(ENSEMBLE, pack(queries), client_timeout=self._endpoint.timeout)

    async def close(self) -> None:
        if self._triton is not None:
            await self._triton.close()
        if self._steps is not None:
            self._steps.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _check_store(bundle: Location | None, store: Location | None) -> None:
    if bundle is None and store is not None:
        raise ServerError("Without a `bundle`, the server reads the store. To write to it, use `retrieval.Store`.")
