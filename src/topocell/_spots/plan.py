"""Surveying a slide and fitting the model to it: everything that is decided once, before the tiles are classified."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .cascade import Cascade
from .components import from_reference, from_slide, with_missing_types
from .confidence import Local, Scorer
from .cores import Core
from .fit import Fit, fit_core
from .grid import Box, Mapper, tiles_touching
from .labelling import Rule
from .profiles import Floats, Types, blended, information
from .sample import draw_sample
from .slide import SQUARE, Slide, distinct_rows
from .tissue import Tissue, TissueRule, glass_depth, measure_depth, tissue_extent, tissue_reach
from .windows import Windows

MAX_SCALE = 8.0
_PUBLISHED_RADII = np.arange(3, 10)
_PUBLISHED_TYPES = 9
# The paper's tissue has this much information in a spot, and so a scale of one; and blocks of this side predict best.
_NATS_PER_SPOT = 0.28
_PUBLISHED_SIDE = 3.5
_MOLECULES_PER_SPOT = (0.3, 2.5)
# The molecules in a window, until the slide has shown its own size.
_FIRST_WINDOW = 50


class Model(NamedTuple):
    """A reference and its classifier, on a slide's genes."""

    types: Types
    broader: NDArray[np.bool_]
    """The user's broader types × types."""
    local: Local | None
    """The classifier that decides, if not the fitted model."""
    n_new: int | None = 0
    """How many types to learn from the slide beside those, or `None` for as many as it shows."""


class Survey(NamedTuple):
    """Where a slide's tissue is, and how deep."""

    slide: Slide
    squares: NDArray[np.int64]
    cores: list[Core]
    overlap: float
    """The share of the molecules whose genes the reference has."""
    tissue: Tissue
    extent: Box
    area: int

    @property
    def density(self) -> float:
        """The molecules per spot around a typical molecule of the main core."""
        return self.cores[0].density

    @property
    def scale(self) -> float:
        """That of the main core."""
        return self.cores[0].scale


@dataclass(frozen=True)
class Plan:
    """All that a tile needs."""

    slide: Slide
    extent: Box
    """The tissue's bounding box."""
    tissue: Tissue
    scorers: list[Scorer]
    """One for each core."""
    local: Local | None
    """The classifier that decides instead."""
    local_cascade: Cascade
    windows: Windows
    rule: Rule
    mask: Callable[[Box], NDArray[np.bool_]] | None
    """Which spots of a box get a result, if not those of the tissue."""
    named: NDArray[np.intp]
    """The types that can have any confidence. The scorers' names are of these."""

    @property
    def n_types(self) -> int:
        """The number of cell types."""
        return self.rule.members.shape[1]

    @property
    def grain(self) -> int:
        """The side of the squares of spots that share one confidence matrix."""
        return self.scorers[0].cascade.grain

    @property
    def reach(self) -> int:
        """How far beyond a tile its windows, or those of the neighbours that it asks, extend."""
        if not self.rule.refined:
            return self.windows.reach
        if self.local is not None:
            return self.local_cascade.margin + self.windows.reach
        return max(scorer.cascade.reach for scorer in self.scorers) + self.grain * (self.grain > 1)

    @property
    def padding(self) -> int:
        """How far beyond a tile the molecules can change its result."""
        return self.reach + tissue_reach(self.tissue)


def occupied_squares(slide: Slide, run: Mapper) -> NDArray[np.int64]:
    """Return the first (row, column) of each square that holds a molecule."""
    return distinct_rows(np.concatenate(run(Slide.occupied, slide.split(), "Locating molecules")))


def survey_slide(
    slide: Slide, squares: NDArray[np.int64], spacing: float, types: Types, totals: Floats, tile_size: int, run: Mapper
) -> Survey:
    """Measure a slide whose molecules lie about `spacing` spots apart and whose genes have the given totals."""
    bounds = slide.bounds()
    radius = 2 ** int(np.clip(np.rint(np.log2(4.5 * spacing)), 1, 6))
    cores = measure_depth(slide, tiles_touching(squares, SQUARE, 0, bounds, tile_size), radius, run)

    overlap, molecules = 1.0, 1.0
    if not types.marked:
        shared = np.bincount(types.numbers + 1, totals, types.profiles.shape[1] + 1)[1:]
        overlap = float(shared.sum() / totals.sum())
        # More types are more rivals to rule out.
        needed = _NATS_PER_SPOT * np.log(np.clip(len(types.profiles), 7, 24)) / np.log(_PUBLISHED_TYPES)
        molecules = np.clip(needed / max(information(*blended(types.profiles, shared)), 1e-9), *_MOLECULES_PER_SPOT)
    # Rounded, so that a molecule more or less changes nothing.
    scales = [_to_power(np.sqrt(molecules / _to_power(core.density * overlap, 16)), 8) for core in cores]
    cores = [core._replace(scale=min(MAX_SCALE, scale)) for core, scale in zip(cores, scales, strict=True)]

    tissue = [(core.region, TissueRule.of(core.density, core.scale)) for core in cores]
    found = tissue_extent(slide, tiles_touching(squares, SQUARE, tissue_reach(tissue), bounds, tile_size), tissue, run)
    if found is None:
        raise ValueError("No place on the slide has two molecules close together, so there is no tissue to label.")
    return Survey(slide, squares, cores, overlap, tissue, *found)


def fit_slide(
    survey: Survey, model: Model, totals: Floats, radii: tuple[int, ...] | None, *, extend: bool, run: Mapper
) -> tuple[Tissue, list[Fit]]:
    """Fit each core to a sample of it, and leave out of its tissue any glass that carries ambient molecules.

    With `extend`, what a reference lacks is looked for too.
    """
    tissue, fits, types = [], list[Fit](), model.types
    for core, (region, rule) in zip(survey.cores, survey.tissue, strict=True):
        sample = draw_sample(core, survey.slide, survey.extent, int(np.count_nonzero(totals)), run)
        guess = min(int(np.sqrt(_FIRST_WINDOW / core.density) / 2 + 0.5), sample.side // 3)
        numbers, side = types.numbers[sample.genes], core.block_side
        if types.marked:
            components = from_slide(sample, types, guess, 1 if len(types.profiles) else model.n_new or 1)
            known, profiles = np.ones(len(numbers), bool), components.model.ratios.T * sample.frequencies
        else:
            known, profiles = numbers >= 0, types.profiles[:, numbers[numbers >= 0]]
            if not known.any() and len(survey.cores) == 1:
                raise ValueError(
                    "The tissue holds next to no molecules of the genes that it shares with the reference."
                )
            components = from_reference(sample, types, guess)
            components = with_missing_types(sample, types, guess, components) if extend else components
        if known.any():
            per_block = survey.overlap * side**2
            glass = glass_depth(*sample.whole_blocks(side, known), profiles, core.density * per_block)
            rule = rule.above(glass / per_block) if glass else rule
        tissue.append((region, rule))
        fits.append(fit_core(sample, components, rule, radii))
    return tissue, fits


def default_radii(fits: list[Fit], *, tapered: bool) -> tuple[int, ...]:
    """Return every radius that some fit's cascade uses, or that its plain windows need."""
    radii = ([step.radius for step in fit.cascade.steps] if tapered else _plain_radii(fit) for fit in fits)
    return tuple(sorted(set().union(*radii)))


def _plain_radii(fit: Fit) -> list[int]:
    """Return the paper's radii, stretched to the nearest half octave of the fitted window."""
    return np.rint(_PUBLISHED_RADII * _to_power(max(fit.side / _PUBLISHED_SIDE, 1 / 8), 2)).astype(int).tolist()


def _to_power(value: float, steps_per_octave: int) -> float:
    return float(2 ** (np.rint(steps_per_octave * np.log2(value)) / steps_per_octave))
