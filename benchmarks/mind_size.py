"""The cost of fitting HieRec on a generated folder of MIND-small's size: `python -m benchmarks.mind_size FOLDER`.

Users click within a few subtopics, so that there is something to learn and the fit does not stop at once.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.commands import fit_and_export
from benchmarks.held_out import Impression, write_mind
from retrieval.model.catalogue import Catalogue, Ids, Taxonomy, Texts
from retrieval.text import SentenceEncoder
from training.recipe import TEXT_MODEL

ARTICLES, IMPRESSIONS, USERS, TOPICS, SUBTOPICS = 65_000, 157_000, 50_000, 18, 270
MOST_SECONDS, MOST_GIGABYTES = 1800, 6


def articles(random: np.random.Generator) -> Catalogue:
    """Titles of 8 to 20 real words, a quarter of them their subtopic's own."""
    from tokenizers import Tokenizer

    known = Tokenizer.from_file(str(SentenceEncoder.named(TEXT_MODEL).folder / "tokenizer.json")).compile().get_vocab()
    words = np.array(sorted(word for word in known if word.isascii() and word.isalpha()))
    own = random.choice(words, (SUBTOPICS, 30))
    titles = [
        " ".join([*random.choice(own[n % SUBTOPICS], quarter), *random.choice(words, 3 * quarter)])
        for n, quarter in enumerate(random.integers(2, 6, ARTICLES))
    ]
    branches = ((f"topic{n % TOPICS}", f"subtopic{n % SUBTOPICS}") for n in range(ARTICLES))
    return Catalogue(Ids.of(f"N{n}" for n in range(ARTICLES)), Texts.of(titles), taxonomy=Taxonomy.of(branches))


def impressions(random: np.random.Generator) -> Iterator[Impression]:
    tastes = random.integers(SUBTOPICS, size=(USERS, 6))

    def read(user: int, count: int) -> np.ndarray:
        liked = random.choice(tastes[user], count) + SUBTOPICS * random.integers(ARTICLES // SUBTOPICS, size=count)
        return np.where(random.random(count) < 0.5, liked, random.integers(ARTICLES, size=count))

    histories = [read(user, random.geometric(1 / 33) - 1) for user in range(USERS)]
    for user in random.integers(USERS, size=IMPRESSIONS):
        others = random.integers(ARTICLES, size=random.geometric(1 / 36))
        yield user, histories[user], read(user, random.geometric(1 / 1.5)), others


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    _, cost = fit_and_export(
        folder, write_mind(folder / "mind", articles(random), impressions(random)), "--model=hierec"
    )
    print(f"The fit took {cost.seconds:.0f} s of {MOST_SECONDS}, and {cost.gigabytes:.1f} GB of {MOST_GIGABYTES}")
    sys.exit(int(cost.seconds > MOST_SECONDS or cost.gigabytes > MOST_GIGABYTES))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
