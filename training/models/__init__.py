"""The models. Each is an item tower and two networks, with a loss.

The *item tower* turns an item into a vector. The *encoder* gives each of a history's events a vector in the light of
the others, and the *weigher* makes interests of those.
"""

import numpy as np
import torch

from retrieval.text import Vocabulary
from training.data.dataset import Dataset
from training.models.base import Model
from training.models.hierec import HieRecModel
from training.models.mip import MipModel
from training.models.mip_paper import PaperMipModel
from training.models.news import FeatureTower, TokenTower
from training.settings import HieRec, Mip, ModelSettings, PaperMip


def build_model(settings: ModelSettings, data: Dataset, popularity: np.ndarray) -> Model:
    """Make an untrained model.

    Args:
        settings: The model's settings, whose class says which model it is.
        data: The items, their features, and the log's event types.
        popularity: `[items]`: how many users had each. It must not count the validation events.
    """
    model = _untyped(settings, data, popularity)
    event_types = data.histories.event_types
    if event_types is not None:
        # Negative types have the highest codes, so the first negative code is the number of the other types.
        model.take_types(event_types.first_negative)
    return model


def _untyped(settings: ModelSettings, data: Dataset, popularity: np.ndarray) -> Model:
    """Make the model that the `settings` name, as yet without the embedding of event types."""
    features = data.features
    if isinstance(settings, Mip):
        return MipModel(settings, popularity, features, data.traits)
    if isinstance(settings, PaperMip):
        return PaperMipModel(settings, len(popularity), features)

    taxonomy = data.catalogue.taxonomy
    assert features is not None and taxonomy is not None
    if isinstance(settings, HieRec):
        feature_tower = FeatureTower(settings, popularity, features)
        return HieRecModel(settings, feature_tower, dim=features.shape[1] + settings.dim, taxonomy=taxonomy)
    assert isinstance(data.text, Vocabulary)
    token_tower = TokenTower(settings, features, data.text)
    for name, pretrained in data.token_vectors.items():
        table = token_tower.get_parameter(f"{name}.table.weight")
        table.data[pretrained.rows] = torch.tensor(pretrained.vectors)
    return HieRecModel(settings, token_tower, dim=settings.dim, taxonomy=taxonomy)
