"""What fitting and export need of a model.

A history's *window* is the events that the encoder reads. An event's *context* is the vector that the encoder gives it,
in the light of the others. `membership` is `[batch, interests, window]`, with 1 where an event belongs to an interest.
A *stage* is a part of training with its own choice of what is learned.
"""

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

# The logit of padding. It is finite, so that a softmax over nothing but padding is uniform and not NaN.
MASKED = -1e4
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Batch:
    """Histories cut in two, as catalogue rows. Padding is -1."""

    window: np.ndarray
    """`[batch, window]`: the events that the encoder reads, padded on the left."""
    ages: np.ndarray
    """`[batch, window]`: each event's age in days."""
    seen: np.ndarray
    """Every distinct item before the cut; history `b` owns `seen_offsets[b]:seen_offsets[b + 1]`."""
    seen_offsets: np.ndarray
    targets: np.ndarray
    """`[batch, targets]`: the next items that are new to the user."""
    negatives: np.ndarray | None = None
    """`[batch, negatives]`: items that were shown and passed over, where the log has such."""
    split: np.ndarray | None = None
    """`[batch]`: 1 where the cut falls inside a basket, so that the first targets are the rest of that basket."""
    types: np.ndarray | None = None
    """`[batch, window]`, where the log has event types."""
    against: np.ndarray | None = None
    """`[batch, n]`: items that the targets should beat, beyond a sample of the catalogue."""
    labels: np.ndarray | None = None
    """`[batch, window]`: each event's cluster, or -1 if it is hidden, where the model has `prepared` those."""

    def only(self, rows: np.ndarray) -> "Batch":
        """Return the batch with only the histories in the mask `rows`."""
        arrays = {}
        for name, array in vars(self).items():
            if array is not None and name not in ("seen", "seen_offsets"):
                arrays[name] = array[rows]
        seen = self.seen[rows[self.seen_owners()]]
        seen_offsets = np.append(0, np.diff(self.seen_offsets)[rows].cumsum())
        return Batch(seen=seen, seen_offsets=seen_offsets, **arrays)

    def sampled(self, item_count: int, count: int, random: np.random.Generator) -> np.ndarray:
        """Draw `count` negatives for each history from `item_count` items. Returns `[batch, count]`.

        Up to half come from `against`, as in section 4.2 of the MIP paper. A draw of the user's own item becomes -1.
        """
        drawn = random.integers(item_count, size=(len(self.window), count))
        if self.against is not None:
            width = min(count // 2, self.against.shape[1])
            against = self.against[:, :width]
            # This is a view, so the copy below changes `drawn`.
            every_other = drawn[:, 1 : 2 * width : 2]
            np.copyto(every_other, against, where=against >= 0)
        return np.where(self.owns(drawn), -1, drawn)

    def seen_owners(self) -> np.ndarray:
        """Return the row in the batch of each item in `seen`."""
        return np.repeat(np.arange(len(self.window)), np.diff(self.seen_offsets))

    def owns(self, drawn: np.ndarray) -> np.ndarray:
        """Return a mask of the items `drawn` `[batch, n]` that the user has seen or is to find."""
        # A history and an item are packed into one number, with the item in the low 32 bits.
        starts = np.arange(len(drawn))[:, None] << 32
        own_pairs = np.sort(np.append((self.seen_owners() << 32) + self.seen, starts + self.targets))
        drawn_pairs = starts + drawn
        return own_pairs.take(own_pairs.searchsorted(drawn_pairs), mode="clip") == drawn_pairs


class Model(nn.Module):
    """An item tower and two networks, with a loss.

    `items` maps catalogue rows to vectors, `encoder` gives each event of a window a context, and `weigher` makes
    interests of those. The two networks take the tensors in `spec.inputs`.
    """

    spec: Spec
    """The model's sizes and its networks' inputs, which export and serving follow."""
    plan: ScoringPlan
    """How items are scored before any signal's gain is learned."""
    traits: Traits | None = None
    items: Tower
    encoder: nn.Module
    weigher: nn.Module
    stage_limits: tuple[int | None, ...] = (None,)
    """The most steps of each stage of training, where that is fewer than the schedule's."""
    useful_untrained = False
    """Whether validation should also measure the untrained model, and keep it if training brings nothing."""
    typing: TypeEmbedding | None
    """Marks each event's vector with its type. It is None for a log without types."""

    def __init__(self) -> None:
        super().__init__()
        self.register_module("typing", None)

    @property
    def large_table(self) -> Tensor | None:
        """The model's only sparse table, if that holds `[vector; bias]` of so many items that Adam is too slow."""
        return None

    def take_types(self, count: int) -> None:
        """Make the encoder take each event's type, of which the log has `count` that are not negative."""
        self.typing = TypeEmbedding(count, self.spec.dim)
        self.spec = structs.replace(self.spec, typed=True)

    def typed(self, vectors: Tensor, types: np.ndarray | None) -> Tensor:
        """Return events' `vectors` `[..., width]` as the encoder takes them, marked with their `types` `[...]`."""
        if self.typing is None or types is None:
            return vectors
        return self.typing(vectors, self.tensor(types))

    def begin(self, stage: int) -> None:
        """Prepare for a `stage` of training, counted from 0. It is called as the stage starts or resumes."""

    def prepared(self, batches: Sequence[Batch], randoms: Sequence[np.random.Generator]) -> Iterator[Batch]:
        """Yield the `batches` of the next few steps as `loss` takes them. Each step has its generator in `randoms`."""
        return iter(batches)

    def loss(self, batch: Batch, random: np.random.Generator) -> Tensor:
        """Return the loss of a `batch` that `prepared` gave, as a scalar. Negatives are drawn with `random`."""
        raise NotImplementedError

    def network(self, name: Network) -> nn.Module:
        """Return the module that is served and exported under this `name`."""
        if name == "weights":
            return self.weigher
        return self.encoder if self.typing is None else TypedEncoder(self.typing, self.encoder)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Copy an `array` to the model's device."""
        return torch.tensor(array, device=next(self.parameters()).device)

    def gather(self, *arrays: np.ndarray) -> tuple[Tensor, list[Tensor]]:
        """Run the item tower once for several `arrays` of catalogue rows. Padding is read as row 0.

        Returns:
            A table `[rows, width]` of the vectors of the rows that occur, and each array as places in that table.
        """
        all_rows = np.concatenate([array.ravel() for array in arrays]).clip(0)
        distinct_rows, all_places = np.unique(all_rows, return_inverse=True)
        # Pad to a multiple of 128 rows. oneDNN keeps a kernel for every new shape, which would add up to gigabytes.
        padded_rows = np.pad(distinct_rows, (0, -len(distinct_rows) % 128))
        table = self.items(self.tensor(padded_rows.astype(np.int64)))
        ends = np.cumsum([array.size for array in arrays])
        parts = np.split(all_places, ends[:-1])
        return table, [self.tensor(places.reshape(array.shape)) for places, array in zip(parts, arrays, strict=True)]

    @torch.no_grad()
    def item_vectors(self, rows: np.ndarray) -> np.ndarray:
        """Return the served vectors `[rows, width]` of these items. It leaves the model in evaluation mode."""
        self.eval()
        return np.concatenate([self.items(chunk).cpu().numpy() for chunk in self.tensor(rows).split(_ROWS_AT_ONCE)])

    def labels_of(self, points: np.ndarray, valid: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
        """Cluster each window's events by Ward's method, as serving does.

        Args:
            points: `[batch, window, width]`: the events' vectors.
            valid: `[batch, window]`: which places hold an event.
            codes: The codes of the events' traits, where the model clusters by those too.

        Returns:
            `[batch, window]`: each event's cluster, and -1 for padding.
        """
        # A query may ask for a number of interests. 0 leaves that to the clustering.
        no_counts_asked = np.zeros(len(valid), np.int64)
        return ward_labels(self.spec, self.plan, self.traits, points, valid, codes, no_counts_asked)

    def cluster(self, points: Tensor, valid: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return `labels_of` the `points` that a step has made, and the membership `[batch, interests, window]`."""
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
        """Return an engine that serves this model as it stands, with exact search.

        Args:
            catalogue: The model's items.
            histories: The users' events.
            plan: How to score. None is the model's own, with no learned gains.
            stored: The signals that have been counted, by name.
        """
        vectors = self.item_vectors(np.arange(len(catalogue)))
        popularity = histories.popularity(len(catalogue))
        bundle = Bundle(
            spec=self.spec,
            plan=plan or self.plan,
            catalogue=catalogue,
            histories=histories,
            popularity=popularity,
            index=ExactIndex(vectors),
            traits=self.traits,
            stored=stored or {},
        )
        return Engine(bundle, TorchNetworks(self))


class TorchNetworks(Networks):
    """Runs a model's networks in PyTorch for an engine, in place of the exported ones."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def device(self) -> str:
        return next(self._model.parameters()).device.type

    @torch.no_grad()
    def run(self, network: Network, tensors: Tensors) -> Tensors:
        model = self._model
        inputs = [model.tensor(tensors[name]) for name in model.spec.inputs(network)]
        outputs = model.network(network)(*inputs)
        if not isinstance(outputs, tuple):
            outputs = (outputs,)
        return {name: output.cpu().numpy() for name, output in zip(OUTPUTS[network], outputs, strict=True)}
