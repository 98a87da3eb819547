"""A name for each interest of a list, which is true of its history and of the items that are listed under it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from retrieval.answer import NamePart
from retrieval.kernels import KEPT
from retrieval.kernels.basics import Array, kernel
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Catalogue
from retrieval.model.labels import Label, Labels
from retrieval.pipeline.kinds import Kinds
from retrieval.pipeline.window import Window
from retrieval.pipeline.wording import called
from retrieval.text.phrases import is_readable, phrases_of

# A name holds for this share of the items that are listed under it, at least.
_TRUE_SHARE = 0.75
# Each of its traits is on this share of the interest's history, and of this strength, at least.
_LEAST_SHARE = 0.3
_LEAST_STRENGTH = 0.03
# Any word is true of one or two titles, so a phrase needs this many, from the history and the list together.
_FEWEST_TITLES = 3


class Name(NamedTuple):
    text: str
    parts: tuple[NamePart, ...] = ()

    @classmethod
    def of(cls, *labels: Label) -> "Name":
        """Such as `Western, 1960s`."""
        return cls(", ".join([label.text for label in labels]), tuple([label.part for label in labels]))

    @classmethod
    def after(cls, words: str, item: str, title: str | None) -> "Name":
        """Some `words` and then an item, such as `Like Rio Bravo`."""
        return cls(f"{words} {called(item, title)}", (NamePart(item=item, title=title),))


def names_of(bundle: Bundle, window: Window, rows: np.ndarray, owners: np.ndarray) -> list[Name]:
    """A name for each interest of one query. No two say the same.

    It is the first that is true of: a category, with a second trait if one is true as well; a phrase of the titles; a
    decade. Failing those, it is "Like" and the interest's most typical item.

    Args:
        window: The query's events, and their interests.
        rows, owners: Its list, and the interest that each item stands under.
    """
    choices = _choices(bundle, window, rows, owners)
    names = []
    already_said: set[frozenset[NamePart]] = set()
    for interest, true_names in enumerate(choices):
        repeated = None
        for name in true_names:
            if frozenset(name.parts) not in already_said:
                break
            repeated = repeated or name
        else:
            name = named_by_example(window, interest, repeated)
        names.append(name)
        already_said.add(frozenset(name.parts))
    return names


def named_by_example(window: Window, interest: int, shared: Name | None = None) -> Name:
    """Such as `Like Rio Bravo`, or with a name that is `shared` with another interest, `Western, like Rio Bravo`."""
    event = window.example(interest)
    words = "Like" if shared is None else f"{shared.text}, like"
    name = Name.after(words, window.ids[event], window.titles[event])
    return name if shared is None else Name(name.text, shared.parts + name.parts)


def branch_name(catalogue: Catalogue, topic: str | None, subtopic: str | None) -> Name | None:
    """The name of a branch of HieRec's tree, or None if it has none that a customer could read."""
    columns = catalogue.columns
    has_titles = len(catalogue.titles.data) > 0
    if subtopic and (is_readable(subtopic) or not has_titles):
        attribute = columns.subtopic or columns.topic or "subtopic"
        return Name(subtopic.replace("|", ", "), (NamePart(attribute, subtopic),))
    if topic and (is_readable(topic) or not has_titles):
        return Name(topic, (NamePart(columns.topic or "topic", topic),))
    return None


def nameable_kinds(bundle: Bundle, windows: np.ndarray, membership: np.ndarray) -> Kinds | None:
    """The `Kinds` of one query's interests among the traits that can be in a name. `windows` is `[1, window]`."""
    if bundle.traits is None or bundle.labels is None:
        return None
    return Kinds.of(bundle.traits, bundle.labels.usual, np.array([0, len(membership)]), membership, windows)


def shared_phrases(labels: Labels, word: int, titles: Iterable[str | None], fewest: float) -> list[Label]:
    """The phrases with the `word` of this code that `fewest` of the `titles` have at least, the longest first."""
    phrases = labels.phrases_with(word)
    counts = dict.fromkeys(phrases, 0)
    for title in filter(None, titles):
        for phrase in phrases.keys() & phrases_of(title).spellings.keys():
            counts[phrase] += 1
    return [phrases[phrase] for phrase, count in counts.items() if count >= fewest]


class _Listing(NamedTuple):
    """One interest's traits that are strong in its history, beside the list."""

    interest: int
    codes: list[int]
    places: list[int]
    """Among `codes`, those that the listed items have too."""
    together: list[list[float]]
    """For two places, the share of the listed items that have both traits."""


def _choices(bundle: Bundle, window: Window, rows: np.ndarray, owners: np.ndarray) -> list[Iterable[Name]]:
    """For each interest, the names that are true of it, best first. They are worked out as they are asked for."""
    kinds = nameable_kinds(bundle, window.rows[None], window.membership)
    if kinds is None or bundle.traits is None:
        return [()] * len(window.membership)
    together = _shares_together(bundle.traits.codes, kinds.traits, kinds.strengths, kinds.shares, rows, owners)
    choices: list[Iterable[Name]] = []
    for interest, (codes, shares) in enumerate(zip(kinds.traits.tolist(), together.tolist(), strict=True)):
        places = [place for place in range(2 * KEPT) if shares[place][place] >= _TRUE_SHARE]
        listing = _Listing(interest, codes, places, shares)
        choices.append(_true_names(bundle, window, listing, rows, owners) if places else ())
    return choices


def _true_names(
    bundle: Bundle, window: Window, listing: _Listing, rows: np.ndarray, owners: np.ndarray
) -> Iterator[Name]:
    labels = bundle.labels
    assert labels is not None
    values = {place: labels.of_value(listing.codes[place]) for place in listing.places if place < KEPT}
    for place, label in values.items():
        if label.form != "category":
            continue
        for other, second in values.items():
            is_pair = other != place and listing.together[place][other] >= _TRUE_SHARE
            if is_pair and _still_true(bundle.catalogue, [label, second], rows, owners, listing.interest):
                yield Name.of(label, second)
        if _still_true(bundle.catalogue, [label], rows, owners, listing.interest):
            yield Name.of(label)

    for place in listing.places:
        if place >= KEPT:
            listed = bundle.catalogue.titles.take(rows[owners == listing.interest])
            yield from map(Name.of, _true_phrases(labels, listing.codes[place], window, listing.interest, listed))

    for label in values.values():
        if label.form == "decade" and _still_true(bundle.catalogue, [label], rows, owners, listing.interest):
            yield Name.of(label)


def _true_phrases(labels: Labels, word: int, window: Window, interest: int, listed: list[str | None]) -> list[Label]:
    """The phrases with this `word` that an interest's history and its `listed` titles have."""
    had = list(window.behind[interest].values())
    fewest_had = max(_LEAST_SHARE * len(had), _FEWEST_TITLES - len(listed))
    if fewest_had > len(had):
        return []
    of_history = shared_phrases(labels, word, had, fewest_had)
    if not of_history or not listed:
        return of_history
    of_list = {label.text for label in shared_phrases(labels, word, listed, _TRUE_SHARE * len(listed))}
    return [label for label in of_history if label.text in of_list]


def _still_true(catalogue: Catalogue, labels: list[Label], rows: np.ndarray, owners: np.ndarray, interest: int) -> bool:
    """Whether one or two values that an interest's items had at the fit still hold, after changes to items."""
    if not labels[0].needs_reading(catalogue) and not labels[-1].needs_reading(catalogue):
        return True
    listed = rows[owners == interest]
    truths = np.all([label.is_true_of(catalogue, listed) for label in labels], axis=0)
    return bool(truths.sum() >= _TRUE_SHARE * len(listed))


@kernel
def _shares_together(codes: Array, kinds: Array, strengths: Array, shares: Array, rows: Array, owners: Array) -> Array:
    """`[interests, kinds, kinds]`: the share of an interest's listed items that have two of its kinds.

    It is 0 for a kind that is too weak in the history, and otherwise 1 for an interest without items.
    """
    interest_count, width = kinds.shape
    lacking = np.zeros((interest_count, width, width))
    sizes = np.zeros(interest_count)
    has = np.empty(width, np.bool_)
    for place, interest in enumerate(owners):
        if interest >= interest_count:
            continue
        sizes[interest] += 1
        has[:] = False
        if rows[place] < len(codes):
            for kind in range(width):
                for slot in range(codes.shape[1]):
                    has[kind] |= codes[rows[place], slot] == kinds[interest, kind]
        for one in range(width):
            for other in range(width):
                lacking[interest, one, other] += not (has[one] and has[other])

    together = np.zeros_like(lacking)
    for interest in range(interest_count):
        size = max(sizes[interest], 1)
        for one in range(width):
            if shares[interest, one] >= _LEAST_SHARE and strengths[interest, one] >= _LEAST_STRENGTH:
                for other in range(width):
                    together[interest, one, other] = (size - lacking[interest, one, other]) / size
    return together
