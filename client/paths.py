"""The two paths that a query can take through Triton: its whole ensemble, or only its networks.

Both answer as an `Engine` does in process, so a command can use any of the three.

The *ensemble* is the Triton model that passes a query through all of its steps.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from tritonclient.grpc import InferenceServerClient, InferInput

from client.connection import Endpoint, infer_inputs, time_left
from retrieval.answer import Answer, HomePage, Recommendations, tabled
from retrieval.errors import ServerError
from retrieval.model.networks import OUTPUTS, Network, Networks, Tensors
from retrieval.query import Query, RowsQuery
from retrieval.store.opening import NO_STORE
from retrieval.support.wire import ANSWER, ENSEMBLE, EVENT_TYPES, QUERY, in_parts, refused, step_model, text_column

if TYPE_CHECKING:
    from retrieval.engine import Engine
    from retrieval.model.catalogue import EventTypes

_ANSWER_DECODER = msgspec.json.Decoder(Answer)
_HOME_PAGE_DECODER = msgspec.json.Decoder(HomePage)


def pack(queries: Sequence[Query]) -> list[InferInput]:
    """Encode `queries` as the ensemble's input, which is a string tensor `[queries, 1]` of JSON."""
    texts = map(msgspec.json.encode, queries)
    return infer_inputs({QUERY: text_column(texts)})


def unpack(result: Any) -> list[Answer]:
    """Decode the answers in Triton's `result`. If a query was refused, its error is raised."""
    return [_ANSWER_DECODER.decode(text) for text in _answer_texts(result)]


def unpack_page(result: Any) -> HomePage:
    """Decode the one home page in Triton's `result`. If its query was refused, the error is raised."""
    (text,) = _answer_texts(result)
    return _HOME_PAGE_DECODER.decode(text)


def _answer_texts(result: Any) -> Iterable[bytes]:
    texts = result.as_numpy(ANSWER)[:, 0]
    for text in texts:
        error = refused(text)
        if error is not None:
            raise error
    return texts


def event_types_in(config: Any) -> "EventTypes | None":
    """Read the bundle's event types from the ensemble's `config`. None if it was fitted without any.

    With them, a frame of events is read as the fit read its log.
    """
    from retrieval.model.catalogue import EventTypes

    text = config.parameters[EVENT_TYPES].string_value
    return msgspec.json.decode(text or "null", type=EventTypes | None)


class Ensemble:
    """Has the server at `endpoint` run every step of a query, in one round trip."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.triton = InferenceServerClient(**endpoint.arguments())
        self.where = f"in Triton at {endpoint.address}"

    def users(self) -> None:
        """Return None, since a server does not list its users."""
        return None

    def answer(self, query: Query, done: Callable[[str], None] | None = None) -> Answer:
        """Answer one query. `done` is never called, because a client cannot see the ensemble's steps."""
        (answer,) = self.answers([query])
        return answer

    def answers(self, queries: Sequence[Query]) -> list[Answer]:
        """Answer up to `MAX_BATCH` queries in one request."""
        return unpack(self._infer(queries))

    def rows(self, query: RowsQuery) -> HomePage:
        """Make one home page."""
        return unpack_page(self._infer([query]))

    def table(self, users: Iterable[str | int], template: Query, titles: bool = False) -> Recommendations:
        """Answer the query `template` for each of the `users`, as one table that may have a column of `titles`."""

        def tabulate(queries: Sequence[Query]) -> Recommendations:
            return tabled(self.answers(queries), template, titles)

        return in_parts(users, template, titles, tabulate)

    def bundle_id(self, deadline: float) -> str:
        """Ask the server which bundle it holds. It must reply by the `deadline`, on the monotonic clock."""
        config = self._config(timeout=time_left(deadline))
        return config.parameters["bundle"].string_value

    def event_types(self) -> "EventTypes | None":
        """Ask the server for its bundle's event types."""
        return event_types_in(self._config(timeout=self.endpoint.timeout))

    def _config(self, timeout: float) -> Any:
        with self.endpoint.translating_errors():
            return self.triton.get_model_config(ENSEMBLE, client_timeout=timeout).config

    def _infer(self, queries: Sequence[Query]) -> Any:
        with self.endpoint.translating_errors():
            return self.triton.infer(ENSEMBLE, pack(queries), client_timeout=self.endpoint.timeout)


class Steps:
    """Has the server run the two networks, and runs lookup, clustering and retrieval in this process.

    Args:
        ensemble: The connection to the server.
        folder: The bundle, which must be the one that the server holds.
        store: The location of the store to read.
    """

    def __init__(self, ensemble: Ensemble, folder: Path, store: str = NO_STORE) -> None:
        from retrieval.live import open_live
        from retrieval.model.formats import load_bundle

        self._ensemble = ensemble
        self._folder = folder
        self._bundle = load_bundle(folder)
        self._live = open_live(self._bundle, store, folder)
        self.where = f"networks {ensemble.where}"

    def event_types(self) -> "EventTypes | None":
        """The bundle's event types, or None if it was fitted without any."""
        return self._bundle.histories.event_types

    def users(self) -> list[str]:
        """The ids of the users in the bundle and the store."""
        return self._new_engine().users()

    def answer(self, query: Query, done: Callable[[str], None] | None = None) -> Answer:
        """Answer one query. `done` is called with the name of each step as it ends."""
        return self._new_engine().answer(query, done)

    def rows(self, query: RowsQuery) -> HomePage:
        """Make one home page."""
        return self._new_engine().rows(query)

    def table(self, users: Iterable[str | int], template: Query, titles: bool = False) -> Recommendations:
        """Answer the query `template` for each of the `users`, as one table that may have a column of `titles`."""

        def tabulate(queries: Sequence[Query]) -> Recommendations:
            return self._new_engine().tabulate(queries, titles)

        return in_parts(users, template, titles, tabulate)

    def infer(self, network: Network, tensors: Tensors, deadline: float) -> Tensors:
        """Run a `network` in the server on these `tensors`, by the `deadline`, and return its outputs by name."""
        model = step_model(network, self._bundle.id)
        inputs = infer_inputs({name: tensors[name] for name in self._bundle.spec.inputs(network)})
        try:
            with self._ensemble.endpoint.translating_errors():
                result = self._ensemble.triton.infer(model, inputs, client_timeout=time_left(deadline))
        except ServerError:
            # A model's name has its bundle's id, so a server with another bundle fails here. That gets a clearer error.
            self._check_same_bundle(deadline)
            raise
        return {name: result.as_numpy(name).copy() for name in OUTPUTS[network]}

    def _check_same_bundle(self, deadline: float) -> None:
        served_id = self._ensemble.bundle_id(deadline)
        if served_id != self._bundle.id:
            address = self._ensemble.endpoint.address
            raise ServerError(
                f"Triton at {address} holds bundle {served_id}, and {self._folder} is {self._bundle.id}. "
                "Use the server's bundle, or none."
            ) from None

    def _new_engine(self) -> "Engine":
        """Make an engine for one query or one batch. It cannot be reused, since its deadline runs from now."""
        from retrieval.engine import Engine

        networks = _TritonNetworks(self, self._ensemble.endpoint.deadline())
        return Engine(self._bundle, networks, self._live)


class _TritonNetworks(Networks):
    """The networks as an engine calls them. Both calls of a query share one deadline."""

    def __init__(self, steps: Steps, deadline: float) -> None:
        self._steps = steps
        self._deadline = deadline

    @property
    def device(self) -> str:
        return "triton"

    def run(self, network: Network, tensors: Tensors) -> Tensors:
        return self._steps.infer(network, tensors, self._deadline)
