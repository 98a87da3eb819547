"""Running the encoder on a batch's events without its padding.

Histories differ in length, and training hides some of their events, so about half of a batch's places are empty.
Attention takes no notice of where an event lies among the others, as long as it is told each one's position.

A history's *window* is the fixed number of places that the encoder reads.
"""

from typing import NamedTuple

import numpy as np

# oneDNN builds and keeps a kernel for every new shape, so widths are rounded up to a multiple of this.
_STRIDE = 4


class Group(NamedTuple):
    """Some windows of about one length."""

    rows: np.ndarray
    """`[windows]`: their rows in the batch."""
    positions: np.ndarray
    """`[windows, width]`: the places of each one's events, in order, after enough empty places to fill the width."""


class Packing(NamedTuple):
    """A batch's windows in groups, and the way back. A *spot* is a place in the batch's flattened windows."""

    groups: list[Group]
    spots: np.ndarray
    """The spots of all the groups' positions, end to end."""
    unpacking: np.ndarray
    """`[batch, window]`: where each spot lies among `spots`. One that is empty may point anywhere."""


def pack(valid: np.ndarray, group_count: int) -> Packing:
    """Part the windows into at most `group_count` groups, by their events in the mask `valid` `[batch, window]`."""
    batch, window = valid.shape
    lengths = valid.sum(axis=1)
    groups = []
    for rows in np.array_split(lengths.argsort(kind="stable"), min(group_count, batch)):
        longest = int(lengths[rows].max())
        # `-longest % _STRIDE` is what is missing to the next multiple.
        width = min(longest + -longest % _STRIDE, window)
        empty_first = valid[rows].argsort(axis=1, kind="stable")
        groups.append(Group(rows, empty_first[:, -width:]))
    spots = np.concatenate([(group.rows[:, None] * window + group.positions).ravel() for group in groups])
    unpacking = np.zeros(batch * window, np.int64)
    unpacking[spots] = np.arange(len(spots))
    return Packing(groups, spots, unpacking.reshape(batch, window))
