"""Appendix A.1, self-attention against global queries: python -m benchmarks.paper.synthetic

There are 1,024 Gaussian clusters on the unit sphere, and each user draws from up to eight. The paper does not give
the clusters' spread or their popularity: here the noise has a length of 0.5, and the n-th cluster a chance of 1/√n.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.paper.rivals import GlobalQuery
from benchmarks.results import Kept, Row
from benchmarks.tables import print_markdown
from retrieval.kernels import membership
from retrieval.kernels.ward import squared_distances, ward
from retrieval.support.console import grouped, make_app, run_app
from training.evaluation.sequences import HALF, sampled_figures
from training.models.mip_paper import Encoder
from training.settings import PaperMip

_CLUSTERS, _MOST_OWN, _NOISE = 1024, 8, 0.5
_USERS, _HELD = 10_000, 1000
_BATCH, _STEPS = 32, 300


@dataclass(frozen=True)
class World:
    centres: Tensor
    own: Tensor
    """`[users, 8]`: each user's clusters, in which the first `counts` take part."""
    counts: Tensor

    @classmethod
    def of(cls, dim: int) -> "World":
        chances = torch.arange(1, _CLUSTERS + 1).rsqrt().expand(_USERS + _HELD, -1)
        centres = functional.normalize(torch.randn(_CLUSTERS, dim), dim=-1)
        return cls(centres, torch.multinomial(chances, _MOST_OWN), torch.randint(1, _MOST_OWN + 1, (_USERS + _HELD, 1)))

    def draw(self, users: Tensor) -> tuple[Tensor, Tensor]:
        """Histories `[users, 50, dim]`, and 50 positives followed by 50 items of any cluster."""
        liked = self.own[users].gather(1, (torch.rand(len(users), 2 * HALF) * self.counts[users]).long())
        centres = self.centres[torch.cat([liked, torch.randint(_CLUSTERS, (len(users), HALF))], dim=1)]
        items = functional.normalize(centres + torch.randn_like(centres) * _NOISE / centres.shape[-1] ** 0.5, dim=-1)
        return items[:, :HALF], items[:, HALF:]


class SelfAttention(nn.Module):
    """MIP's encoder without times, positions or dropout. Every context is an interest, as in the appendix."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        settings = PaperMip(dim=max(dim, 32), heads=heads, dropout=0, time_encoding="none", positions=False)
        self.encoder = Encoder(settings, dim)

    def forward(self, vectors: Tensor, valid: Tensor) -> Tensor:
        return self.encoder(vectors, torch.zeros(valid.shape), valid)


MODELS = {
    "self-attention": SelfAttention,
    "global queries": partial(GlobalQuery, shared=False),
    "one shared query": partial(GlobalQuery, shared=True),
}
NO_MODEL = "Ward's centres, untrained"


def scores(interests: Tensor, items: Tensor) -> Tensor:
    return (functional.normalize(interests, dim=-1) @ items.mT).amax(dim=1)


def trained(model: nn.Module, world: World) -> nn.Module:
    line = nn.Parameter(torch.tensor([8.0, -4.0]))
    optimiser = torch.optim.Adam([{"params": model.parameters(), "lr": 0.003}, {"params": [line], "lr": 0.05}])
    labels = (torch.arange(2 * HALF) < HALF).float().expand(_BATCH, -1)
    for _ in range(_STEPS):
        history, items = world.draw(torch.randint(_USERS, (_BATCH,)))
        logits = line[0] * scores(model(history, torch.ones(_BATCH, HALF, dtype=torch.bool)), items) + line[1]
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, labels).backward()
        optimiser.step()
    return model


def study(dim: int, heads: int) -> list[Row]:
    torch.manual_seed(0)
    world = World.of(dim)
    history, items = world.draw(_USERS + torch.arange(_HELD))
    valid = np.ones((_HELD, HALF), bool)
    interests = {name: trained(make(dim, heads), world)(history, torch.tensor(valid)) for name, make in MODELS.items()}
    labels = [ward(squared_distances(points), heads, 0.0) for points in history.numpy()]
    clusters = membership(np.array(labels), heads)
    interests[NO_MODEL] = torch.tensor(clusters) @ history
    found = {name: sampled_figures(scores(own, items).detach().numpy()) for name, own in interests.items()}
    return [{name: round(figures["auc"].value, 4) for name, figures in found.items()}]


app = make_app(__doc__)


@app.command()
@grouped
def main(kept: Kept) -> None:
    results, names = kept.results("synthetic"), [*MODELS, NO_MODEL]
    sizes = [(dim, heads) for dim in (16, 32, 64, 128) for heads in (4, 8)]
    rows = [results.once({"dim": dim, "heads": heads}, partial(study, dim, heads))[0] for dim, heads in sizes]
    print_markdown(
        ["AUC", *names], ([f"d = {r['dim']}, H = {r['heads']}", *(f"{r[n]:.3f}" for n in names)] for r in rows)
    )


if __name__ == "__main__":
    run_app(app)
