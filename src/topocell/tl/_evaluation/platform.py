"""What a slide's gene totals say about its platform."""

import numpy as np

from ..._data.inputs.molecules import Section
from ..._spots.plan import Model
from ..._spots.profiles import Floats, gene_frequencies, within_reach


def fit_to_slide(model: Model, section: Section) -> tuple[Floats, Floats]:
    """Return the profiles brought within reach of a section's gene frequencies, and those frequencies."""
    totals = np.bincount(model.numbers + 1, section.totals, model.profiles.shape[1] + 1)[1:]
    frequencies = gene_frequencies(totals, model.profiles)
    return within_reach(model.profiles, frequencies), frequencies
