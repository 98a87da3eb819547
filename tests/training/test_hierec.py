import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from export.checks import all_tensors
from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import Catalogue, Histories, Ids, Taxonomy, Texts
from retrieval.model.plan import NETWORK_ALONE
from retrieval.pipeline.history import History
from retrieval.query import Query
from tests import planted
from tests.commands import run
from training.models.base import Batch
from training.models.hierec import HieRecModel
from training.models.news import FeatureTower
from training.models.towers import Tower
from training.run import Run
from training.settings import HieRec, PaperHieRec

LN3 = math.log(3)
# Four clicks, and then a candidate for each way of matching them.
NEWS = {
    "football 1": ("sport", "football", [1, 0]),
    "football 2": ("sport", "football", [0, 2]),
    "golf 1": ("sport", "golf", [0, 1]),
    "stocks 1": ("finance", "stocks", [0, -1]),
    "football 3": ("sport", "football", [1, 1]),
    "tennis 1": ("sport", "tennis", [1, 1]),
    "food 1": ("life", "food", [1, 1]),
}
CLICKS, CANDIDATES = np.arange(4), np.arange(4, 7)


class Given(Tower):
    def forward(self, rows):
        return self.features[rows]


def weigh_by(level, column):
    """Make φ ln 3 where this column of its input is positive, and 0 where it is 0."""
    first, _, last = level.phi
    for parameter in level.phi.parameters():
        parameter.zero_()
    first.weight[0, column], last.weight[0, 0] = 1000, LN3


def pipeline_of(model, taxonomy):
    catalogue = Catalogue(Ids.of(NEWS), Texts.of(NEWS), taxonomy=taxonomy)
    return model.engine(catalogue, Histories.of(Ids.of(["u"]), CLICKS * 0, CLICKS, np.full(4, NO_TIME)))


@torch.no_grad()
def by_hand(with_subtopics=True):
    taxonomy = Taxonomy.of((topic, subtopic if with_subtopics else None) for topic, subtopic, _ in NEWS.values())
    tower = Given(np.array([vector for *_, vector in NEWS.values()], np.float32))
    model = HieRecModel(PaperHieRec(window=6, attention=1), tower, 2, taxonomy)
    weigh_by(model.encoder.level, 0)
    for level in (model.weigher.topic, model.weigher.user):
        weigh_by(level, 2)  # The click count's embedding, which is positive from two clicks on.
        level.counts.weight[:, 0] = torch.tensor([0, 0, 1, 1, 1, 1, 1])
    if with_subtopics:
        model.encoder.level.nodes.weight[0] = torch.tensor([0.25, 0.5])
    model.weigher.topic.nodes.weight[0] = torch.tensor([0.25, 0])
    return model, pipeline_of(model, taxonomy)


def both_scores(model, engine):
    """As training computes them, and as serving does."""
    window = np.append([-1, -1], CLICKS)[None]
    (served,) = engine.scores([(History.of(CLICKS), CANDIDATES)])
    return model.scores(window, CANDIDATES[None])[0].tolist(), served.tolist()


def test_equations_1_to_5_by_hand():
    # Eq. 1: football = ¾·[1, 0] + ¼·[0, 2] + [¼, ½] = [1, 1], golf = [0, 1], stocks = [0, −1]
    # Eq. 2: sport = ¾·football + ¼·golf + [¼, 0] = [1, 1], finance = [0, −1]
    # Eq. 3: user = ¾·sport + ¼·finance = [¾, ½]
    user, topic, subtopic = 0.15 * 1.25, 0.15 * (3 / 4) * 2, 0.7 * (2 / 4) * 2
    expected = [subtopic + topic + user, topic + user, user]
    model, engine = by_hand()
    contexts = all_tensors(engine, [History.of(CLICKS)])["contexts"][0, 2:]
    np.testing.assert_allclose(contexts, [[1, 1], [1, 1], [0, 1], [0, -1]], atol=1e-6)
    assert both_scores(model, engine) == (pytest.approx(expected), pytest.approx(expected))

    window, nothing = np.append([-1, -1], CLICKS)[None], np.empty(0, int)
    batch = Batch(window, window * 0.0, nothing, np.zeros(2, int), np.array([[4]]), np.array([[5, 6, -1]]))
    odds = np.exp(expected)
    assert model.loss(batch, None).item() == pytest.approx(-math.log(odds[0] / odds.sum()))


def test_without_subtopics_the_topic_takes_both_lambdas():
    # sport = ⅗·[1, 0] + ⅕·[0, 2] + ⅕·[0, 1] + [¼, 0] = [0.85, 0.6]; user = ¾·sport + ¼·[0, −1]
    user, topic = 0.15 * (0.75 * 1.45 - 0.25), 0.85 * (3 / 4) * 1.45
    expected = pytest.approx([topic + user, topic + user, user])
    model, engine = by_hand(with_subtopics=False)
    assert both_scores(model, engine) == (expected, expected)
    interests = engine.answer(Query(user="u")).interests
    assert [(i.kind, i.topic) for i in interests] == [("topic", "sport"), ("topic", "finance"), ("user", None)]
    assert [i.weight for i in interests] == pytest.approx([0.85 * 3 / 4, 0.85 / 4, 0.15])


def test_the_answer_is_a_tree_whose_weights_are_shares_of_the_history():
    answer = by_hand()[1].answer(Query(user="u"))
    assert {(i.kind, i.topic, i.subtopic): i.weight for i in answer.interests} == pytest.approx(
        {
            ("subtopic", "sport", "football"): 0.4 * 2 / 4,
            ("subtopic", "sport", "golf"): 0.4 / 4,
            ("subtopic", "finance", "stocks"): 0.4 / 4,
            ("topic", "sport", None): 0.45 * 3 / 4,
            ("topic", "finance", None): 0.45 / 4,
            ("user", None, None): 0.15,
        }
    )
    kinds = {item.item: answer.interests[item.interest].kind for item in answer.items}
    assert kinds == {"football 3": "subtopic", "tennis 1": "topic", "food 1": "user"}


def test_preset_default_starts_as_the_mean_cosine_of_centred_features():
    features = np.random.default_rng(0).normal(3, 1, (len(NEWS), 20)).astype(np.float32)
    taxonomy, settings = Taxonomy.of(news[:2] for news in NEWS.values()), HieRec(window=6)
    model = HieRecModel(settings, FeatureTower(settings, np.arange(7, dtype=np.float32), features), 84, taxonomy)
    units = features - features.mean(axis=0)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    expected = pytest.approx(10 * (units[CANDIDATES] @ units[CLICKS].T).mean(axis=1), abs=0.06)
    assert both_scores(model, pipeline_of(model, taxonomy)) == (expected, expected)


@pytest.mark.parametrize("kind", ["hierec", "hierec-paper"])
def test_ranking_by_score_finds_the_true_top_50_of_equation_4(made, kind):
    fitted = Run.load(made(kind).run)
    engine, everything, found = fitted.engine(), np.arange(len(planted.ITEMS)), []
    engine = replace(engine, bundle=engine.bundle.with_gains(NETWORK_ALONE))
    for user in range(0, 300, 10):
        items, _ = fitted.data.histories[user]
        scores = fitted.model.scores(items[None, -24:], everything[None])[0].detach().numpy()
        scores[items] = -np.inf
        rows = engine.run([Query(fitted.data.histories.users.take()[user], order="score")]).rows.values
        found.append(np.mean(scores[rows] >= np.sort(scores)[-50] - 1e-5))  # Titles repeat, and so tie.
    assert np.mean(found) > 0.99


@pytest.fixture(scope="module")
def hierarchy(tmp_path_factory):
    """An article has three traits. A reader's liking of the first goes by subtopic, of the second by topic."""
    folder, random = tmp_path_factory.mktemp("hierarchy"), np.random.default_rng(0)
    articles = list(product(range(5), range(4), range(3), range(3), range(3)))
    names = {article: "N" + "".join(map(str, article)) for article in articles}
    vectors = np.eye(3)[np.array(articles)[:, 2:]].reshape(-1, 9)
    np.savez(folder / "vectors.npz", ids=list(names.values()), vectors=vectors)
    (folder / "news.tsv").write_text("".join(f"{n}\tt{a[0]}\ts{a[1]}\t{n}\t\t\t\t\n" for a, n in names.items()))
    lines = []
    for user in range(900):
        *topics, other_topic = random.permutation(5)[:4]
        *subtopics, other_subtopic = random.permutation(4)
        by_topic, overall = dict(zip(topics, random.permutation(3), strict=True)), random.integers(3)
        liked = [
            (topic, subtopic, trait, by_topic[topic], overall)
            for topic in topics
            for subtopic, trait in zip(subtopics, random.permutation(3), strict=True)
        ]
        level = user % 3
        click = [liked[0], (topics[0], other_subtopic, *liked[0][2:]), (other_topic, *liked[0][1:])][level]
        shown = [(*click[: 2 + level], trait, *click[3 + level :]) for trait in range(3)]
        candidates = " ".join(f"{names[article]}-{int(article == click)}" for article in shown)
        history = " ".join(names[liked[n]] for n in random.permutation(9))
        lines.append(f"{user}\tU{user}\t{planted.START + user}\t{history}\t{candidates}\n")
    (folder / "behaviors.tsv").write_text("".join(lines))
    return folder


def test_removing_any_level_lowers_auc_on_a_planted_hierarchy(hierarchy):
    def auc(subtopic, topic):
        changes = [f"subtopic_lambda={subtopic}", f"topic_lambda={topic}", "steps=60", "window=9", "dim=4"]
        flags = ["--model=hierec", "--item-vectors", hierarchy / "vectors.npz", "--cut", planted.START + 600]
        result = run("retrieval-train", "evaluate", hierarchy, *flags, *(f"--set={c}" for c in changes), "--json")
        return result.json["figures"]["model"]["auc"]["value"]

    whole = auc(0.7, 0.15)
    assert whole > 0.98
    assert max(auc(0, 0.15), auc(0.7, 0), auc(0.85, 0.15)) < whole - 0.1


def test_where_training_brings_nothing_the_untrained_model_is_kept(tmp_path):
    # Without their noise, the planted vectors order every impression rightly as they are.
    np.savez(tmp_path / "v.npz", ids=planted.ITEMS, vectors=np.eye(6).repeat(planted.PER_GENRE, axis=0))
    flags = ["--model=hierec", "--item-vectors", tmp_path / "v.npz", "--set=steps=10", "--set=learning_rate=1e-6"]
    run("retrieval-train", "fit", planted.write_mind(tmp_path / "mind"), *flags, "--out", tmp_path / "run")
    fitted = Run.load(tmp_path / "run")
    assert fitted.outcome.steps == 20
    assert not fitted.model.weigher.gains.any()
