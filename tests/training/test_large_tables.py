"""How the item table of a large catalogue trains."""

import numpy as np
import pytest
import torch

from training.data.loading import load_dataset
from training.data.source import Source
from training.fitting.learner import Learner
from training.fitting.rows import RowOptimiser
from training.fitting.sampling import Sampler
from training.models import build_model
from training.settings import Mip, Schedule


def test_a_row_moves_by_its_own_mean_square_and_the_others_stay():
    table = torch.nn.Embedding.from_pretrained(torch.zeros(3, 2), freeze=False, sparse=True)
    optimiser = RowOptimiser([table.weight])
    optimiser.param_groups[0]["lr"] = 0.01
    for _ in range(2):
        (table(torch.tensor([1, 1])) @ torch.tensor([3.0, -4.0])).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
    # The gradient is (6, -8), whose mean square is 50. A thousandth of that is taken in at each step.
    distance = 0.03 / 0.05**0.5 + 0.03 / (0.05 * 1.999) ** 0.5
    expected = np.array([[0, 0], [-6 * distance, 8 * distance], [0, 0]])
    assert table.weight.detach().numpy() == pytest.approx(expected, rel=1e-3)


@pytest.fixture(scope="module")
def data(files):
    return load_dataset(Source(files / "log.csv"))[0]


def test_an_untouched_item_keeps_its_bias_and_the_length_of_its_vector(data):
    popularity = np.arange(len(data.catalogue), dtype=np.float32)
    model = build_model(Mip(window=4, targets=1, negatives=1, dense_items=1, item_length=1.5), data, popularity)
    rows = torch.arange(len(popularity))
    before = model.items(rows).detach()
    learner = Learner(model, Schedule(learning_rate=0.1))
    random = np.random.default_rng(0)
    (batch,) = model.prepared([Sampler(data.histories, len(popularity), 4, 1).draw(1, random)], [random])
    learner.step(100, batch, random)
    after = model.items(rows).detach()
    assert 0.85 < (after[:, -1] == before[:, -1]).float().mean() < 1
    assert after[:, :-1].norm(dim=1).numpy() == pytest.approx(1.5, rel=0.02)


def test_biases_follow_the_events_that_were_held_out(data):
    before, now = np.random.default_rng(0).integers(50, size=(2, len(data.catalogue))).astype(np.float32)
    model = build_model(Mip(), data, before)
    model.items.follow_popularity(before, now)
    biases = model.items(torch.arange(len(now)))[:, -1].detach().numpy()
    assert biases - biases[0] == pytest.approx(np.log((1 + now) / (1 + now[0])), abs=1e-5)
