"""The paper's appendix A.1: self-attention against global queries, on generated users.

    python -m benchmarks.paper.synthetic

There are 1,024 Gaussian clusters on the unit sphere, and each user draws from up to eight. Each model turns a history
into interests, and is scored by its AUC for the user's other items against random ones.

The paper does not give the clusters' spread or their popularity. Here the noise has a length of 0.5, and the n-th
cluster has a chance in proportion to 1/√n.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.paper.rivals import GlobalQuery
from benchmarks.results import ResultFlags, Row
from benchmarks.tables import print_markdown
from retrieval.kernels import membership
from retrieval.kernels.ward import squared_distances, ward
from retrieval.support.console import grouped, make_app, run_app
from training.evaluation.sequences import HALF, sampled_figures
from training.models.mip_paper import Encoder
from training.settings import PaperMip

_CLUSTERS = 1024
_MOST_CLUSTERS_OF_USER = 8
_NOISE = 0.5
_TRAINING_USERS = 10_000
_TEST_USERS = 1000
_BATCH = 32
_STEPS = 300
_DIMS = (16, 32, 64, 128)
_HEADS = (4, 8)

app = make_app(__doc__)


@dataclass(frozen=True)
class World:
    """The clusters, and which of them each user likes. The test users come after the training users."""

    centres: Tensor
    """`[clusters, dim]`."""
    user_clusters: Tensor
    """`[users, 8]`."""
    cluster_counts: Tensor
    """`[users, 1]`: how many of their eight clusters each user draws from."""

    @classmethod
    def generate(cls, dim: int) -> "World":
        """Draw a world of `dim` dimensions, with torch's global generator."""
        user_count = _TRAINING_USERS + _TEST_USERS
        chances = torch.arange(1, _CLUSTERS + 1).rsqrt().expand(user_count, -1)
        return cls(
            centres=functional.normalize(torch.randn(_CLUSTERS, dim), dim=-1),
            user_clusters=torch.multinomial(chances, _MOST_CLUSTERS_OF_USER),
            cluster_counts=torch.randint(1, _MOST_CLUSTERS_OF_USER + 1, (user_count, 1)),
        )

    def draw(self, users: Tensor) -> tuple[Tensor, Tensor]:
        """Draw items for some `users`.

        Returns:
            Their histories, `[users, 50, dim]`, and their candidates, `[users, 100, dim]`. The first 50 candidates
            are of the user's clusters, and the others are of any cluster.
        """
        places = (torch.rand(len(users), 2 * HALF) * self.cluster_counts[users]).long()
        liked_clusters = self.user_clusters[users].gather(1, places)
        any_clusters = torch.randint(_CLUSTERS, (len(users), HALF))
        centres = self.centres[torch.cat([liked_clusters, any_clusters], dim=1)]
        noise = torch.randn_like(centres) * _NOISE / centres.shape[-1] ** 0.5
        items = functional.normalize(centres + noise, dim=-1)
        return items[:, :HALF], items[:, HALF:]


class SelfAttention(nn.Module):
    """MIP's encoder without times, positions or dropout. Every context is an interest, as in the appendix."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        settings = PaperMip(dim=max(dim, 32), heads=heads, dropout=0, time_encoding="none", positions=False)
        self.encoder = Encoder(settings, dim)

    def forward(self, vectors: Tensor, valid: Tensor) -> Tensor:
        """Return the contexts `[batch, window, dim]` of the `valid` ones of the `vectors`."""
        ages = torch.zeros(valid.shape)
        return self.encoder(vectors, ages, valid)


_MODELS = {
    "self-attention": SelfAttention,
    "global queries": partial(GlobalQuery, shared=False),
    "one shared query": partial(GlobalQuery, shared=True),
}
_UNTRAINED = "Ward's centres, untrained"


@app.command()
@grouped
def main(result_flags: ResultFlags) -> None:
    """Compare the ways to make interests, for each number of dimensions and of heads."""
    results = result_flags.open("synthetic")
    names = [*_MODELS, _UNTRAINED]
    table = []
    for dim, heads in product(_DIMS, _HEADS):
        (aucs,) = results.once({"dim": dim, "heads": heads}, partial(_study, dim, heads))
        cells = [f"{aucs[name]:.3f}" for name in names]
        table.append([f"d = {dim}, H = {heads}", *cells])
    print_markdown(["AUC", *names], table)


def _study(dim: int, heads: int) -> list[Row]:
    """Return one row, with each model's AUC on the test users."""
    torch.manual_seed(0)
    world = World.generate(dim)
    histories, candidates = world.draw(_TRAINING_USERS + torch.arange(_TEST_USERS))
    aucs = {}
    for name, make_model in _MODELS.items():
        model = make_model(dim, heads)
        _train(model, world)
        aucs[name] = _auc(_interests(model, histories), candidates)
    aucs[_UNTRAINED] = _auc(_ward_centres(histories, heads), candidates)
    return [aucs]


def _train(model: nn.Module, world: World) -> None:
    """Train the `model` to tell a user's items from the others, with a learned scale and shift of its scores."""
    scale = nn.Parameter(torch.tensor(8.0))
    shift = nn.Parameter(torch.tensor(-4.0))
    optimiser = torch.optim.Adam([{"params": model.parameters(), "lr": 0.003}, {"params": [scale, shift], "lr": 0.05}])
    labels = (torch.arange(2 * HALF) < HALF).float().expand(_BATCH, -1)
    for _ in range(_STEPS):
        histories, candidates = world.draw(torch.randint(_TRAINING_USERS, (_BATCH,)))
        logits = scale * _scores(_interests(model, histories), candidates) + shift
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, labels).backward()
        optimiser.step()


def _interests(model: nn.Module, histories: Tensor) -> Tensor:
    all_valid = torch.ones(histories.shape[:2], dtype=torch.bool)
    return model(histories, all_valid)


def _ward_centres(histories: Tensor, count: int) -> Tensor:
    """`[users, count, dim]`: the sum of each of Ward's clusters of each history."""
    labels = [ward(squared_distances(points), count, 0.0) for points in histories.numpy()]
    return torch.tensor(membership(np.array(labels), count)) @ histories


def _scores(interests: Tensor, candidates: Tensor) -> Tensor:
    """`[users, candidates]`: each candidate's cosine to the nearest of its user's interests."""
    return (functional.normalize(interests, dim=-1) @ candidates.mT).amax(dim=1)


def _auc(interests: Tensor, candidates: Tensor) -> float:
    scores = _scores(interests, candidates).detach().numpy()
    return round(sampled_figures(scores)["auc"].value, 4)


if __name__ == "__main__":
    run_app(app)
