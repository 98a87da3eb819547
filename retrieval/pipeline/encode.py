"""The step before the encoder: from each history's events to the tensors that the networks read.

A history's *window* is the `spec.window` events that the encoder reads. If the history is longer, the first
`spec.older` of them are spread over its earlier part, and the rest are its newest.
"""

import numpy as np

from retrieval.kernels import at_events, fill_windows
from retrieval.kernels.traits import NO_TRAITS
from retrieval.model.bundle import Bundle
from retrieval.model.networks import Tensors
from retrieval.pipeline.cluster import label_events
from retrieval.pipeline.history import HistoryBatch

_PADDING_TYPE = np.zeros(1, np.int32)


def windows(bundle: Bundle, histories: HistoryBatch) -> Tensors:
    """The events that the encoder reads, padded on the left. A model that was fitted without times is told of none.

    Returns:
        For every model:
            `vectors` `[batch, window, dim]`: the vectors of the events' items.
            `ages` `[batch, window]`: in days before the history's last event.
            `valid` `[batch, window]`: False for padding.
            `summary` `[batch, dim]`: a summary of the whole history, and not of the window alone.
        For the models that read them:
            `types` `[batch, window]`: the codes of the events' types.
            `traits` `[batch, window, slots]`: the codes of the items' traits.
            `groups` `[batch, window]`: the events' clusters.
            `subtopics` and `topics` `[batch, window]`: the items' places in the hierarchy.
    """
    spec = bundle.spec
    items = histories.items
    codes = bundle.traits.codes if spec.traits and bundle.traits is not None else NO_TRAITS.codes
    # `events` `[batch, window]` has each event's place in `items.values`, or -1 for padding.
    events, valid, ages, vectors, traits, summary = fill_windows(
        bundle.index.vectors, codes, items.offsets, items.values, histories.times, spec.window, spec.older,
        bundle.histories.timed,
    )  # fmt: skip
    for query, about in histories.about.items():
        # The interests are those of `about` alone. Its items are the newest events, so the others become padding.
        kept = min(len(about), spec.window - spec.older)
        events[query, :-kept] = -1
        valid[query, :-kept] = False

    tensors = {"vectors": vectors, "ages": ages, "valid": valid, "summary": summary}
    if spec.typed:
        types = np.concatenate([histories.types, _PADDING_TYPE])
        tensors["types"] = types[events]  # Padding, at -1, takes the value at the end.
    if spec.traits:
        tensors["traits"] = traits
    if spec.masked:  # The encoder attends within clusters, so those must be found first.
        tensors["groups"] = label_events(bundle, histories.options, vectors, valid)
    taxonomy = bundle.catalogue.taxonomy
    if taxonomy is not None:
        subtopics, topics = taxonomy.codes(at_events(items.values, events))
        tensors["subtopics"] = subtopics
        tensors["topics"] = topics
    return tensors
