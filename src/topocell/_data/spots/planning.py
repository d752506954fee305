"""From sorted molecules and a classifier to a plan for each section, with every default chosen and logged."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ..._affine import Matrix, length_factor, scaling
from ..._log import logger
from ..._spots.broader import broader_types
from ..._spots.confidence import Scorer, plain_cascade
from ..._spots.constants import CONSTANTS
from ..._spots.fit import Fit
from ..._spots.grid import Box, Mapper, tiles_touching
from ..._spots.labelling import Rule
from ..._spots.new_types import name_new
from ..._spots.plan import MAX_SCALE, Model, Plan, Survey, default_radii, fit_slide, occupied_squares, survey_slide
from ..._spots.screening import screened
from ..._spots.slide import SQUARE, Slide
from ..._spots.summary import Summary, summarise
from ..._spots.tissue import tissue_reach
from ..._spots.windows import Windows
from ..inputs.limits import MOST_VALUES_PER_SPOT, check_extent, check_spots
from ..inputs.masks import EMPTY_MASK, BinMask, Mask
from ..inputs.molecules import Section

_SPARSEST_GRID = 50
_SMALL_GRID = 10**7
_FEWEST_MOLECULES = 5


class Options(NamedTuple):
    """The checked arguments that decide the result."""

    spot_size: float | None
    radii: tuple[int, ...] | None
    neighborhood: str
    threshold: float
    refine: bool
    mask: Mask | None


@dataclass(frozen=True)
class Job:
    """One section, ready for its tiles."""

    section: Section
    plan: Plan
    survey: Survey
    fits: list[Fit]
    """One for each core."""
    extent: Box
    """The spots that the result's rasters cover."""

    @property
    def spot_to_units(self) -> Matrix:
        """From a spot's (column, row) to its centre in the element's units."""
        return self.section.to_units @ scaling(self.plan.slide.spot_size)

    @property
    def spot_size(self) -> float:
        """In the element's units."""
        return float(f"{length_factor(self.spot_to_units):.12g}")

    @property
    def bins(self) -> Slide | None:
        """The rows of a table of bins, on the grid."""
        return _bins(self.section, self.plan.slide)

    def tiles(self, size: int) -> list[Box]:
        """Return the tiles that can hold a result."""
        if (bins := self.bins) is not None:
            return tiles_touching(bins.occupied(), SQUARE, 0, self.extent, size)
        if self.plan.mask is not None:
            return self.extent.tiles(size)
        return tiles_touching(self.survey.squares, SQUARE, tissue_reach(self.plan.tissue), self.extent, size)


def plan_sections(
    sections: list[Section], model: Model, options: Options, *, in_memory: bool, threads: int, run: Mapper
) -> list[Job]:
    """Fit each section apart. They share the spot size, which the largest decides, and the radii and labels."""
    largest = max(sections, key=lambda section: section.totals.sum())
    unit = length_factor(largest.to_units)
    if options.spot_size is None:
        spot_size = largest.layout.spot_size()
    elif largest.bins is not None and largest.layout.pitch and not np.array_equal(largest.to_units, np.eye(3)):
        spot_size = largest.layout.pitch * max(1, round(options.spot_size / unit / largest.layout.pitch))
    else:
        spot_size = options.spot_size / unit
    n_given = len(model.types.profiles)
    expected = n_given + (model.n_new or 0) or CONSTANTS.most_types // 2  # for the limits, before the fit
    values_per_spot = expected * (7 if options.radii is None else len(options.radii))
    if model.local is None and largest.bins is None:
        values_per_spot = min(values_per_spot, MOST_VALUES_PER_SPOT)

    # BLAS would use threads that `n_jobs` forbids, on arrays too small to gain from them.
    with _threadpools().limit(limits=1, user_api="blas"):
        surveys = [
            _survey(section, model, spot_size, values_per_spot, options, in_memory, threads, run)
            for section in sections
        ]
        places = [
            _place(section, survey, options, values_per_spot, in_memory)
            for section, survey in zip(sections, surveys, strict=True)
        ]
        tapered = options.refine and model.local is None
        extend = tapered and model.n_new != 0
        fitted = [
            fit_slide(survey, model, section.totals, options.radii if tapered else None, extend=extend, run=run)
            for section, survey in zip(sections, surveys, strict=True)
        ]
        fits = [fit for _, own in fitted for fit in own]
        by_likeness = tapered and not len(model.broader) and n_given > 1
        broader = broader_types(model.types.profiles, fits) if by_likeness else model.broader
        molecules = [core.molecules for survey in surveys for core in survey.cores]
        fits = name_new(fits, molecules, len(largest.totals), model.n_new)
    n_types, radii = len(fits[0].ties), options.radii or default_radii(fits, tapered=tapered)
    broader = np.pad(broader[: len(broader) * options.refine], [(0, 0), (0, n_types - n_given)])
    members = np.vstack([np.eye(n_types, dtype=bool), broader])
    rule = Rule(radii, options.threshold, members, options.refine, n_types - n_given if n_given else 0)
    windows, jobs = Windows(radii, options.neighborhood), []
    for section, survey, (extent, mask), (tissue, _) in zip(sections, surveys, places, fitted, strict=True):
        own, fits = fits[: len(survey.cores)], fits[len(survey.cores) :]
        _warn_if_shallow(survey, windows)
        grain = min(fit.cascade.coarsest_grain for fit in own) if tapered else 1
        scorers = [Scorer.of(*pair, len(section.totals), grain) for pair in zip(own, survey.cores, strict=True)]
        named = np.arange(n_types)
        if tapered:
            scorers = [
                screened(scorer, survey.slide, core.squares, survey.extent, run)
                for scorer, core in zip(scorers, survey.cores, strict=True)
            ]
            if len(some := np.flatnonzero(np.vstack([scorer.names for scorer in scorers]).any(axis=0))):
                named = some if n_types > CONSTANTS.many else named
            scorers = [scorer._replace(names=np.ascontiguousarray(scorer.names[:, named])) for scorer in scorers]
        plan = Plan(
            survey.slide,
            survey.extent,
            tissue,
            scorers,
            model.local,
            plain_cascade(radii, n_types),
            windows,
            rule,
            mask,
            named,
        )
        jobs.append(Job(section, plan, survey, own, extent))
    logger.info(f"Using spot_size={spot_size * unit:g} and radii={list(radii)}.")
    return jobs


def summary_of(jobs: list[Job], model: Model) -> Summary:
    """Pool what the sections' fits say about each type."""
    molecules = [core.molecules for job in jobs for core in job.survey.cores]
    with _threadpools().limit(limits=1, user_api="blas"):
        return summarise([fit for job in jobs for fit in job.fits], molecules, model.types)


@cache
def _threadpools() -> ThreadpoolController:
    return ThreadpoolController()


def _survey_tile(squares: np.ndarray, threads: int) -> int:
    """Return a tile size that gives every thread work, and is large where each tile must visit many files."""
    return int(np.clip(SQUARE * np.sqrt(len(squares) / max(8, 4 * threads)), 128, 1024))


def _bins(section: Section, slide: Slide) -> Slide | None:
    return None if section.bins is None else replace(slide, batches=section.bins)


def _survey(
    section: Section,
    model: Model,
    spot_size: float,
    values_per_spot: int,
    options: Options,
    in_memory: bool,
    threads: int,
    run: Mapper,
) -> Survey:
    slide = Slide(section.batches, len(section.totals), spot_size, section.layout.rounding(spot_size))
    spacing, in_units = section.layout.spacing / spot_size, spot_size * length_factor(section.to_units)
    if not model.types.marked and not section.totals[model.types.numbers >= 0].any():
        raise ValueError("The genes that the slide shares with the reference have no molecules on it.")
    whole_tissue = in_memory and options.mask is None and section.bins is None
    check_spots(
        min(section.totals.sum() * spacing**2, slide.bounds().area), in_units, values_per_spot, in_memory=whole_tissue
    )
    if spacing > _SPARSEST_GRID and section.totals.sum() * spacing**2 > _SMALL_GRID:
        raise ValueError(
            f"spot_size={in_units:g} is too fine for molecules that lie about {spacing * in_units:.3g} apart: "
            f"the grid would have {section.totals.sum() * spacing**2:,.0f} spots, in memory or with store=. "
            "Pass a larger spot_size=."
        )
    squares = occupied_squares(slide, run)
    survey = survey_slide(slide, squares, spacing, model.types, section.totals, _survey_tile(squares, threads), run)
    check_spots(survey.area, in_units, values_per_spot, in_memory=whole_tissue)
    return survey


def _place(
    section: Section, survey: Survey, options: Options, values_per_spot: int, in_memory: bool
) -> tuple[Box, Callable[[Box], np.ndarray] | None]:
    """Return the spots that the rasters cover, and which of them get a result if not those of the tissue."""
    slide, mask, extent = survey.slide, options.mask, survey.extent
    if (bins := _bins(section, slide)) is not None:
        extent = bins.bounds()
    if mask is not None:
        mask = replace(mask, to_region=mask.to_region @ section.to_units @ scaling(slide.spot_size))
        if bins is None:
            extent = mask.bounds(extent if mask.region is None else slide.bounds())
            if not extent.area:
                raise ValueError(EMPTY_MASK)
            size = slide.spot_size * length_factor(section.to_units)
            check_spots(mask.area(extent), size, values_per_spot, in_memory=in_memory)
    check_extent(extent, in_memory=in_memory)
    return extent, mask if bins is None else BinMask(bins, mask)


def _warn_if_shallow(survey: Survey, windows: Windows) -> None:
    depth = survey.density * windows.areas()[-1]
    if depth < _FEWEST_MOLECULES:
        logger.warning(
            f"The slide is shallow: the largest window holds about {depth:.1f} molecules, "
            "so labels will be uncertain. "
            + ("Pass larger radii=." if survey.scale < MAX_SCALE else "Pass a larger spot_size=.")
        )
