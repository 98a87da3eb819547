"""What a query returns. The JSON on every path has exactly these fields."""

from msgspec import Struct


class Recommendation(Struct, frozen=True):
    """One item of an answer.

    `rank` is the order to show, from 1. `score` is the item's affinity to its own interest, so it
    need not fall with rank. `interest` is a position in `Answer.interests`.
    """

    item: str
    title: str | None
    rank: int
    score: float
    interest: int


class Interest(Struct, frozen=True):
    """One source of items: its share of the user's attention, and how many items it supplied.

    `history` holds the items behind it, newest first, and `history_titles` their titles.
    `kind` is `interest` for MIP. For HieRec it is `subtopic`, `topic` or `user`, and `topic` and `subtopic` give its
    place in the tree. The groups `repeat`, `trending` and `popular` have no history.
    """

    kind: str
    weight: float
    budget: int
    history: list[str]
    history_titles: list[str | None]
    topic: str | None = None
    subtopic: str | None = None


class Answer(Struct, frozen=True):
    """The items for one query, and the interests that they came from, heaviest first.

    `fallback` is true when nothing was known of the user, so that the items are the popular or trending ones.
    `degraded` is true when the store could not be read, so that the answer may lack what was written to it.
    `notes` says these in words, and names anything else in the query that was passed over.
    """

    user: str | None
    items: list[Recommendation]
    interests: list[Interest]
    fallback: bool
    notes: list[str]
    bundle: str
    degraded: bool
