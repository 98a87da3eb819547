"""Learning and shrinking gains, on choices whose true gains are known."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from retrieval.model.plan import NETWORK, NETWORK_ALONE
from retrieval.signals.network import Network
from retrieval.signals.protocol import Signal
from training.signals.choice import Choices, learn_choice
from training.signals.evidence import Column, Evidence
from training.signals.gains import learn_gains, likeliest_gains

CANDIDATES = 20


@dataclass(frozen=True)
class Other(Signal):
    name = "other"


def evidence_of(gain, users, seed=0, columns=1):
    """Each user chooses one candidate. The network has the gain 1, and the other signal's first column this one."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(users, CANDIDATES, 1 + columns)).astype(np.float32)
    chosen = (values[..., 0] + gain * values[..., 1] + random.gumbel(size=(users, CANDIDATES))).argmax(axis=1)
    names = [Column(Network(), NETWORK, False), *(Column(Other(), f"other.{n}", False) for n in range(columns))]
    offsets = np.arange(users + 1) * CANDIDATES
    return Evidence(names, offsets, values.reshape(-1, 1 + columns), np.eye(CANDIDATES)[chosen].ravel())


def test_a_choice_between_two_is_a_logistic_regression():
    random = np.random.default_rng(0)
    values = random.normal(size=(500, 2, 3))
    first = (values[:, 0] - values[:, 1]) @ [1, -2, 0] > random.logistic(size=500)
    expected = LogisticRegression(C=0.5, fit_intercept=False).fit(values[:, 0] - values[:, 1], first).coef_[0]
    choices = Choices.of(values.reshape(-1, 3), np.column_stack([first, ~first]).ravel(), np.full(500, 2))
    assert learn_choice(choices, np.zeros(3), 2) == pytest.approx(expected, abs=0.01)
    assert learn_choice(choices, np.zeros(3), 2, floors={1: -0.5})[1] == -0.5


def test_a_strong_signal_keeps_its_gain_and_is_credited():
    gains, additions = learn_gains(evidence_of(2, 2000), NETWORK_ALONE, k=1)
    assert gains.usual == pytest.approx({NETWORK: 1, "other.0": 2}, abs=0.15)
    assert additions["other"] > 0.2


def test_a_weak_signal_is_shrunk_and_kept():
    shares = []
    for seed in range(10):
        evidence = evidence_of(0.25, 400, seed, columns=8)
        learned = learn_gains(evidence, NETWORK_ALONE, k=1).gains.usual.get("other.0", 0)
        shares.append(learned / likeliest_gains(evidence, NETWORK_ALONE)[1])
    assert 0.3 < np.median(shares) < 0.9


def test_noise_is_dropped():
    learned = [learn_gains(evidence_of(0, 400, seed, columns=8), NETWORK_ALONE, k=1) for seed in range(10)]
    assert sum("other" not in gains.signals and additions["other"] == 0 for gains, additions in learned) >= 7


def test_without_evidence_the_baseline_stands():
    evidence = evidence_of(2, 5)
    nothing_chosen = Evidence(evidence.columns, evidence.offsets, evidence.values, 0 * evidence.weights)
    assert learn_gains(nothing_chosen, NETWORK_ALONE, k=1).gains == NETWORK_ALONE
