"""Polyrec from Python: `polyrec.fit(events, items=products).recommend(42, k=10)`.

Every public name can be imported from here.
"""

from typing import TYPE_CHECKING

from polyrec_launch.shadowing import raise_if_shadowed, warn_if_shadowed

raise_if_shadowed("retrieval", "training")
warn_if_shadowed("export", "triton_repo", "client")

from polyrec.fitting import fit, inspect, load
from polyrec.nightly import refresh, rollback
from polyrec.replaying import candidates, evaluate
from retrieval import (
    Answer,
    Audience,
    HomePage,
    Interest,
    Member,
    NamePart,
    Receipt,
    Recommendation,
    Recommendations,
    Recommender,
    Row,
    Store,
)
from retrieval.errors import (
    ArtifactError,
    DataError,
    DeviceError,
    PolyrecError,
    PolyrecWarning,
    QueryError,
    ServerError,
    StoreError,
)
from training.data.source import Advice, Reading
from training.evaluation.figures import Estimate, Evaluation
from training.nightly.outcome import Refresh, Rollback

if TYPE_CHECKING:
    from client import AsyncClient, Client, Tls

__all__ = [
    "Advice",
    "Answer",
    "ArtifactError",
    "AsyncClient",
    "Audience",
    "Client",
    "DataError",
    "DeviceError",
    "Estimate",
    "Evaluation",
    "HomePage",
    "Interest",
    "Member",
    "NamePart",
    "PolyrecError",
    "PolyrecWarning",
    "QueryError",
    "Reading",
    "Receipt",
    "Recommendation",
    "Recommendations",
    "Recommender",
    "Refresh",
    "Rollback",
    "Row",
    "ServerError",
    "Store",
    "StoreError",
    "Tls",
    "candidates",
    "evaluate",
    "fit",
    "inspect",
    "load",
    "refresh",
    "rollback",
]


def __getattr__(name: str) -> object:
    # Triton's clients load gRPC, which is slow, and which a query in process has no use for.
    if name in ("AsyncClient", "Client", "Tls"):
        raise_if_shadowed("client")
        import client

        return getattr(client, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
