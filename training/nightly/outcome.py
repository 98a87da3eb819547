"""What a refresh or a rollback has come to, as Python returns it and `--json` prints it."""

from typing import Literal, TypeAlias

from msgspec import Struct

from retrieval.errors import PolyrecError
from training.evaluation.figures import Estimate

Status: TypeAlias = Literal["refreshed", "unchanged", "rejected", "busy", "interrupted", "failed"]
LIVE = "live"
TONIGHT = "tonight"


class Comparison(Struct, frozen=True):
    """Tonight's model beside the live one and the simple rules, on events that none of them has seen."""

    metric: str
    """The name of the figure, such as `recall@50`."""
    users: int
    """How many users were scored."""
    events: int
    """How many events their lists were to find."""
    recall: dict[str, float]
    """The recall of `tonight`, of `live`, and of each rule, by name."""
    leads: dict[str, Estimate]
    """Tonight's recall less each other's, user by user, with its 95% interval."""


class Refresh(Struct, frozen=True, kw_only=True):
    """How a refresh went. Unless its `status` is `refreshed`, it has changed nothing."""

    status: Status
    """Python raises an error where the command says `busy`, `interrupted` or `failed`."""
    reason: str
    """Why, in a sentence."""
    bundle: str | None = None
    """The id of the bundle that is live now."""
    previous: str | None = None
    """The id of the bundle that it has replaced."""
    new_events: int | None = None
    """How many of tonight's events the earlier run lacked."""
    comparison: Comparison | None = None
    """Tonight's recall beside the live model's and the simple rules', if it came to a comparison."""
    triton_ports: list[int] = []
    """The gRPC ports of the Triton servers that were switched."""
    pruned_events: int = 0
    """How many events were removed from the store, since every kept bundle has them."""
    warnings: list[str] = []
    """What went wrong after the switch. The next refresh makes up for it."""


class Rollback(Struct, frozen=True, kw_only=True):
    """How a rollback went."""

    bundle: str
    """The id of the bundle that is live now."""
    previous: str
    """The id of the bundle that it has replaced."""
    triton_ports: list[int] = []
    """The gRPC ports of the Triton servers that were switched."""


class RejectedError(PolyrecError):
    """Tonight's log is damaged, or tonight's model has lost this `comparison`."""

    def __init__(self, message: str, comparison: Comparison | None = None) -> None:
        super().__init__(message)
        self.comparison = comparison


class BusyError(PolyrecError):
    """Another refresh or rollback is at work in the same folder."""
