"""The clients of a Triton server. They offer `Recommender`'s `recommend`, `rows` and `recommend_many` over gRPC."""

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
    """Gets recommendations from a Triton server.

    It connects at its first query, and threads can share it. Close it when you are done, or use it in a `with`
    statement. A query that is malformed or past a limit raises `QueryError`. A server that is out of reach, is too slow
    or holds another bundle raises `ServerError`.

    Args:
        address: The server's gRPC address, as `HOST:PORT`.
        bundle: The folder of the bundle that the server holds. With it, only the two networks run in the server, and
            the other steps run in this process. Without it, the whole query runs in the server.
        store: The store to read in this process: a SQLite file, a Redis URL or `"none"`. It needs `bundle`. By default
            it is `$POLYREC_STORE`, or else `store.sqlite` beside the bundle.
        timeout: How many seconds a query may wait for the server.
        tls: The certificates for an encrypted connection. Without it, the connection is not encrypted.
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
        self._ensemble = Ensemble(Endpoint(address, timeout, tls))
        # What answers the queries: the server alone, or with a bundle, this process with the server's networks.
        self._path: Ensemble | Steps = self._ensemble
        if bundle is not None:
            folder = Path(bundle)
            location = locate(store, folder)
            self._path = Steps(self._ensemble, folder, location)
            # A pickle may be read in another working directory.
            bundle = folder.absolute()
            store = absolute(location)
        self._connect_again = partial(type(self), address, bundle=bundle, store=store, timeout=timeout, tls=tls)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the client as its arguments, so that a copy makes a connection of its own."""
        return self._connect_again, ()

    def recommend(
        self, user: str | int | None = None, history: History | Frame = (), *, k: int = 50, **options: Unpack[Options]
    ) -> Answer:
        """Recommend the best items for a user, for a history, or for both.

        Args:
            user: The id of a user from the log or the store. Without a user and without a history, the items are the
                popular or trending ones.
            history: Further events, oldest first, which follow the user's own. Give item ids, `(item, time)` pairs, or
                a data frame of events.
            k: How many items to recommend, up to 10,000.
            **options: Any of the query options in `Options`, such as `filter`, `exclude` or `signals`.

        Returns:
            The items in the order to show them, and the interests that they came from.
        """
        query = make_query(user, self._events(history), k=k, **options)
        return self._path.answer(query)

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
            user: The id of a user from the log or the store. Without a user and without a history, the page is a new
                visitor's.
            rows: How many rows to make, up to 50. A row that cannot be filled is left out.
            per_row: How many items each row has, up to 200.
            history: Further events, oldest first, which follow the user's own. Give item ids, `(item, time)` pairs, or
                a data frame of events.
            **options: Any of the query options in `RowOptions`, such as `filter` or `max_per`. Caps hold for the whole
                page.

        Returns:
            The rows from the top down. No item is in two of them.
        """
        query = make_rows_query(user, self._events(history), rows=rows, per_row=per_row, **options)
        return self._path.rows(query)

    def recommend_many(
        self, users: Iterable[str | int], *, k: int = 50, titles: bool = False, **options: Unpack[Options]
    ) -> Recommendations:
        """Recommend the best items for each of many users.

        The users go to the server in batches of up to 64, and the client's `timeout` holds for each batch.

        Args:
            users: The ids of the users.
            k: How many items each user gets, up to 10,000.
            titles: Whether the table has a column of the items' titles.
            **options: Any of the query options in `Options`. They hold for all the users.

        Returns:
            One table, with a row for each user and item.
        """
        template = make_query(k=k, **options)
        return self._path.table(users, template, titles)

    def close(self) -> None:
        """Close the connection to the server."""
        self._ensemble.triton.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _events(self, history: History | Frame) -> History:
        """Return a `history` as events. Only a frame needs the event types, which may cost a call to the server."""
        event_types = self._path.event_types() if is_frame(history) else None
        return history_of(history, event_types)


class AsyncClient:
    """Gets recommendations from a Triton server, for a program that uses asyncio.

    It gives the same answers and raises the same errors as `Client`. Use it from one event loop. Close it when you are
    done, or use it in an `async with` statement.

    Args:
        address: The server's gRPC address, as `HOST:PORT`.
        bundle: The folder of the bundle that the server holds. With it, only the two networks run in the server, and
            the other steps run in a thread of this process. Without it, the whole query runs in the server.
        store: The store to read in this process: a SQLite file, a Redis URL or `"none"`. It needs `bundle`. By default
            it is `$POLYREC_STORE`, or else `store.sqlite` beside the bundle.
        timeout: How many seconds a query may wait for the server.
        tls: The certificates for an encrypted connection. Without it, the connection is not encrypted.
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
        self._endpoint = Endpoint(address, timeout, tls)
        self._connection_arguments = self._endpoint.arguments()
        self._triton: aio.InferenceServerClient | None = None
        self._blocking_client: Client | None = None
        if bundle is not None:
            # The steps that run here would hold up the loop, so each whole query goes to a thread.
            self._blocking_client = Client(address, bundle=bundle, store=store, timeout=timeout, tls=tls)

    async def recommend(
        self, user: str | int | None = None, history: History | Frame = (), *, k: int = 50, **options: Unpack[Options]
    ) -> Answer:
        """Recommend the best items for a user, for a history, or for both.

        Args:
            user: The id of a user from the log or the store. Without a user and without a history, the items are the
                popular or trending ones.
            history: Further events, oldest first, which follow the user's own. Give item ids, `(item, time)` pairs, or
                a data frame of events.
            k: How many items to recommend, up to 10,000.
            **options: Any of the query options in `Options`, such as `filter`, `exclude` or `signals`.

        Returns:
            The items in the order to show them, and the interests that they came from.
        """
        if self._blocking_client is not None:
            return await asyncio.to_thread(self._blocking_client.recommend, user, history, k=k, **options)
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
        """Make a home page: rows of items, each under a heading that is true of them all.

        Args:
            user: The id of a user from the log or the store. Without a user and without a history, the page is a new
                visitor's.
            rows: How many rows to make, up to 50. A row that cannot be filled is left out.
            per_row: How many items each row has, up to 200.
            history: Further events, oldest first, which follow the user's own. Give item ids, `(item, time)` pairs, or
                a data frame of events.
            **options: Any of the query options in `RowOptions`, such as `filter` or `max_per`. Caps hold for the whole
                page.

        Returns:
            The rows from the top down. No item is in two of them.
        """
        if self._blocking_client is not None:
            return await asyncio.to_thread(self._blocking_client.rows, user, rows, per_row, history=history, **options)
        query = make_rows_query(user, await self._events(history), rows=rows, per_row=per_row, **options)
        return unpack_page(await self._infer([query]))

    async def recommend_many(
        self, users: Iterable[str | int], *, k: int = 50, titles: bool = False, **options: Unpack[Options]
    ) -> Recommendations:
        """Recommend the best items for each of many users.

        The users go to the server in batches of up to 64, and the client's `timeout` holds for each batch.

        Args:
            users: The ids of the users.
            k: How many items each user gets, up to 10,000.
            titles: Whether the table has a column of the items' titles.
            **options: Any of the query options in `Options`. They hold for all the users.

        Returns:
            One table, with a row for each user and item.
        """
        if self._blocking_client is not None:
            return await asyncio.to_thread(self._blocking_client.recommend_many, users, k=k, titles=titles, **options)
        template = make_query(k=k, **options)
        parts = []
        for queries in in_slices(for_each(users, template)):
            answers = unpack(await self._infer(queries))
            parts.append(tabled(answers, template, titles))
        return joined(parts, template, titles)

    async def close(self) -> None:
        """Close the connection to the server."""
        if self._triton is not None:
            await self._triton.close()
        if self._blocking_client is not None:
            self._blocking_client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _connection(self) -> aio.InferenceServerClient:
        """Return the connection. It is made at the first query, as a channel belongs to the event loop that made it."""
        if self._triton is None:
            self._triton = aio.InferenceServerClient(**self._connection_arguments)
        return self._triton

    async def _events(self, history: History | Frame) -> History:
        """Return a `history` as events. Only a frame needs the event types, which cost a call to the server."""
        event_types = None
        if is_frame(history):
            with self._endpoint.translating_errors():
                reply = await self._connection().get_model_config(ENSEMBLE, client_timeout=self._endpoint.timeout)
            event_types = event_types_in(reply.config)
        return history_of(history, event_types)

    async def _infer(self, queries: Sequence[Query]) -> Any:
        with self._endpoint.translating_errors():
            return await self._connection().infer(ENSEMBLE, pack(queries), client_timeout=self._endpoint.timeout)


def _check_store(bundle: Location | None, store: Location | None) -> None:
    if bundle is None and store is not None:
        raise ServerError("Without a `bundle`, the server reads the store. To write to it, use `retrieval.Store`.")
