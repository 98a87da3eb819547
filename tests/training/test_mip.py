import math

import numpy as np
import pytest
import torch
from torch import nn

from retrieval.kernels import DAY, window_events
from retrieval.model.catalogue import Histories, Ids
from training.fitting.sampling import Sampler
from training.models.base import Batch
from training.models.mip import Encoder as MipEncoder
from training.models.mip import MipModel
from training.models.mip_paper import MaskedEncoder, Weigher
from training.models.softmax import Candidates, LogNormaliser
from training.models.times import AgeBuckets, sinusoid, two_hot
from training.settings import Mip, PaperMip


def test_time_encodings_by_hand():
    expected = [math.sin(3), math.cos(3), math.sin(0.03), math.cos(0.03)]
    assert sinusoid(torch.tensor(3.0), 4).tolist() == pytest.approx(expected)
    ages = torch.tensor([-1, 0, 0.9, 1, 3.9, 4, 1000])
    assert AgeBuckets(1.0, 5)(ages).argmax(-1).tolist() == [0, 1, 1, 2, 3, 4, 4]
    assert two_hot(torch.tensor(2**1.25 - 1), 4).tolist() == pytest.approx([0, 0.75, 0.25, 0], abs=1e-6)


def test_an_event_attends_to_its_own_cluster_alone():
    torch.manual_seed(0)
    encoder = MaskedEncoder(PaperMip(window=4), 3).eval()
    vectors, ages, groups = torch.randn(1, 4, 3), torch.zeros(1, 4), torch.tensor([[0, 1, 0, 1]])
    before = encoder(vectors, ages, groups)
    vectors[0, 1] += 1
    assert ((encoder(vectors, ages, groups) - before).abs().amax(-1) > 1e-6).tolist() == [[False, True, False, True]]


def test_an_interest_is_its_clusters_last_context():
    contexts = torch.tensor([[[1.0, 0], [0, 2], [3, 4]]])
    membership = torch.tensor([[[1.0, 0, 1], [0, 1, 0], [0, 0, 0]]])
    interests, weights, _ = Weigher(PaperMip(window=3), 2)(contexts, membership, torch.zeros(1, 3))
    assert torch.allclose(interests[0, :2], torch.tensor([[0.6, 0.8], [0, 1]]))
    assert weights[0].tolist() == pytest.approx([1, 1, 0])


def test_the_written_out_softmax_agrees_with_autograd():
    torch.manual_seed(0)
    queries, keys = torch.randn(6, 8, requires_grad=True), torch.randn(20, 8, requires_grad=True)
    mask = torch.zeros(6, 20)
    mask[[0, 2], [5, 7]] = -math.inf
    ours, theirs = LogNormaliser.apply(queries, keys, torch.tensor([5, 47])), (queries @ keys.T + mask).logsumexp(-1)
    slopes = [torch.autograd.grad(value.sum(), [queries, keys]) for value in (ours, theirs)]
    # Loose enough for CPUs that multiply in bfloat16.
    torch.testing.assert_close([ours, slopes[0]], [theirs, slopes[1]], atol=0.08, rtol=0.03)


def test_packing_gives_each_event_the_context_that_it_has_in_its_whole_window():
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    model = MipModel(Mip(dim=8, window=12), np.ones(30, np.float32), None, None).eval()
    nn.init.normal_(model.encoder.positions)
    valid = random.random((7, 12)) < np.linspace(0, 1, 7)[:, None]
    valid[:, -1] = True
    window, ages = random.integers(30, size=(7, 12)), random.random((7, 12), np.float32)
    batch = Batch(window, ages, seen=window[:, 0], seen_offsets=np.arange(8), targets=window)
    table, summary = torch.randn(30, 9), torch.randn(7, 9)
    packed = model._contexts(batch, valid, table, torch.tensor(window), summary)
    whole = model.encoder(table[window], torch.tensor(ages), torch.tensor(valid), summary)
    torch.testing.assert_close(packed[valid], whole[valid], atol=1e-5, rtol=1e-5)


def test_the_encoders_attention_is_pytorchs():
    torch.manual_seed(0)
    encoder, theirs = MipEncoder(Mip(dim=8, heads=2)), nn.MultiheadAttention(8, 2, batch_first=True)
    theirs.in_proj_weight, theirs.in_proj_bias = encoder.project.weight, encoder.project.bias
    theirs.out_proj = encoder.merge
    x, valid = torch.randn(3, 5, 8), torch.arange(5) >= torch.arange(3)[:, None]
    torch.testing.assert_close(encoder._attend(x, valid), theirs(x, x, x, key_padding_mask=~valid)[0])


def test_the_sampled_normaliser_is_unbiased():
    random = np.random.default_rng(0)
    odds, candidates = random.random(500), Candidates(random.zipf(1.5, 500).clip(max=1000), 100)
    draws = (candidates.draw(random) for _ in range(500))
    estimate = np.mean([(odds[rows] / np.exp(log_chances)).sum() for rows, log_chances in draws])
    assert estimate == pytest.approx(odds.sum(), rel=0.02)


def test_examples_never_look_ahead_and_shuffle_only_within_a_basket():
    days = np.array([0, 1, 1, 1, 2, 3])
    histories = Histories.of(Ids.of(["u"]), np.zeros(6, int), np.arange(6), days * DAY)
    batch = Sampler(histories, 6, window=6, targets=6).draw(200, np.random.default_rng(0))
    orders = {tuple(row[row >= 0]) for row in np.hstack([batch.window, batch.targets])}
    assert len(orders) == 6
    assert all(days[list(order)].tolist() == days.tolist() for order in orders)


def test_a_long_historys_window_has_one_event_of_each_earlier_stretch():
    histories = Histories.of(Ids.of(["u"]), np.zeros(13, int), np.arange(13), np.arange(13) * DAY)
    windows = Sampler(histories, 13, window=6, targets=1, older=2).draw(900, np.random.default_rng(0)).window
    last = windows[windows[:, -1] == 11]
    assert [set(column) for column in last.T] == [{0, 1, 2, 3}, {4, 5, 6, 7}, {8}, {9}, {10}, {11}]
    assert window_events(np.array([0, 12, 15]), 6, 2).tolist() == [[2, 6, 8, 9, 10, 11], [-1, -1, -1, 12, 13, 14]]


def test_cuts_move_to_the_edge_of_a_basket_and_the_others_are_marked():
    days = np.array([0, 0, 1, 1, 1, 2])
    histories = Histories.of(Ids.of(["u"]), np.zeros(6, int), np.arange(6), days * DAY)
    for whole, expected in [(1, {2, 5}), (0.5, {1, 2, 3, 4, 5})]:
        batch = Sampler(histories, 6, 6, 6, whole).draw(200, np.random.default_rng(0))
        cuts = np.diff(batch.seen_offsets)
        assert set(cuts) == expected
        assert batch.split.tolist() == [cut in (1, 3, 4) for cut in cuts]
