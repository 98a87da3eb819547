"""Which shelves a home page should try, under which headings.

A *shelf* is a row of the page, and `per_row` is how many items it needs. A *label* is a trait or a phrase that can head
one. `Behind` has the items of the history that are in each interest, and a *place* is a position in it. An *anchor* is
an item that a heading names.

An interest's *kinds* are the traits that set it apart from the log at large. A kind's *strength* grows with its share
of the interest's items, and with how far that exceeds its share of the log.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from retrieval.kernels import KEPT
from retrieval.kernels.traits import kinds_of
from retrieval.model.bundle import Bundle
from retrieval.model.labels import Label, Labels, Name
from retrieval.pipeline.batch import Batch
from retrieval.pipeline.behind import Behind
from retrieval.pipeline.names import branch_name, named_after, shared_phrases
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
from retrieval.pipeline.wording import verb_for

# A heading's trait is on this share of the interest's items at least, by its form. A range of a number heads no shelf.
_LEAST_SHARES = {"category": 0.5, "phrase": 0.3, "decade": 0.7, "range": np.inf}
_LEAST_STRENGTH = 0.05
# If the model has not learned from words, a phrase must be in this share of the interest's titles, and in this many.
# Such a word may be in titles by chance, as `night` is in films'.
_UNLEARNED_SHARE = 0.6
_FEWEST_UNLEARNED = 3
# A phrase heads the shelf in its word's place if this share of the interest's titles with the word have the phrase.
_PHRASE_SHARE = 0.6
# One word says less than a phrase, so it needs this share of the titles, and this many.
_WORD_SHARE = 0.5
_FEWEST_WITH_WORD = 3

# A shelf takes its `Row.kind`, its heading, and the interest that orders its items, or None for the overall score.
POPULAR = PopularShelf("popular", Name(GROUP_NAMES["popular"]), None)
TRENDING = TrendingShelf("trending", Name(GROUP_NAMES["trending"]), None)
VIEWED = OwnShelf("viewed", Name("Take another look"), None, were_targets=False)


class _Kinds(NamedTuple):
    """Each interest's kinds, among the traits that can be in a heading."""

    traits: np.ndarray
    """`[interests, 2 × KEPT]`: the codes of `KEPT` attributes' values and then as many words, padded with 0."""
    strengths: np.ndarray
    shares: np.ndarray
    """Beside `traits`, as `strengths` is: the share of the interest's items that have each."""
    sizes: np.ndarray
    """`[interests]`: how many distinct items each has."""


def again_shelf(bundle: Bundle) -> Shelf:
    """The shelf of the items that the user has had as targets, under a heading such as "Buy again"."""
    return OwnShelf("repeat", Name(verb_for(bundle).again), None, were_targets=True)


def interest_shelves(batch: Batch, behind: Behind, per_row: int) -> Iterator[list[Shelf]]:
    """For each interest of the `batch`'s one query, heaviest first, the shelves that could stand for it, best first.

    Those that name a category or a phrase come before the one for the interest's most typical item, and a decade last.
    """
    bundle = batch.snapshot.bundle
    branches = branches_of(batch)
    kinds = None
    if branches is None and bundle.labels is not None and bundle.traits is not None:
        kinds = _Kinds._make(kinds_of(bundle.labels.table_for(bundle.traits), batch.interests.clusters))
    tree = batch.interests.tree
    is_present = batch.snapshot.present.holds(behind.rows).tolist()
    for interest in range(len(batch.interests.weights)):
        shelves: list[Shelf] = []
        decades: list[Shelf] = []
        if branches is not None and tree is not None:
            branch = branches[interest]
            name = branch_name(bundle.catalogue, branch.topic, branch.subtopic)
            if name is not None:
                # A subtopic without a readable name is headed by its topic, and the shelf then takes the whole topic.
                subtopic = tree.subtopics.item(interest) if name.parts[0].value == branch.subtopic else None
                shelves.append(BranchShelf("interest", name, interest, tree.topics.item(interest), subtopic))
        elif kinds is not None and bundle.labels is not None:
            for label in _labels_of(bundle.labels, kinds, behind, interest):
                if len(label.items) >= per_row:
                    shelf = TraitShelf("interest", Name.of(label), interest, label)
                    (decades if label.form == "decade" else shelves).append(shelf)
        # A heading names no item that has been withdrawn.
        for place in [behind.example(interest), *behind.places(interest)]:
            if is_present[place]:
                shelves.append(_because_shelf(batch, behind, place, interest))
                break
        yield shelves + decades


def recent_shelves(batch: Batch, behind: Behind, count: int) -> list[Shelf]:
    """A shelf such as "Because you watched …" for each of the newest `count` events."""
    if count <= 0:
        return []
    places = behind.of_events[0].tolist()
    is_present = batch.snapshot.present.holds(behind.rows).tolist()
    # For each event, the first interest that has it.
    interests = batch.interests.clusters.membership.argmax(axis=0).tolist()
    interests_end = behind.offsets[-1]  # Later places are those of events in no interest, and padding has -1.
    events = [event for event, place in enumerate(places) if 0 <= place < interests_end and is_present[place]]
    return [_because_shelf(batch, behind, places[event], interests[event]) for event in events[::-1][:count]]


def general_shelves(bundle: Bundle, leaders: np.ndarray, count: int, per_row: int) -> list[Shelf]:
    """Up to `count` shelves that need no history.

    `leaders` has the rows of the most popular items, in that order. The shelves for their commonest traits come first,
    and then shelves such as "Like …" for the leaders themselves.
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
    return shelves + [AnchorShelf("similar", named_after("Like", item, title), None, row) for row, item, title in items]


def _labels_of(labels: Labels, kinds: _Kinds, behind: Behind, interest: int) -> list[Label]:
    """The labels that describe an interest's history: its attributes' values, and then its phrases."""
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
        is_attribute = place < KEPT  # The words come after the attributes' values.
        if is_attribute:
            label = labels.of_value(code)
            if share >= _LEAST_SHARES[label.form]:
                values.append(label)
        elif size > 1 and share >= _LEAST_SHARES["phrase"]:
            # How many of the interest's titles must have a phrase. `share × size` of them have its word.
            fewest = max(2, _PHRASE_SHARE * share * size, _LEAST_SHARES["phrase"] * size)
            if not labels.learns_from_words:
                fewest = max(fewest, _FEWEST_UNLEARNED, _UNLEARNED_SHARE * size)
            shared = shared_phrases(labels, code, behind.titles_of(interest), fewest)
            word_suffices = share >= _WORD_SHARE and round(share * size) >= _FEWEST_WITH_WORD
            phrases += [label for label in shared if word_suffices or not label.is_one_word]
    return values + phrases


def _because_shelf(batch: Batch, behind: Behind, place: int, interest: int) -> Shelf:
    """The shelf of items that go with the one at this `place` in `behind`. Its heading names that item."""
    history = batch.histories.each[0]
    anchor = behind.rows.item(place)
    item = behind.ids[place]
    title = behind.titles[place]
    if history.query.about:
        return AnchorShelf("similar", named_after("Like", item, title), interest, anchor)
    # Targets have the lowest codes, so the heading says "bought" of an item that was both viewed and bought.
    event_type = int(history.types[history.items == anchor].min())
    verb = verb_for(batch.snapshot.bundle, event_type)
    return AnchorShelf("because", named_after(f"Because you {verb.past}", item, title), interest, anchor)


def _commonest_labels(bundle: Bundle, rows: np.ndarray) -> Iterator[Label]:
    """The categories that most of these items have, and then the phrases, if titles say what kind an item is."""
    traits = bundle.traits
    labels = bundle.labels
    if traits is None or labels is None:
        return
    codes = traits.of_rows(rows)
    # `usual` is a trait's share of the log, which is set to 1 for one that cannot be in a name.
    can_be_in_name = labels.usual[codes] < 1
    counts = Counter(codes[can_be_in_name].tolist()).most_common()
    for code, _ in counts:  # The codes below `first_word` are attributes' values, and the others are words.
        if code < traits.first_word and labels.of_value(code).form == "category":
            yield labels.of_value(code)
    if not labels.learns_from_words:
        return
    for code, count in counts:
        if code >= traits.first_word and count > 1:
            titles = bundle.catalogue.titles.take(rows[(codes == code).any(axis=1)])
            yield from shared_phrases(labels, code, titles, max(2, _PHRASE_SHARE * count))[:1]
