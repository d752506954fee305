"""TopACT on AnnData and SpatialData."""

from .classifier import Classifier, train_classifier
from .relabel import relabel
from .run import topact

__all__ = ["Classifier", "relabel", "topact", "train_classifier"]
