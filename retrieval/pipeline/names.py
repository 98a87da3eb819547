"""A name for each interest of a list, which is true of its history and of the items that are listed under it.

An interest's *kinds* are the traits that set it apart from the log at large. A kind's *strength* grows with its share
of the interest's items, and with how far that exceeds its share of the log. A name is made of kinds. An interest has up
to `KEPT` that are attributes' *values*, and then as many that are *words* of titles. A *category* is a value that is
neither a decade nor a range of a number. A *label* is a value or a phrase with its wording. `Behind` has the items of
the history that are in each interest.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from retrieval.answer import NamePart
from retrieval.kernels import KEPT
from retrieval.kernels.basics import Array, inner, kernel
from retrieval.kernels.traits import TraitTable, has_trait, kinds_of
from retrieval.kernels.window import Clusters
from retrieval.model.catalogue import Catalogue
from retrieval.model.labels import CATEGORY, DECADE, Label, Labels, Name
from retrieval.pipeline.batch import Results
from retrieval.pipeline.behind import Behind
from retrieval.pipeline.wording import called
from retrieval.text.phrases import is_readable, phrases_of

# A name holds for this share of the items that are listed under it, at least.
_TRUE_SHARE = 0.75
# Each trait in a name is on at least this share of the interest's history, and has at least this strength.
_LEAST_SHARE = 0.3
_LEAST_STRENGTH = 0.03
# Any word is true of one or two titles, so a phrase needs this many, from the history and the list together.
_FEWEST_TITLES = 3
# An interest has this many choices of name at most: each of its values alone or with another, and each of its words.
_MOST_CHOICES = KEPT * KEPT + KEPT


def names_of(results: Results, behind: Behind) -> list[Name]:
    """A name for each interest of a batch. No two of one query say the same.

    It is the first that is true of: a category, with a second trait if one is true as well; a phrase of the titles; a
    decade. Failing those, it is "Like" and the interest's most typical item.
    """
    clusters = results.batch.interests.clusters
    labels = results.batch.snapshot.bundle.labels
    traits = results.batch.snapshot.bundle.traits
    if labels is None or traits is None:
        return [named_by_example(behind, interest) for interest in range(len(clusters.weights))]
    lists = results.rows
    starts, choices = _choices(
        labels.table_for(traits), labels.forms, clusters, lists.offsets, lists.values, results.owners
    )
    starts = starts.tolist()
    choices = choices.tolist()

    names = []
    interest_offsets = clusters.offsets.tolist()
    for query in range(len(lists)):
        already_said: set[frozenset[NamePart]] = set()
        for interest in range(interest_offsets[query], interest_offsets[query + 1]):
            # Each choice is the code of a trait, and that of a second one or 0.
            own_choices = choices[starts[interest] : starts[interest + 1]]
            repeated = None  # The first of its true names that an earlier interest of the query has taken.
            for name in _true_names(results, behind, query, interest, own_choices) if own_choices else ():
                if name.meaning not in already_said:
                    already_said.add(name.meaning)
                    names.append(name)
                    break
                repeated = repeated or name
            else:
                names.append(named_by_example(behind, interest, repeated))
    return names


def named_after(words: str, item: str, title: str | None) -> Name:
    """Some `words` and then an `item` by its `title`, such as `Like Rio Bravo`."""
    return Name(f"{words} {called(item, title)}", (NamePart(item=item, title=title),))


def named_by_example(behind: Behind, interest: int, shared: Name | None = None) -> Name:
    """Name an interest after its most typical item, such as `Like Rio Bravo`.

    If its true name is `shared` with another interest, that name comes first: `Western, like Rio Bravo`.
    """
    place = behind.example(interest)
    words = "Like" if shared is None else f"{shared.text}, like"
    name = named_after(words, behind.ids[place], behind.titles[place])
    return name if shared is None else Name(name.text, shared.parts + name.parts)


def branch_name(catalogue: Catalogue, topic: str | None, subtopic: str | None) -> Name | None:
    """The name of a branch of HieRec's tree, or None if it has none that a customer could read.

    Where items have no titles, any name will do.
    """
    columns = catalogue.columns
    has_titles = len(catalogue.titles.data) > 0
    if subtopic and (is_readable(subtopic) or not has_titles):
        attribute = columns.subtopic or columns.topic or "subtopic"
        return Name(subtopic.replace("|", ", "), (NamePart(attribute, subtopic),))
    if topic and (is_readable(topic) or not has_titles):
        return Name(topic, (NamePart(columns.topic or "topic", topic),))
    return None


def shared_phrases(labels: Labels, word: int, titles: Iterable[str | None], fewest: float) -> list[Label]:
    """The phrases that contain the `word` of this code and are in at least `fewest` of the `titles`, longest first."""
    phrases = labels.phrases_with(word)
    counts = dict.fromkeys(phrases, 0)
    for title in filter(None, titles):
        for phrase in phrases.keys() & phrases_of(title).spellings.keys():
            counts[phrase] += 1
    return [phrases[phrase] for phrase, count in counts.items() if count >= fewest]


def _true_names(
    results: Results, behind: Behind, query: int, interest: int, choices: list[list[int]]
) -> Iterator[Name]:
    """Yield the true names that an interest's `choices` of traits lead to, best first.

    Each is worked out only when the ones before it are not wanted.
    """
    bundle = results.batch.snapshot.bundle
    labels = bundle.labels
    assert labels is not None
    catalogue = bundle.catalogue
    for code, second_code in choices:
        if labels.is_word(code):
            listed_titles = catalogue.titles.take(_listed(results, query, interest))
            yield from map(Name.of, _true_phrases(labels, code, behind.titles_of(interest), listed_titles))
            continue
        name = labels.name_of_values(code, second_code)
        # The traits were checked by their codes, but the store may have changed the items' attributes since.
        if catalogue.has_edits:
            values = [labels.of_value(value) for value in (code, second_code) if value]
            if not _still_true(catalogue, values, _listed(results, query, interest)):
                continue
        yield name


def _listed(results: Results, query: int, interest: int) -> np.ndarray:
    """The rows of the items under the interest with this number in the batch."""
    slots = slice(results.rows.offsets.item(query), results.rows.offsets.item(query + 1))
    owner = interest - results.batch.interests.offsets.item(query)
    return results.rows.values[slots][results.owners[slots] == owner]


def _true_phrases(labels: Labels, word: int, had: list[str | None], listed: list[str | None]) -> list[Label]:
    """The phrases with this `word` that an interest has in the titles that its user `had`, and in the `listed` ones."""
    fewest_had = max(_LEAST_SHARE * len(had), _FEWEST_TITLES - len(listed))
    if fewest_had > len(had):
        return []
    of_history = shared_phrases(labels, word, had, fewest_had)
    if not of_history or not listed:
        return of_history
    of_list = {label.text for label in shared_phrases(labels, word, listed, _TRUE_SHARE * len(listed))}
    return [label for label in of_history if label.text in of_list]


def _still_true(catalogue: Catalogue, values: list[Label], listed: np.ndarray) -> bool:
    """Whether one or two `values` that the `listed` items had at the fit still hold, after changes to items."""
    if not any(label.needs_reading(catalogue) for label in values):
        return True
    truths = zip(*(label.is_true_of(catalogue, listed) for label in values), strict=True)
    return sum(map(all, truths)) >= _TRUE_SHARE * len(listed)


@kernel
def _choices(
    traits: TraitTable, forms: Array, clusters: Clusters, offsets: Array, rows: Array, owners: Array
) -> tuple[Array, Array]:
    """The traits that could name each interest, best first.

    Args:
        forms: By code, whether a value is a `CATEGORY`, a `DECADE` or neither.
        offsets, rows, owners: Query `q` has the listed items `offsets[q]:offsets[q + 1]`.

    Returns:
        `starts` and `choices` `[choices, 2]`. Interest `i` has `choices[starts[i]:starts[i + 1]]`. Each is a trait,
        and a second one or 0.
    """
    kinds, strengths, shares, _ = kinds_of(traits, clusters)
    is_strong = (shares >= _LEAST_SHARE) & (strengths >= _LEAST_STRENGTH)
    starts = np.zeros(len(kinds) + 1, np.int64)
    choices = np.zeros((len(kinds) * _MOST_CHOICES, 2), np.int64)
    for query in range(len(offsets) - 1):
        slots = slice(offsets[query], offsets[query + 1])
        first = clusters.offsets[query]
        for interest in range(first, clusters.offsets[query + 1]):
            listed = rows[slots][owners[slots] == interest - first]
            is_true = _true_together(traits.codes, kinds[interest], is_strong[interest], listed)
            starts[interest + 1] = _add_choices(kinds[interest], is_true, forms, choices, starts[interest])
    return starts, choices[: starts[-1]]


@kernel
def _true_together(codes: Array, kinds: Array, is_strong: Array, listed: Array) -> Array:
    """`[kinds, kinds]`: whether two of an interest's `kinds` are both strong, and on enough of its `listed` items.

    On the diagonal it tells of one kind alone. `codes` `[items, slots]` has each item's traits.
    """
    has = np.zeros((len(kinds), len(listed)), np.bool_)
    for kind, trait in enumerate(kinds):
        if is_strong[kind]:
            for place, row in enumerate(listed):
                has[kind, place] = has_trait(codes, row, trait)
    is_true = np.zeros((len(kinds), len(kinds)), np.bool_)
    for one in range(len(kinds)):
        for other in range(len(kinds)):
            if is_strong[one] and is_strong[other]:
                count = 0
                for place in range(len(listed)):
                    count += has[one, place] & has[other, place]
                is_true[one, other] = count >= _TRUE_SHARE * len(listed)
    return is_true


@inner
def _add_choices(kinds: Array, is_true: Array, forms: Array, choices: Array, end: int) -> int:
    """Write one interest's choices of traits into `choices`, from `end` on. Returns the new end.

    Its categories come first, each with a second trait and then alone. Its words follow, and last its decades.
    """
    for one in range(KEPT):
        if is_true[one, one] and forms[kinds[one]] == CATEGORY:
            for other in range(KEPT):
                if other != one and is_true[one, other]:
                    end = _add_choice(choices, end, kinds[one], kinds[other])
            end = _add_choice(choices, end, kinds[one], 0)
    for word in range(KEPT, len(kinds)):
        if is_true[word, word]:
            end = _add_choice(choices, end, kinds[word], 0)
    for one in range(KEPT):
        if is_true[one, one] and forms[kinds[one]] == DECADE:
            end = _add_choice(choices, end, kinds[one], 0)
    return end


@inner
def _add_choice(choices: Array, end: int, trait: int, second: int) -> int:
    choices[end, 0] = trait
    choices[end, 1] = second
    return end + 1
