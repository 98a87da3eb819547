"""Item features from text, for training and for the items that come after it."""

from pathlib import Path
from typing import TypeAlias

from retrieval.features.sentences import SentenceEncoder
from retrieval.features.vocabulary import Vocabulary
from retrieval.storage.bundle import FeatureKind

TextEncoder: TypeAlias = SentenceEncoder | Vocabulary


def load_text_encoder(folder: Path, kind: FeatureKind | None) -> TextEncoder | None:
    """The encoder that a run or a bundle holds, if its features come from text."""
    if kind == "sentences":
        return SentenceEncoder.load(folder)
    return Vocabulary.load(folder) if kind == "words" else None
