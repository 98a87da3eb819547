"""Which shelves a home page should try, under which headings."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from retrieval.kernels import KEPT
from retrieval.model.bundle import Bundle
from retrieval.model.labels import Label, Labels
from retrieval.pipeline.batch import Batch
from retrieval.pipeline.kinds import Kinds
from retrieval.pipeline.names import Name, branch_name, nameable_kinds, shared_phrases
from retrieval.pipeline.shelves import (
    AnchorShelf,
    BranchShelf,
    OwnShelf,
    PopularShelf,
    Shelf,
    TraitShelf,
    TrendingShelf,
)
from retrieval.pipeline.sources import GROUP_NAMES, branches_of
from retrieval.pipeline.window import Window
from retrieval.pipeline.wording import verb_for

# A heading's trait is on this share of the interest's items at least, by its form.
_LEAST_SHARES = {"category": 0.5, "phrase": 0.3, "decade": 0.7, "range": np.inf}
_LEAST_STRENGTH = 0.05
# A word that the model has not learned from may be in titles by chance, as `night` is in films'.
_UNLEARNED_SHARE = 0.6
_FEWEST_UNLEARNED = 3
# A phrase heads the shelf in its word's place if this share of the interest's titles with the word have the phrase.
_PHRASE_SHARE = 0.6
# One word says less than a phrase, so it needs this share of the titles, and this many.
_WORD_SHARE = 0.5
_FEWEST_WITH_WORD = 3

POPULAR = PopularShelf("popular", Name(GROUP_NAMES["popular"]), None)
TRENDING = TrendingShelf("trending", Name(GROUP_NAMES["trending"]), None)
VIEWED = OwnShelf("viewed", Name("Take another look"), None, were_targets=False)


def again_shelf(bundle: Bundle) -> Shelf:
    """Such as "Buy again"."""
    return OwnShelf("repeat", Name(verb_for(bundle).again), None, were_targets=True)


def interest_shelves(batch: Batch, window: Window, per_row: int) -> Iterator[list[Shelf]]:
    """For each interest of the `batch`'s one query, heaviest first, the shelves that could stand for it, best first.

    Those that name a category or a phrase come before the one for the interest's most typical item, and a decade last.
    """
    bundle = batch.snapshot.bundle
    branches = branches_of(batch, 0)
    kinds = None if branches is not None else nameable_kinds(bundle, window.rows[None], window.membership)
    tree = batch.interests.tree
    is_present = _present_events(batch, window)
    for interest in range(len(window.membership)):
        shelves: list[Shelf] = []
        decades: list[Shelf] = []
        if branches is not None and tree is not None:
            branch = branches[interest]
            name = branch_name(bundle.catalogue, branch.topic, branch.subtopic)
            if name is not None:
                subtopic = tree.subtopics.item(interest) if name.parts[0].value == branch.subtopic else None
                shelves.append(BranchShelf("interest", name, interest, tree.topics.item(interest), subtopic))
        elif kinds is not None and bundle.labels is not None:
            for label in _labels_of(bundle.labels, kinds, window, interest):
                if len(label.items) >= per_row:
                    shelf = TraitShelf("interest", Name.of(label), interest, label)
                    (decades if label.form == "decade" else shelves).append(shelf)
        event = window.example(interest)
        if not is_present[event]:
            (others,) = (is_present & (window.membership[interest] > 0)).nonzero()
            event = others.item(-1) if len(others) else -1
        if event >= 0:
            shelves.append(_because_shelf(batch, window, event, interest))
        yield shelves + decades


def recent_shelves(batch: Batch, window: Window, count: int) -> list[Shelf]:
    """A shelf such as "Because you watched …" for each of the newest `count` events."""
    (events,) = _present_events(batch, window).nonzero()
    interests = window.membership.argmax(axis=0).tolist()
    newest = [event for event in events[::-1].tolist() if window.membership[interests[event], event] > 0]
    return [_because_shelf(batch, window, event, interests[event]) for event in newest[:count]]


def general_shelves(bundle: Bundle, leaders: np.ndarray, count: int, per_row: int) -> list[Shelf]:
    """Shelves that need no history: `count` of them, for the commonest traits of some items and then for those items.

    `leaders` has the rows of the items, which are the most popular, in that order.
    """
    shelves: list[Shelf] = []
    for label in _commonest_labels(bundle, leaders):
        if len(shelves) == count:
            break
        if len(label.items) >= per_row:
            shelves.append(TraitShelf("popular", Name.of(label), None, label))
    anchors = leaders[: count - len(shelves)]
    items = zip(
        anchors.tolist(), bundle.catalogue.ids.take(anchors), bundle.catalogue.titles.take(anchors), strict=True
    )
    return shelves + [AnchorShelf("similar", Name.after("Like", item, title), None, row) for row, item, title in items]


def _present_events(batch: Batch, window: Window) -> np.ndarray:
    """A mask of the events whose items a heading may name: those that have not been withdrawn."""
    return (window.rows >= 0) & batch.snapshot.present.holds(window.rows.clip(0))


def _labels_of(labels: Labels, kinds: Kinds, window: Window, interest: int) -> list[Label]:
    """Those that describe an interest's history: its attributes' values, and then its phrases."""
    size = kinds.sizes.item(interest)
    values = []
    phrases = []
    traits = zip(
        kinds.traits[interest].tolist(),
        kinds.shares[interest].tolist(),
        kinds.strengths[interest].tolist(),
        strict=True,
    )
    for place, (code, share, strength) in enumerate(traits):
        if strength < _LEAST_STRENGTH:
            continue
        if place < KEPT:
            label = labels.of_value(code)
            if share >= _LEAST_SHARES[label.form]:
                values.append(label)
        elif size > 1 and share >= _LEAST_SHARES["phrase"]:
            fewest = max(2, _PHRASE_SHARE * share * size, _LEAST_SHARES["phrase"] * size)
            if not labels.learns_from_words:
                fewest = max(fewest, _FEWEST_UNLEARNED, _UNLEARNED_SHARE * size)
            shared = shared_phrases(labels, code, window.behind[interest].values(), fewest)
            word_suffices = share >= _WORD_SHARE and round(share * size) >= _FEWEST_WITH_WORD
            phrases += [label for label in shared if word_suffices or not label.is_one_word]
    return values + phrases


def _because_shelf(batch: Batch, window: Window, event: int, interest: int) -> Shelf:
    """The items that go with that of this `event`, under a heading that says what the user did with it."""
    history = batch.histories.each[0]
    anchor = window.rows.item(event)
    item = window.ids[event]
    title = window.titles[event]
    if history.query.about:
        return AnchorShelf("similar", Name.after("Like", item, title), interest, anchor)
    # Targets have the first codes, so an item that was viewed and then bought was bought.
    verb = verb_for(batch.snapshot.bundle, int(history.types[history.items == anchor].min()))
    return AnchorShelf("because", Name.after(f"Because you {verb.past}", item, title), interest, anchor)


def _commonest_labels(bundle: Bundle, rows: np.ndarray) -> Iterator[Label]:
    """The categories that most of these items have, and then the phrases, if titles say what kind an item is."""
    traits = bundle.traits
    labels = bundle.labels
    if traits is None or labels is None:
        return
    codes = traits.of_rows(rows)
    counts = Counter(codes[labels.usual[codes] < 1].tolist()).most_common()
    for code, _ in counts:
        if code < traits.first_word and labels.of_value(code).form == "category":
            yield labels.of_value(code)
    if not labels.learns_from_words:
        return
    for code, count in counts:
        if code >= traits.first_word and count > 1:
            titles = bundle.catalogue.titles.take(rows[(codes == code).any(axis=1)])
            yield from shared_phrases(labels, code, titles, max(2, _PHRASE_SHARE * count))[:1]
