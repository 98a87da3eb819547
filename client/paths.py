"""The two ways to use a server: its ensemble, or only its networks."""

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

_ANSWER = msgspec.json.Decoder(Answer)
_HOME_PAGE = msgspec.json.Decoder(HomePage)


def pack(queries: Sequence[Query]) -> list[InferInput]:
    return infer_inputs({QUERY: text_column(map(msgspec.json.encode, queries))})


def unpack(result: Any) -> list[Answer]:
    """The answers in Triton's `result`. If a row was refused, its error is raised."""
    return list(map(_ANSWER.decode, _texts_in(result)))


def unpack_page(result: Any) -> HomePage:
    """The same for one query of rows."""
    (text,) = _texts_in(result)
    return _HOME_PAGE.decode(text)


def _texts_in(result: Any) -> Iterable[bytes]:
    texts = result.as_numpy(ANSWER)[:, 0]
    for text in texts:
        error = refused(text)
        if error is not None:
            raise error
    return texts


def event_types_in(config: Any) -> "EventTypes | None":
    """From the ensemble's `config`, for reading a frame of events as the fit read its log."""
    from retrieval.model.catalogue import EventTypes

    text = config.parameters[EVENT_TYPES].string_value
    return msgspec.json.decode(text or "null", type=EventTypes | None)


class Ensemble:
    """Every step runs in the server, in one round trip."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.triton = InferenceServerClient(**endpoint.arguments())
        self.where = f"in Triton at {endpoint.address}"

    def users(self) -> None:
        return None

    def answer(self, query: Query, done: Callable[[str], None] | None = None) -> Answer:
        return self.answers([query])[0]

    def rows(self, query: RowsQuery) -> HomePage:
        return unpack_page(self._infer([query]))

    def table(self, users: Iterable[str | int], template: Query, titles: bool = False) -> Recommendations:
        return in_parts(users, template, titles, lambda some: tabled(self.answers(some), template, titles))

    def bundle_id(self, deadline: float) -> str:
        with self.endpoint.explaining():
            config = self.triton.get_model_config(ENSEMBLE, client_timeout=time_left(deadline)).config
        return config.parameters["bundle"].string_value

    def event_types(self) -> "EventTypes | None":
        """Those of the server's bundle."""
        with self.endpoint.explaining():
            return event_types_in(self.triton.get_model_config(ENSEMBLE, client_timeout=self.endpoint.timeout).config)

    def answers(self, queries: Sequence[Query]) -> list[Answer]:
        """Up to `MAX_BATCH`."""
        return unpack(self._infer(queries))

    def _infer(self, queries: Sequence[Query]) -> Any:
        with self.endpoint.explaining():
            return self.triton.infer(ENSEMBLE, pack(queries), client_timeout=self.endpoint.timeout)


class Steps:
    """The two networks run in the server. Lookup, clustering and retrieval run here."""

    def __init__(self, ensemble: Ensemble, folder: Path, store: str = NO_STORE) -> None:
        from retrieval.live import open_live
        from retrieval.model.formats import load_bundle

        self._ensemble, self._folder = ensemble, folder
        self.bundle = load_bundle(folder)
        self._live = open_live(self.bundle, store, folder)
        self.where = f"networks {ensemble.where}"

    def event_types(self) -> "EventTypes | None":
        """Those of the bundle."""
        return self.bundle.histories.event_types

    def users(self) -> list[str]:
        return self.engine().users()

    def answer(self, query: Query, done: Callable[[str], None] | None = None) -> Answer:
        return self.engine().answer(query, done)

    def rows(self, query: RowsQuery) -> HomePage:
        return self.engine().rows(query)

    def table(self, users: Iterable[str | int], template: Query, titles: bool = False) -> Recommendations:
        return in_parts(users, template, titles, lambda some: self.engine().tabulate(some, titles))

    def infer(self, network: Network, tensors: Tensors, deadline: float) -> Tensors:
        ensemble, endpoint = self._ensemble, self._ensemble.endpoint
        inputs = infer_inputs({name: tensors[name] for name in self.bundle.spec.inputs(network)})
        try:
            with endpoint.explaining():
                model = step_model(network, self.bundle.id)
                result = ensemble.triton.infer(model, inputs, client_timeout=time_left(deadline))
        except ServerError:
            if (held := ensemble.bundle_id(deadline)) != self.bundle.id:
                raise ServerError(
                    f"Triton at {endpoint.address} holds bundle {held}, and {self._folder} is {self.bundle.id}. "
                    "Use the server's bundle, or none."
                ) from None
            raise
        return {name: result.as_numpy(name).copy() for name in OUTPUTS[network]}

    def engine(self) -> "Engine":
        """For one query or one batch: its deadline runs from now."""
        from retrieval.engine import Engine

        return Engine(self.bundle, _TritonNetworks(self, self._ensemble.endpoint.deadline()), self._live)


class _TritonNetworks(Networks):
    """Both calls of a query share one deadline."""

    def __init__(self, steps: Steps, deadline: float) -> None:
        self._steps, self._deadline = steps, deadline

    @property
    def device(self) -> str:
        return "triton"

    def run(self, network: Network, tensors: Tensors) -> Tensors:
        return self._steps.infer(network, tensors, self._deadline)
