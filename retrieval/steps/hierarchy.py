"""HieRec's interests: one for each subtopic of a history, one for each topic, and one for the user.

Each has a scope. A subtopic's is its own items, a topic's the rest of its items, and the user's all that
remain. So every item has one interest, whose vector gives its score under Eq. 4 exactly.
"""

from dataclasses import dataclass

import numpy as np

from retrieval.networks import Tensors
from retrieval.storage.taxonomy import Taxonomy

SUBTOPIC, TOPIC, USER = range(3)
LEVELS = ("subtopic", "topic", "user")
# Rows come in blocks, so that queries share a few shapes and Triton can batch them.
_BLOCK = 16


@dataclass(frozen=True, slots=True)
class Tree:
    """Each interest's level, and the subtopic and the topic of one of its events."""

    levels: np.ndarray
    subtopics: np.ndarray
    topics: np.ndarray

    def owners(self, taxonomy: Taxonomy, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The interest in whose scope each of these items lies."""
        interests = np.arange(len(self.levels), dtype=np.int16)
        by_topic = np.full(len(taxonomy.topic_names), interests[self.levels == USER][0])
        by_topic[self.topics[self.levels == TOPIC]] = interests[self.levels == TOPIC]
        by_subtopic = np.full(len(taxonomy.subtopic_names), -1, np.int16)
        by_subtopic[self.subtopics[self.levels == SUBTOPIC]] = interests[self.levels == SUBTOPIC]
        finest = by_subtopic.take(taxonomy.subtopics[rows])
        return np.where(finest >= 0, finest, by_topic.take(taxonomy.topics[rows]))


def branch(subtopics: np.ndarray, topics: np.ndarray, with_subtopics: bool) -> Tensors:
    """`membership` `[batch, interests, window]` and `levels` `[batch, interests]`, from each event's codes."""
    # Padding is -1 in all three.
    by_level = {SUBTOPIC: subtopics, TOPIC: topics, USER: topics.clip(max=0)}
    if not with_subtopics:
        del by_level[SUBTOPIC]
    found = [
        [(level, code) for level, codes in by_level.items() for code in dict.fromkeys(codes[row, ::-1].tolist())]
        for row in range(len(topics))
    ]
    nodes = np.full((len(topics), -(-max(map(len, found)) // _BLOCK) * _BLOCK, 2), (USER, -1), np.int32)
    for row, own in enumerate(found):
        nodes[row, : len(own)] = own
    levels, wanted = nodes[..., 0], nodes[..., 1:]
    codes = np.stack([subtopics, topics, by_level[USER]], axis=1)[np.arange(len(topics))[:, None], levels]
    return {"membership": ((codes == wanted) & (wanted >= 0)).astype(np.float32), "levels": levels.copy()}


def read_tree(tensors: Tensors, row: int, interests: np.ndarray) -> Tree:
    events = tensors["membership"][row, interests].argmax(axis=1)
    return Tree(tensors["levels"][row, interests], tensors["subtopics"][row, events], tensors["topics"][row, events])


def within_levels(weights: np.ndarray, learned: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The weights, scaled so that each level keeps the share of the budget that the model gives it."""
    return weights * np.bincount(levels, learned)[levels] / np.bincount(levels, weights)[levels]
