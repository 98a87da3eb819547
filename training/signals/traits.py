"""Choosing the attributes that a model learns from, by what they say of validation events."""

import re
from collections.abc import Sequence

import numpy as np
from msgspec import structs
from scipy import sparse, stats

from retrieval.errors import DataError
from retrieval.model.catalogue import Catalogue
from retrieval.signals import Traits
from retrieval.tables.names import listed, plain
from retrieval.text import Field, TraitEncoder, find_fields, number_in
from training.data.splits import Split
from training.settings import Features
from training.signals.choice import learn_choice

USED, IGNORED, UNHELPFUL = "used", "as asked", "no gain on validation events"
CHANGING, UNSHARED = "may change, or leak the future", "too few items share a value"

_CHANGING = re.compile(
    r"\b(stock|instock|inventory|availab\w+|sales ?rank|rank(ing)?|popular\w*|trending|bestseller|updated|modified)\b"
)
# In a column of text, these are as likely to be a film's certificate or a kind of product.
_CHANGING_NUMBERS = re.compile(
    r"\b(sales|sold|views|clicks|likes|plays|orders|downloads|votes?|ratings?|reviews?|stars|score|quantity|qty)\b"
)
# A number that follows the items' popularity this closely was probably counted from the events.
_LEAKING = 0.5
_EVENTS, _DECOYS, _SHRINKAGE = 50, 40, 0.1
# A field must add this much log-likelihood for each user, and in all.
_LEAST_GAIN, _LEAST_EVIDENCE = 0.02, 3.0


def choose_traits(catalogue: Catalogue, split: Split, wishes: Features) -> tuple[Traits | None, dict[str, str]]:
    """The traits, and what became of each field. Words that bring nothing are kept, to name interests."""
    fields, popularity = find_fields(catalogue), split.past.popularity(len(catalogue))
    asked, ignored = _named(catalogue, wishes.only or ()), _named(catalogue, wishes.ignore)
    verdicts = dict.fromkeys(catalogue.attributes, UNSHARED) | {field.name: UNHELPFUL for field in fields}
    for field in fields:
        if field.attribute in ignored or (wishes.only is not None and field.attribute not in asked):
            verdicts[field.name] = IGNORED
        elif wishes.only is not None:
            verdicts[field.name] = USED
        elif _changing(field, catalogue, popularity):
            verdicts[field.name] = CHANGING
    open_fields = [field for field in fields if verdicts[field.name] == UNHELPFUL]
    verdicts |= dict.fromkeys(_helpful({own.name: own.encode(catalogue) for own in open_fields}, split), USED)
    kept = [
        structs.replace(field, learned=verdicts[field.name] == USED)
        for field in fields
        if verdicts[field.name] == USED or field.form == "words"
    ]
    encoder = TraitEncoder(kept)
    return Traits.of(encoder, encoder.encode(catalogue), popularity) if kept else None, verdicts


def _named(catalogue: Catalogue, names: Sequence[str]) -> set[str | None]:
    """The attributes of these names. None stands for the title."""
    known: dict[str, str | None] = dict.fromkeys(["title", plain(catalogue.columns.title or "title")])
    known |= {plain(name): name for name in catalogue.attributes}
    for name in names:
        if plain(name) not in known:
            raise DataError(f"{name!r:.40} is no feature. Choose among: {listed([*catalogue.attributes, 'title'])}.")
    return {known[plain(name)] for name in names}


def _changing(field: Field, catalogue: Catalogue, popularity: np.ndarray) -> bool:
    if field.attribute is None:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", field.attribute).lower()
    numbers = np.array([number_in(text) for text in field.texts(catalogue)], float)
    if (given := ~np.isnan(numbers)).any() and field.form != "decades":
        if _CHANGING_NUMBERS.search(words):
            return True
        varied = field.form == "ranges" and np.ptp(popularity[given]) > 0
        if varied and abs(stats.spearmanr(numbers[given], popularity[given]).statistic) > _LEAKING:
            return True
    return bool(_CHANGING.search(words))


def _helpful(codes: dict[str, np.ndarray], split: Split) -> list[str]:
    """The fields by which a history tells its user's next items from other users', each beyond the better ones.

    Other users' items are as popular as the user's own, so popularity earns a field nothing.
    """
    if not codes:
        return []
    random, pool, cases = np.random.default_rng(0), np.concatenate(split.wanted), []
    for user, wanted in zip(split.users, split.wanted, strict=True):
        had = split.past[user][0]
        if len(new := np.setdiff1d(wanted, had)):
            decoys = random.choice(pool, _DECOYS)
            rows = np.append(new, decoys[~np.isin(decoys, np.append(had, new))])
            cases.append((had[-_EVENTS:], rows, (np.arange(len(rows)) < len(new)) / len(new)))
    if not cases:
        return []
    pasts, candidates, chosen = zip(*cases, strict=True)
    signals = {name: _matches(own, pasts, candidates) for name, own in codes.items()}

    def likelihood(names: list[str]) -> float:
        tables = np.split(np.column_stack([signals[name] for name in names]), np.cumsum(list(map(len, chosen)))[:-1])
        gains = learn_choice(tables, chosen, np.zeros(len(names)), _SHRINKAGE).clip(0)
        return sum(
            own @ (table @ gains) - np.logaddexp.reduce(table @ gains)
            for own, table in zip(chosen, tables, strict=True)
        )

    kept, reached = list[str](), -sum(np.log(len(rows)) for rows in candidates)
    for name in sorted(signals, key=lambda name: -likelihood([name])):
        figure = likelihood([*kept, name])
        if figure - reached > max(_LEAST_GAIN * len(cases), _LEAST_EVIDENCE):
            kept, reached = [*kept, name], figure
    return kept


def _matches(codes: np.ndarray, pasts: Sequence[np.ndarray], candidates: Sequence[np.ndarray]) -> np.ndarray:
    """For each history's candidates, end to end: the root of their mean cosine to its items, in one field."""
    rows, slots = codes.nonzero()
    traits = codes[rows, slots]
    weights = np.log(len(codes) / np.bincount(traits).clip(1))[traits]
    units = sparse.csr_array(
        (np.sqrt(weights / np.bincount(rows, weights)[rows]), (rows, traits)), (len(codes), codes.max() + 1)
    )
    sizes = np.array([len(own) for own in pasts])
    means = sparse.csr_array(
        (np.repeat(1 / sizes.clip(1), sizes), np.concatenate(pasts), np.append(0, sizes.cumsum())),
        (len(pasts), len(codes)),
    )
    owners = np.repeat(np.arange(len(pasts)), [len(own) for own in candidates])
    own = units[np.concatenate(candidates)].tocoo()
    shares = (means @ units)[owners[own.row], own.col] if own.nnz else 0
    return np.sqrt(np.bincount(own.row, own.data * shares, len(owners)))
