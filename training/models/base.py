"""What fitting and export need of a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn

from retrieval.engine import Engine
from retrieval.index import ExactIndex
from retrieval.kernels import membership
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Catalogue, Histories
from retrieval.model.networks import OUTPUTS, Network, Networks, Tensors
from retrieval.model.plan import ScoringPlan
from retrieval.model.spec import Spec
from retrieval.model.traits import Traits
from retrieval.pipeline.cluster import ward_labels
from retrieval.signals.protocol import Signal
from training.models.event_types import TypedEncoder, TypeEmbedding
from training.models.towers import Tower

# Finite, so that a softmax over nothing but padding is uniform and not NaN.
MASKED = -1e4
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Batch:
    """Histories cut in two, as catalogue rows. Padding is -1."""

    window: np.ndarray
    """`[batch, window]`: the events that the encoder reads, padded on the left."""
    ages: np.ndarray
    seen: np.ndarray
    """Every distinct item before the cut; history `b` owns `seen_offsets[b]:seen_offsets[b + 1]`."""
    seen_offsets: np.ndarray
    targets: np.ndarray
    """`[batch, targets]`: the next items that are new to the user."""
    negatives: np.ndarray | None = None
    """`[batch, negatives]`: items that were shown and passed over, where the log has such."""
    split: np.ndarray | None = None
    """`[batch]`: 1 where the cut falls among events that share a time, so that the targets open with their rest."""
    types: np.ndarray | None = None
    """`[batch, window]`, where the log has event types."""
    against: np.ndarray | None = None
    """`[batch, n]`: items that the targets should beat, beyond a sample of the catalogue."""
    labels: np.ndarray | None = None
    """`[batch, window]`: each event's cluster, or -1 if it is hidden, where the model has `prepared` those."""

    def only(self, rows: np.ndarray) -> "Batch":
        """The histories in a mask."""
        by_row = {name: own[rows] for name, own in vars(self).items() if own is not None and "seen" not in name}
        offsets = np.append(0, np.diff(self.seen_offsets)[rows].cumsum())
        return Batch(seen=self.seen[rows[self.seen_owners()]], seen_offsets=offsets, **by_row)

    def sampled(self, item_count: int, count: int, random: np.random.Generator) -> np.ndarray:
        """`[batch, count]`: negatives and -1. Half come from `against`, as in section 4.2 of the MIP paper."""
        drawn = random.integers(item_count, size=(len(self.window), count))
        if self.against is not None:
            half = drawn[:, 1::2][:, : self.against.shape[1]]
            np.copyto(half, given := self.against[:, : half.shape[1]], where=given >= 0)
        return np.where(self.owns(drawn), -1, drawn)

    def seen_owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.window)), np.diff(self.seen_offsets))

    def owns(self, drawn: np.ndarray) -> np.ndarray:
        """Which of the items `[batch, n]` are the user's own, and so no negatives."""
        starts = np.arange(len(drawn))[:, None] << 32
        own_pairs = np.sort(np.append((self.seen_owners() << 32) + self.seen, starts + self.targets))
        drawn_pairs = starts + drawn
        return own_pairs.take(own_pairs.searchsorted(drawn_pairs), mode="clip") == drawn_pairs


class Model(nn.Module):
    """`items` maps catalogue rows to vectors. The networks take the tensors in `spec.inputs`."""

    spec: Spec
    plan: ScoringPlan
    """Before anything is learned beside the networks."""
    traits: Traits | None = None
    items: Tower
    encoder: nn.Module
    weigher: nn.Module
    stages: tuple[int | None, ...] = (None,)
    """The most steps of each stage of training, where that is fewer than the schedule's."""
    useful_untrained = False
    """Whether validation should weigh the model as it starts, and keep it if training brings nothing."""
    typing: TypeEmbedding | None

    def __init__(self) -> None:
        super().__init__()
        self.register_module("typing", None)

    @property
    def large_table(self) -> Tensor | None:
        """The model's only sparse table, if that holds `[vector; bias]` of so many items that Adam is too slow."""
        return None

    def take_types(self, count: int) -> None:
        self.typing, self.spec = TypeEmbedding(count, self.spec.dim), structs.replace(self.spec, typed=True)

    def typed(self, vectors: Tensor, types: np.ndarray | None) -> Tensor:
        """The window's vectors as the encoder takes them."""
        return vectors if self.typing is None or types is None else self.typing(vectors, self.tensor(types))

    def begin(self, stage: int) -> None:
        """Called as each stage of training starts or resumes."""

    def prepared(self, batches: Sequence[Batch], randoms: Sequence[np.random.Generator]) -> Iterator[Batch]:
        """The `batches` of the next few steps, as `loss` takes them. Each step has its own generator in `randoms`."""
        return iter(batches)

    def loss(self, batch: Batch, random: np.random.Generator) -> Tensor:
        raise NotImplementedError

    def network(self, name: Network) -> nn.Module:
        if name == "weights":
            return self.weigher
        return self.encoder if self.typing is None else TypedEncoder(self.typing, self.encoder)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=next(self.parameters()).device)

    def gather(self, *rows: np.ndarray) -> tuple[Tensor, list[Tensor]]:
        """Run the item tower once: a table of the rows that occur, and each array as places in it."""
        distinct, places = np.unique(np.concatenate([r.ravel() for r in rows]).clip(0), return_inverse=True)
        parts = np.split(places, np.cumsum([r.size for r in rows[:-1]]))
        # oneDNN builds and keeps a kernel for every new shape, which over a fit would add up to gigabytes.
        table = self.items(self.tensor(np.pad(distinct, (0, -len(distinct) % 128)).astype(np.int64)))
        return table, [self.tensor(part.reshape(r.shape)) for part, r in zip(parts, rows, strict=True)]

    @torch.no_grad()
    def item_vectors(self, rows: np.ndarray) -> np.ndarray:
        """Those of the items at these `rows`, as serving would have them. It leaves the model in evaluation mode."""
        self.eval()
        return np.concatenate([self.items(some).cpu().numpy() for some in self.tensor(rows).split(_ROWS_AT_ONCE)])

    def labels_of(self, points: np.ndarray, valid: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
        """Ward's labels `[batch, window]`, as in serving. The arguments are those of `ward_labels`."""
        return ward_labels(self.spec, self.plan, self.traits, points, valid, codes, np.zeros(len(valid), np.int64))

    def cluster(self, points: Tensor, valid: np.ndarray) -> tuple[Tensor, Tensor]:
        """The same labels and their membership `[batch, interests, window]`, for `points` that a step has just made."""
        labels = self.labels_of(points.detach().cpu().contiguous().numpy(), valid)
        return self.tensor(labels), self.tensor(membership(labels, self.spec.interests))

    @torch.no_grad()
    def engine(
        self,
        catalogue: Catalogue,
        histories: Histories,
        plan: ScoringPlan | None = None,
        stored: Mapping[str, Signal] | None = None,
    ) -> Engine:
        """The serving code over this model as it stands, with exact search."""
        vectors = self.item_vectors(np.arange(len(catalogue)))
        popularity = histories.popularity(len(catalogue))
        bundle = Bundle(
            self.spec,
            plan or self.plan,
            catalogue,
            histories,
            popularity,
            ExactIndex(vectors),
            self.traits,
            stored or {},
        )
        return Engine(bundle, TorchNetworks(self))


class TorchNetworks(Networks):
    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def device(self) -> str:
        return next(self._model.parameters()).device.type

    @torch.no_grad()
    def run(self, network: Network, tensors: Tensors) -> Tensors:
        model = self._model
        outputs = model.network(network)(*(model.tensor(tensors[name]) for name in model.spec.inputs(network)))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return {name: out.cpu().numpy() for name, out in zip(OUTPUTS[network], outputs, strict=True)}
