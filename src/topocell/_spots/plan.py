"""Surveying a slide: everything that is decided once, before the tiles are classified."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .adapt import FIRST_AMBIENT, Adapted, adapt, glass_density
from .blocks import PATCH, sample_blocks
from .grid import Box, Mapper, tiles_touching
from .multinomial import Multinomial
from .profiles import Floats, gene_frequencies, information, with_ambient, within_reach
from .refine import Refinement
from .slide import SQUARE, Slide, SpotCounts, distinct_rows
from .tissue import TissueRule, tissue_extent, typical_density
from .windows import Windows

MAX_SCALE = 8.0
_PUBLISHED_RADII = np.arange(3, 10)
_PUBLISHED_TYPES = 9
# The paper's tissue has this much information in a spot, and so a scale of one.
_NATS_PER_SPOT = 0.28
_MOLECULES_PER_SPOT = (0.3, 2.5)
_BURSTY_STRETCH = 0.2
_MISFIT_STRETCH = 1.5
# In typical depths: a hot spot must not stand for the whole slide.
_DEEPEST_BLOCK = 20
# The molecules of a window are not quite independent.
_SHARPNESS = 0.6


class LocalClassifier(Protocol):
    """A classifier of windows other than the multinomial."""

    def confidence(self, counts: SpotCounts, wanted: NDArray[np.bool_], windows: Windows) -> NDArray[np.float32]:
        """Return (wanted spots, windows, types). `counts` is of `wanted`'s box padded by `windows.reach`."""


class Model(NamedTuple):
    """A reference on the genes that it shares with a slide."""

    profiles: Floats
    """Types × shared genes."""
    numbers: NDArray[np.int32]
    """For each gene of the slide, its number among the shared genes, or -1."""
    local: LocalClassifier | None = None
    local_numbers: NDArray[np.int32] | None = None
    """For each gene of the slide, its column in `local`, or -1."""
    n_local_genes: int = 0


class Survey(NamedTuple):
    """Where a slide's tissue is, and how deep."""

    slide: Slide
    squares: NDArray[np.int64]
    density: float
    """The molecules per spot around a typical molecule."""
    shared_density: float
    scale: float
    """The length, in spots, over which the evidence of one spot of the paper's tissue gathers."""
    rule: TissueRule
    extent: Box
    area: int


@dataclass(frozen=True)
class Plan:
    """All that a tile needs."""

    slide: Slide
    extent: Box
    """The tissue's bounding box."""
    rule: TissueRule
    windows: Windows
    model: Model
    multinomial: Multinomial
    refinement: Refinement | None
    threshold: float
    mask: Callable[[Box], NDArray[np.bool_]] | None
    """Which spots of a box get a result, if not those of the tissue."""

    @property
    def n_types(self) -> int:
        """The number of cell types."""
        return len(self.model.profiles)

    @property
    def padding(self) -> int:
        """How far beyond a tile the molecules can change its result."""
        reach, margin = (0, 0) if self.refinement is None else (self.refinement.reach, self.refinement.margin)
        return reach + max(self.windows.reach, margin + self.rule.radius)


def occupied_squares(slide: Slide, run: Mapper) -> NDArray[np.int64]:
    """Return the first (row, column) of each square that holds a molecule."""
    return distinct_rows(np.concatenate(run(Slide.occupied, slide.split(), "Locating molecules")))


def survey_slide(
    slide: Slide, squares: NDArray[np.int64], spacing: float, model: Model, totals: Floats, tile_size: int, run: Mapper
) -> Survey:
    """Measure a slide whose molecules lie about `spacing` spots apart and whose genes have the given totals."""
    bounds = slide.bounds()
    radius = 2 ** int(np.clip(np.rint(np.log2(4.5 * spacing)), 1, 6))
    density = typical_density(slide, tiles_touching(squares, SQUARE, 0, bounds, tile_size), radius, run)

    shared = np.bincount(model.numbers + 1, totals, model.profiles.shape[1] + 1)[1:]
    frequencies = gene_frequencies(shared, model.profiles)
    nats = information(with_ambient(within_reach(model.profiles, frequencies), frequencies, FIRST_AMBIENT), frequencies)
    shared_density = _to_power(density * shared.sum() / totals.sum(), 16)
    # More types are more rivals to rule out.
    needed = _NATS_PER_SPOT * np.log(np.clip(len(model.profiles), 7, 24)) / np.log(_PUBLISHED_TYPES)
    molecules = np.clip(needed / max(nats, 1e-9), *_MOLECULES_PER_SPOT)
    # Rounded, so that a molecule more or less changes nothing.
    scale = min(MAX_SCALE, _to_power(np.sqrt(molecules / shared_density), 8))

    rule = TissueRule.of(density, scale)
    found = tissue_extent(slide, tiles_touching(squares, SQUARE, rule.radius, bounds, tile_size), rule, run)
    if found is None:
        raise ValueError("No place on the slide has two molecules close together, so there is no tissue to label.")
    return Survey(slide, squares, density, shared_density, scale, rule, *found)


def default_radii(scale: float) -> tuple[int, ...]:
    """Return the paper's radii, stretched to the nearest half octave of the scale."""
    return tuple(np.unique(np.rint(_PUBLISHED_RADII * _to_power(max(scale, 1 / 8), 2))).astype(int).tolist())


def make_plan(
    survey: Survey,
    model: Model,
    windows: Windows,
    *,
    refine: bool,
    threshold: float,
    mask: Callable[[Box], NDArray[np.bool_]] | None,
    tile_size: int,
    run: Mapper,
) -> tuple[Plan, Adapted]:
    """Fit the model to a sample of the slide."""
    side = max(2, round(7.5 * survey.scale))
    patch = PATCH * side
    tiles = tiles_touching(survey.squares, SQUARE, 0, survey.extent, patch * -(-tile_size // patch))
    blocks = sample_blocks(survey.slide, tiles, survey.extent, side, survey.area, model.numbers, run)
    if not len(blocks.places):
        raise ValueError("The tissue holds next to no molecules of the genes that it shares with the reference.")
    blocks = blocks.capped(_DEEPEST_BLOCK * survey.shared_density * side**2)
    glass = glass_density(blocks, model.profiles, survey.shared_density)
    rule = survey.rule.above(glass * survey.density / survey.shared_density) if glass else survey.rule
    adapted = adapt(blocks, model.profiles, survey.shared_density, flag_unknown=refine)

    shared = np.zeros((model.profiles.shape[1] + 1, len(adapted.weights) + 1), np.float32)
    shared[:-1, :-1], shared[:-1, -1] = adapted.weights.T, 1
    log_prior = np.log(adapted.shares[: len(model.profiles)] + 0.01).astype(np.float32)
    multinomial = Multinomial(shared[model.numbers], log_prior, _SHARPNESS)
    # Bursty molecules that also fit the reference poorly each tell less than the survey assumed.
    stretch = 1 + adapted.burstiness * (_BURSTY_STRETCH + _MISFIT_STRETCH * max(0, adapted.ambient - FIRST_AMBIENT))
    scale = min(MAX_SCALE, survey.scale * stretch)
    refinement = Refinement.of(adapted, scale) if refine else None
    return Plan(survey.slide, survey.extent, rule, windows, model, multinomial, refinement, threshold, mask), adapted


def _to_power(value: float, steps_per_octave: int) -> float:
    return float(2 ** (np.rint(steps_per_octave * np.log2(value)) / steps_per_octave))
