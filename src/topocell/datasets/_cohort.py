"""A synthetic cohort of kidney sections, whose immune cells differ in number or in arrangement."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks import check_choice, check_integer, check_key, check_positive
from .._data.records import Seed
from .._data.study import keys
from ._kidney import CAPTURE, KIDNEY_CELLS, MAX_SIZE, _profiles_and_shares, tissue_with_truth
from ._layout import nearest_centres
from ._molecules import draw_molecules

if TYPE_CHECKING:
    from spatialdata import SpatialData

CONDITIONS = ("ring", "scattered", "control")
GLOMERULI = "true_glomeruli"
# Lengths in spots.
PATCH = 150
_PLOT = 210  # a glomerulus lies near the middle of every other square of this side
_GLOMERULUS_RADII = (28, 38)
_IMMUNE_RADIUS = 5.2
_RING_GAP = 12
_SPOTS_PER_TUBULE_CELL, _SPOTS_PER_GLOMERULAR_CELL, _SPOTS_PER_RESIDENT = 400, 300, 25_000
_INFILTRATE = {"ring": 16, "scattered": 16, "control": 1}
_MOST_IN_A_RING = 22


class Layout(NamedTuple):
    """Where a section's glomeruli and immune cells are, as (x, y)."""

    glomeruli: np.ndarray
    radii: np.ndarray
    immune: np.ndarray


def synthetic_cohort(
    conditions: str | Sequence[str] = CONDITIONS,
    *,
    n_samples: int = 4,
    n_sections: int = 1,
    size: int = 630,
    reference: AnnData | pd.DataFrame | None = None,
    cell_type_key: str = "cell_type",
    variation: float = 0.15,
    capture: float = CAPTURE,
    diffusion: float = 0,
    rng: Seed = 0,
) -> dict[str, "SpatialData"]:
    """Simulate kidney sections with glomeruli, from animals whose immune cells differ.

    A glomerulus is a disc of podocytes and endothelium, about 66 spots wide, among tubules and a few stray podocytes
    and immune cells. Around each, about 16 more immune cells form a ``"ring"``, or as many are ``"scattered"`` over the
    square of 150 spots, or in a ``"control"`` there is about one.

    Parameters
    ----------
    conditions
        Some of ``"ring"``, ``"scattered"`` and ``"control"``.
    n_samples, n_sections
        The number of animals in each condition, and of sections of each animal.
    size
        The side of a section, in spots of 0.715 µm. The default holds five glomeruli.
    reference, cell_type_key, capture, diffusion
        As in :func:`synthetic_tissue`. The reference needs the types PODS, ENDO and IMMUNE, and at least one more.
    variation
        Each animal's numbers of immune cells are multiplied by a lognormal factor with this σ. The k-th animals of all
        conditions share their factor and draws, so that rings and scattered cells are equal in number.
    rng
        The seed.

    Returns
    -------
    The sections by name, such as ``"ring_1"``. Each has the elements of :func:`synthetic_tissue`, the circles
    ``shapes["true_glomeruli"]``, and its ``attrs["sample"]`` and ``attrs["condition"]``.

    Examples
    --------
    >>> import topocell as tc
    >>> cohort = tc.datasets.synthetic_cohort(n_samples=1, size=210)
    >>> [sdata.attrs["condition"] for sdata in cohort.values()]
    ['ring', 'scattered', 'control']
    """
    from spatialdata.models import ShapesModel

    conditions = [conditions] if isinstance(conditions, str) else list(conditions)
    for condition in conditions:
        check_choice("conditions", condition, CONDITIONS)
    check_integer("n_samples", n_samples)
    check_integer("n_sections", n_sections)
    check_integer("size", size, _PLOT, MAX_SIZE)
    check_positive("capture", capture)
    if variation != 0:
        check_positive("variation", variation)
    profiles, shares = _profiles_and_shares(reference, cell_type_key, None)
    for name in ("PODS", "ENDO", "IMMUNE"):
        check_key("cell type", name, list(profiles.columns), "the reference")
    random = np.random.default_rng(rng)
    factors = random.lognormal(0, variation, n_samples)
    count_seeds = random.integers(2**32, size=(n_samples, n_sections))

    cohort = {}
    for condition in conditions:
        for sample, section in np.ndindex(n_samples, n_sections):
            counts = np.random.default_rng(count_seeds[sample, section])
            layout = draw_layout(condition, size, float(factors[sample]), random, counts)
            cells, types = _cells(layout, size, profiles.columns, shares, random)
            molecules = draw_molecules(types[cells], profiles * capture, diffusion=diffusion, rng=random)
            sdata = tissue_with_truth(molecules, cells, pd.Categorical.from_codes(types, profiles.columns.astype(str)))
            sdata.shapes[GLOMERULI] = ShapesModel.parse(layout.glomeruli, geometry=0, radius=layout.radii)
            name = f"{condition}_{sample + 1}"
            sdata.attrs |= {keys.SAMPLE: name, keys.CONDITION: condition}
            cohort[name if n_sections == 1 else f"{name}_{section + 1}"] = sdata
    return cohort


def draw_layout(
    condition: str, size: int, factor: float, places: np.random.Generator, counts: np.random.Generator
) -> Layout:
    """Draw the positions of one section, for an animal with `factor` times the usual number of immune cells."""
    n = size // _PLOT
    plots = np.array([plot for plot in np.ndindex(n, n) if sum(plot) % 2 == 0])
    glomeruli = (plots + 0.5) * size / n + places.uniform(-20, 20, plots.shape)
    radii = places.uniform(*_GLOMERULUS_RADII, len(plots))
    immune = [places.uniform(0, size, (counts.poisson(factor * size**2 / _SPOTS_PER_RESIDENT), 2))]
    numbers = np.minimum(counts.poisson(factor * _INFILTRATE[condition], len(plots)), _MOST_IN_A_RING)
    for centre, radius, number in zip(glomeruli, radii, numbers, strict=True):
        if condition == "ring":
            angle = (
                2 * np.pi * (places.random() + (np.arange(number) + places.uniform(-0.2, 0.2, number)) / max(number, 1))
            )
            distance = radius + _RING_GAP + places.normal(0, 2.5, number)
            immune.append(centre + distance[:, None] * np.column_stack([np.cos(angle), np.sin(angle)]))
        else:
            immune.append(centre + _spaced(number, PATCH / 2 - _IMMUNE_RADIUS, places))
    return Layout(glomeruli, radii, np.concatenate(immune))


def _spaced(number: int, half_side: float, random: np.random.Generator) -> np.ndarray:
    """Draw uniform places in a square for cells that do not overlap."""
    points = np.empty((0, 2))
    while len(points) < number:
        point = random.uniform(-half_side, half_side, 2)
        if (np.hypot(*(points - point).T) >= 2 * _IMMUNE_RADIUS).all():
            points = np.vstack([points, point])
    return points


def _cells(
    layout: Layout, size: int, names: pd.Index, shares: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the raster of cell numbers and each cell's type: tubules, under glomeruli, under immune cells."""
    from skimage.draw import disk

    pods, endo, immune = (names.get_loc(name) for name in ("PODS", "ENDO", "IMMUNE"))
    shares = shares.copy()
    shares[immune], shares[pods] = 0, KIDNEY_CELLS["PODS"] / sum(KIDNEY_CELLS.values()) / 2
    centres = random.uniform(-0.5, size - 0.5, (size**2 // _SPOTS_PER_TUBULE_CELL, 2))
    cells = nearest_centres(centres, (size, size))
    types = list(random.choice(len(names), len(centres), p=shares / shares.sum()))
    for (x, y), radius in zip(layout.glomeruli, layout.radii, strict=True):
        rows, columns = disk((y, x), radius, shape=cells.shape)
        number = len(rows) // _SPOTS_PER_GLOMERULAR_CELL
        seeds = random.choice(len(rows), number, replace=False)
        cells[rows, columns] = len(types) + np.hypot(rows - rows[seeds, None], columns - columns[seeds, None]).argmin(0)
        types += list(random.permutation(np.where(np.arange(number) < number // 4, endo, pods)))
    for x, y in layout.immune:
        cells[disk((y, x), _IMMUNE_RADIUS * random.uniform(0.9, 1.1), shape=cells.shape)] = len(types)
        types.append(immune)
    return cells, np.array(types)
