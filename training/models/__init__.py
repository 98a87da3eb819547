"""The models. Each is an item tower and two networks, with a loss."""

import numpy as np

from training.models.base import Model
from training.models.mip import MipModel
from training.models.mip_paper import PaperMipModel
from training.settings import ModelSettings, PaperMip


def build_model(settings: ModelSettings, popularity: np.ndarray, features: np.ndarray | None) -> Model:
    """An untrained model for a catalogue, with its given item features `[items, width]` if there are any."""
    if isinstance(settings, PaperMip):
        return PaperMipModel(settings, len(popularity), features)
    return MipModel(settings, popularity, features)
