"""What a fit finds beside the networks. A run and its bundle hold the same."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from retrieval.signals.neighbours import Neighbours
from retrieval.signals.tastes import Tastes
from retrieval.storage.blend import Blend

_OUTLINE = "signals.json"


class _Outline(msgspec.Struct):
    neighbours: bool
    blend: Blend | None
    tastes: bool


@dataclass(frozen=True)
class Signals:
    neighbours: Neighbours | None = None
    blend: Blend | None = None
    tastes: Tastes | None = None

    def save(self, folder: Path) -> None:
        for part in filter(None, [self.neighbours, self.tastes]):
            part.save(folder)
        outline = _Outline(self.neighbours is not None, self.blend, self.tastes is not None)
        (folder / _OUTLINE).write_bytes(msgspec.json.encode(outline))

    @classmethod
    def load(cls, folder: Path) -> Self:
        outline = msgspec.json.decode((folder / _OUTLINE).read_bytes(), type=_Outline)
        neighbours = Neighbours.load(folder) if outline.neighbours else None
        return cls(neighbours, outline.blend, Tastes.load(folder) if outline.tastes else None)


NO_SIGNALS = Signals()
