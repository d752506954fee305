"""Every type's abundance and arrangement in every section of a cohort."""

from functools import partial
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from ..._cells.arrangement import common_level, excess_cover, rows_by_type, zone_ratios
from ..._cells.borders import Borders, Places
from ..._cells.structures import Rule
from ..._data.records import digest
from ..._data.study import keys
from ..._data.study.structures import Outlines
from ..._data.study.tissues import Tissues
from ..._parallel import thread_map
from ..._topology.excess import SIZES, shape_of

_FEWEST_IN_A_SECTION, _FEWEST_IN_A_SAMPLE = 5, 10  # cells of a type: for enclosure, and for any arrangement
_AREA = 1e6  # square units, in which abundance counts
_ABUNDANCE, _OVERLAP, _INFILTRATION, _MARGIN, _ENCLOSURE, _CLUSTERING, _LANDSCAPE = range(len(keys.MEASURES))


class Measured(NamedTuple):
    """Sums that add up over sections. Each array starts with sections × types × measures."""

    totals: NDArray
    """With a last axis for two versions, by the tissue's cells and by its area, where a measure has both."""
    weights: NDArray
    cells: NDArray
    """The cells that a measure rests on."""
    one_outside: NDArray
    """`cells` times the weight in infiltration of one more outside, which makes that ratio finite and unbiased."""

    def values(self, samples: NDArray, half_cell: float) -> NDArray:
        """Return the measures of each sample, given each section's number from 0, or -1 to leave it out."""
        totals, weights, cells, one_outside = sums = [np.zeros((samples.max() + 2, *each.shape[1:])) for each in self]
        for total, each in zip(sums, self, strict=True):
            np.add.at(total, samples, each)
        weights += one_outside / np.maximum(cells, 1)
        known = (weights > 0) & ((cells >= _FEWEST_IN_A_SAMPLE) | (np.arange(cells.shape[2]) == _ABUNDANCE))
        values = totals / np.where(known, weights, np.nan)[..., None]
        values[:, :, _ABUNDANCE] = np.log2(values[:, :, _ABUNDANCE] + half_cell)
        values[:, :, _OVERLAP:_MARGIN] = np.log2(values[:, :, _OVERLAP:_MARGIN] + 1)
        return values[:-1]

    def half_cell(self, samples: NDArray) -> float:
        """Return the density of half a cell in a typical sample, which keeps the abundance of none finite."""
        return float(0.5 / np.median(np.bincount(samples, self.weights[..., _ABUNDANCE].max(axis=1))))


class _Scene(NamedTuple):
    xy: NDArray
    members: list[NDArray]
    sites: NDArray
    polygons: NDArray
    by_spots: bool


_remembered: dict[str, Measured] = {}  # the last cohort, so that another grouping of it costs little


def measure(tissues: Tissues, types: list[str], rule: Rule, found: Outlines, seed: int, n_jobs: int | None) -> Measured:
    """Return the measures of `keys.MEASURES`. Those that a section cannot give have no weight."""
    scenes = []
    for name, tissue in tissues.items():
        order = np.lexsort(tissue.xy.T)  # so that the order of the rows changes nothing
        members = rows_by_type(tissue.codes(types)[order], len(types))
        scenes.append(_Scene(tissue.xy[order], members, tissue.sites(rule.spacing), found[name], tissue.by_spots))
    listed = np.array([tissue.lists(types) for tissue in tissues.values()])
    stamp = digest(
        seed, rule, listed, [each._replace(polygons=shapely.get_coordinates(each.polygons)) for each in scenes]
    )
    if (measured := _remembered.get(stamp)) is None:
        measured = _measure(scenes, listed, rule, seed, n_jobs)
        _remembered.clear()
        _remembered[stamp] = measured
    return measured


def _measure(scenes: list[_Scene], listed: NDArray, rule: Rule, seed: int, n_jobs: int | None) -> Measured:
    areas = rule.spacing**2 * np.array([max(len(scene.sites), 1) for scene in scenes])
    counts = np.array([list(map(len, scene.members)) for scene in scenes], float)
    placed = thread_map(partial(_placed, rule=rule), scenes, n_jobs=n_jobs, description="Distances")
    # Enclosure is of the cells and the tissue outside, so that staying out of the structures is no ring.
    n_outside, sites_outside = np.zeros(counts.shape), np.ones(len(scenes))
    for section, (borders, cells) in enumerate(placed):
        if borders is not None:
            n_outside[section] = [np.count_nonzero(own.distance > 0) for own in cells]
            sites_outside[section] = max(1, int(np.count_nonzero(borders.tissue.distance > 0)))
    densities, enough = n_outside / sites_outside[:, None], n_outside >= _FEWEST_IN_A_SECTION
    levels = np.array([common_level(own[chosen]) for own, chosen in zip(densities.T, enough.T, strict=True)])
    commons = [common_level(own[own >= SIZES[0]]) for own in counts.T]
    sizes = [max(size for size in SIZES if size <= common) for common in commons]

    usual = np.median(np.array([len(scene.xy) for scene in scenes]) / areas)

    def in_section(section: int) -> Measured:
        scene, area = scenes[section], areas[section]
        totals, weights, one_outside = np.zeros((3, len(sizes), len(keys.MEASURES)))
        totals[:, _ABUNDANCE], weights[:, _ABUNDANCE] = counts[section], area / _AREA * listed[section]
        borders, by_type = placed[section]
        if borders is not None:
            inside, ratios = np.mean(borders.tissue.distance <= 0), [_OVERLAP, _INFILTRATION, _MARGIN]
            one_outside[:, _INFILTRATION] = counts[section] * inside * (inside < 1)
            for number, cells in enumerate(by_type):
                totals[number, ratios], weights[number, ratios] = zone_ratios(borders, cells)
                if enough[section, number] and densities[section, number] >= levels[number]:
                    totals[number, _ENCLOSURE] = excess_cover(borders, cells, levels[number] * sites_outside[section])
                    weights[number, _ENCLOSURE] = borders.seen_lengths.sum()
        both, excess = np.stack([totals, totals], axis=-1), _excess(scene, sizes, area, rule.spacing, seed)
        both[:, _CLUSTERING:], weights[:, _CLUSTERING:] = np.nan_to_num(excess), ~np.isnan(excess[..., 0])
        if not scene.by_spots:  # the type's share of the cells, at the cohort's usual density
            both[:, _ABUNDANCE, 1] *= usual * area / len(scene.xy)
        return Measured(both, weights, counts[section, :, None] * (weights + one_outside > 0), one_outside)

    parts = thread_map(in_section, range(len(scenes)), n_jobs=n_jobs, description="Measuring")
    return Measured(*map(np.stack, zip(*parts, strict=True)))


def _placed(scene: _Scene, rule: Rule) -> tuple[Borders | None, list[Places]]:
    """Return a section's borders, if it has any, and where each type's cells lie."""
    if not len(scene.polygons):
        return None, []
    borders = Borders(scene.polygons, scene.sites, rule)
    return borders, list(map(borders.locate(scene.xy).take, scene.members))


def _excess(scene: _Scene, sizes: list[int], area: float, spacing: float, seed: int) -> NDArray:
    """Return types × (clustering, loops) × the excess over (random cells, random places)."""
    result, nulls = np.full((len(sizes), 2, 2), np.nan), {}
    entropy = [seed, int(digest(scene.xy), 16)]  # the section's own, whatever its place in the cohort
    for number, (rows, size) in enumerate(zip(scene.members, sizes, strict=True)):
        if len(rows) >= size:
            if size not in nulls:
                rng = np.random.default_rng([*entropy, size])
                by_area = shape_of(scene.sites, size, area, rng, spacing)
                nulls[size] = np.c_[by_area if scene.by_spots else shape_of(scene.xy, size, area, rng), by_area]
            own = shape_of(scene.xy[rows], size, area, np.random.default_rng([*entropy, size, len(rows)]))
            result[number] = own[:, None] - nulls[size]
    return result
