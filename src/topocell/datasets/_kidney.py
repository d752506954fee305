"""The synthetic tissue of the TopACT paper, and references that match it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_matrix, vstack

from .._checks import check_integer, check_key, check_positive, examples
from .._data.records import SPATIAL, Seed
from .._data.transcripts import keys as transcripts
from ._layout import nearest_centres, sized_cells, smooth_factors
from ._molecules import MICRONS_PER_SPOT, check_within, draw_molecules

if TYPE_CHECKING:
    from spatialdata import SpatialData

# The cells of each type in the kidney reference of Benjamin et al. (2024).
KIDNEY_CELLS = {
    "PT": 18109,
    "TAL": 8081,
    "DCT": 6490,
    "ENDO": 3850,
    "VSM": 3127,
    "CCD": 3086,
    "IMMUNE": 1013,
    "PODS": 215,
    "UROTHELIUM": 161,
}
CAPTURE = float(np.exp(-7.3))
TRUTH, TRUE_CELLS = "truth", "true_cells"
MAX_SIZE = 10_000
_SPOTS_PER_CELL = 400
_MARKERS = 40


def made_up_profiles(n_genes: int = 2000, *, rng: Seed = 0) -> pd.DataFrame:
    """Return invented mean counts for the nine kidney cell types of the TopACT paper.

    Parameters
    ----------
    n_genes
        The number of genes. Each type has markers named after it, such as ``Immune1``.
    rng
        The seed.

    Returns
    -------
    Genes × types, with about as many molecules per cell as single nuclei have.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.datasets.made_up_profiles().loc["Immune1"].idxmax()
    'IMMUNE'
    """
    check_integer("n_genes", n_genes, 2 * len(KIDNEY_CELLS))
    random = np.random.default_rng(rng)
    n_types, n_markers = len(KIDNEY_CELLS), min(_MARKERS, n_genes // (2 * len(KIDNEY_CELLS)))
    means = random.lognormal(0, 1.3, (n_genes, 1)) * random.lognormal(0, 0.3, (n_genes, n_types))
    means /= means.sum(axis=0)
    names = [f"Gene{number + 1}" for number in range(n_genes)]
    for column, cell_type in enumerate(KIDNEY_CELLS):
        markers = slice(column * n_markers, (column + 1) * n_markers)
        means[markers] *= 0.3
        means[markers, column] += 0.1 * np.sort(random.dirichlet(np.ones(n_markers)))[::-1]
        names[markers] = [f"{cell_type.capitalize()}{number + 1}" for number in range(n_markers)]
    totals = 2700 * random.lognormal(0, 0.25, n_types)
    return pd.DataFrame(means / means.sum(axis=0) * totals, index=names, columns=list(KIDNEY_CELLS))


def synthetic_tissue(
    reference: AnnData | pd.DataFrame | None = None,
    *,
    cell_type_key: str = "cell_type",
    size: int = 500,
    n_cells: int | None = None,
    proportions: Mapping[str, float] | None = None,
    capture: float = CAPTURE,
    dropout: float = 0.2,
    diffusion: float = 0,
    platform_effect: float = 0,
    ambient: float = 0,
    uneven_depth: float = 0,
    gaps: float = 0,
    size_spread: float = 0,
    variation: float = 0,
    rng: Seed = 0,
) -> "SpatialData":
    r"""Simulate the benchmark tissue of the TopACT paper, with its ground truth.

    Each spot belongs to the nearest of some uniform cell centres. At a spot of type :math:`t`, gene :math:`g` has
    :math:`\mathrm{Poisson}(\text{capture} \cdot \lambda_{tg})` molecules, where :math:`\lambda` is its mean count.

    The defaults are the paper's. Tissue is more like the real thing with ``uneven_depth=0.4, gaps=0.3,
    size_spread=0.3, variation=0.7``, a platform effect, ambient molecules and a reference with ``shared_genes=1 / 3``.

    Parameters
    ----------
    reference
        Annotated cells with counts, or a genes × types table of mean counts. By default :func:`made_up_profiles`.
    cell_type_key
        The column of ``reference.obs`` with the types.
    size
        The side of the square, in spots of 0.715 µm.
    n_cells
        By default one for every 400 spots.
    proportions
        How common each type is. By default as in the reference's cells, as in the paper for its types, or else equal.
    capture
        The share of a cell's counts that one spot holds.
    dropout
        The share of spots that are emptied.
    diffusion
        Each molecule moves a Poisson number of microns with this mean, in a random direction.
    platform_effect
        Each gene's rate is multiplied by a lognormal factor with this σ.
    ambient
        The share of molecules whose gene is drawn from the whole slide.
    uneven_depth
        The depth is multiplied by a lognormal factor with this σ, which changes smoothly over a few cells.
    gaps
        The share of the spots that lie between the cells. They have no true type, and only ambient molecules.
    size_spread
        The radii of the cells are lognormal with this σ, half of whose variance lies between the types.
    variation
        In each cell, each gene's rate is multiplied by a factor with this coefficient of variation.
    rng
        The seed.

    Returns
    -------
    ``points["transcripts"]``, the raster ``labels["true_cells"]``, and ``tables["truth"]`` with each cell's
    ``obs["cell_type"]`` and its centroid in ``obsm["spatial"]``.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.datasets.synthetic_tissue(size=100).tables["truth"].n_obs
    25
    """
    check_integer("size", size, 1, MAX_SIZE)
    n_cells = max(1, size**2 // _SPOTS_PER_CELL) if n_cells is None else n_cells
    check_integer("n_cells", n_cells)
    check_positive("capture", capture)
    profiles, shares = _profiles_and_shares(reference, cell_type_key, proportions)
    random = np.random.default_rng(rng)
    centres = random.uniform(-0.5, size - 0.5, (n_cells, 2))
    types = random.choice(len(shares), n_cells, p=shares)
    check_within(uneven_depth=(uneven_depth, 3), gaps=(gaps, 0.95), size_spread=(size_spread, 2))
    if gaps or size_spread:
        radii = np.exp(
            size_spread * (random.normal(size=len(shares))[types] + random.normal(size=n_cells)) / np.sqrt(2)
        )
        cells = sized_cells(centres, radii, gaps, size)
    else:
        cells = nearest_centres(centres, (size, size))
    depth = smooth_factors(uneven_depth, 2 * size / np.sqrt(n_cells), size, random) if uneven_depth else None
    noise = {"dropout": dropout, "diffusion": diffusion, "platform_effect": platform_effect, "ambient": ambient}
    molecules = draw_molecules(
        np.append(types, -1)[cells],
        profiles * capture,
        depth=depth,
        cells=cells,
        variation=variation,
        spill=bool(gaps),
        rng=random,
        **noise,
    )
    return tissue_with_truth(molecules, cells, pd.Categorical.from_codes(types, profiles.columns.astype(str)))


def synthetic_reference(
    profiles: AnnData | pd.DataFrame | None = None,
    *,
    cell_type_key: str = "cell_type",
    n_cells: int = 4000,
    proportions: Mapping[str, float] | None = None,
    dispersion: float = 0.5,
    shared_genes: float = 1,
    rng: Seed = 0,
) -> AnnData:
    r"""Simulate annotated single cells that match :func:`synthetic_tissue`.

    Parameters
    ----------
    profiles
        A genes × types table of mean counts, or annotated cells to average. By default :func:`made_up_profiles`.
    cell_type_key, proportions
        As in :func:`synthetic_tissue`.
    n_cells
        About how many cells to draw. Every type gets at least ten.
    dispersion
        Counts are negative binomial, with variance :math:`\mu + \text{dispersion} \cdot \mu^2`.
    shared_genes
        The share of the genes, drawn at random, that the reference has.
    rng
        The seed.

    Returns
    -------
    Sparse counts, with the types in ``obs["cell_type"]``.

    Examples
    --------
    >>> import topocell as tc
    >>> int(tc.datasets.synthetic_reference(n_cells=300).obs["cell_type"].value_counts().min())
    10
    """
    check_integer("n_cells", n_cells)
    check_positive("dispersion", dispersion)
    means, shares = _profiles_and_shares(profiles, cell_type_key, proportions)
    random = np.random.default_rng(rng)
    check_positive("shared_genes", shared_genes)
    check_within(shared_genes=(shared_genes, 1))
    if shared_genes < 1:
        means = means.iloc[np.sort(random.permutation(len(means))[: max(1, round(shared_genes * len(means)))])]
    sizes = np.maximum(10, np.rint(shares * n_cells)).astype(int)
    blocks = [
        _negative_binomial(means[name].to_numpy(), size, dispersion, random)
        for name, size in zip(means, sizes, strict=True)
    ]
    types = pd.Categorical.from_codes(np.repeat(np.arange(len(sizes)), sizes), means.columns.astype(str))
    obs = pd.DataFrame({"cell_type": types}, index=[f"cell{number}" for number in range(len(types))])
    return AnnData(vstack(blocks, format="csr"), obs, pd.DataFrame(index=means.index))


def tissue_with_truth(molecules: pd.DataFrame, cells: np.ndarray, types: pd.Categorical) -> "SpatialData":
    """Return molecules with their ground truth: a raster of cell numbers (-1 for glass), and each cell's type."""
    from spatialdata import SpatialData
    from spatialdata.models import Labels2DModel, PointsModel, TableModel
    from spatialdata.transformations import Translation

    ids = (cells + 1).astype(np.uint32)
    y, x = np.indices(ids.shape, np.int32)
    area, x_sum, y_sum = (
        np.bincount(ids.ravel(), weights, len(types) + 1)[1:] for weights in (None, x.ravel(), y.ravel())
    )
    kept = np.flatnonzero(area)
    obs = pd.DataFrame(
        {"cell_type": types[kept], "area": area[kept], "cell_id": kept + 1}, index=(kept + 1).astype(str)
    )
    obs["region"] = pd.Categorical([TRUE_CELLS] * len(obs))
    truth = AnnData(obs=obs, obsm={SPATIAL: np.column_stack([x_sum[kept], y_sum[kept]]) / area[kept, None]})
    # Spot k is centred on k, and pixel k on k + 1/2.
    to_spots = {"global": Translation([-0.5, -0.5], axes=("x", "y"))}
    record: dict[str, Any] = {transcripts.UNIT: "spot", transcripts.MICRONS_PER_UNIT: MICRONS_PER_SPOT}
    return SpatialData(
        points={transcripts.POINTS: PointsModel.parse(molecules, feature_key=transcripts.GENE)},
        labels={TRUE_CELLS: Labels2DModel.parse(ids, dims=("y", "x"), transformations=to_spots)},
        tables={TRUTH: TableModel.parse(truth, region=TRUE_CELLS, region_key="region", instance_key="cell_id")},
        attrs={transcripts.ATTRS: {transcripts.POINTS: record}},
    )


def _profiles_and_shares(
    reference: Any, cell_type_key: str, proportions: Mapping[str, float] | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return genes × types of mean counts, and the types' shares."""
    from .._data.inputs.reference import mean_counts

    profiles, sizes = mean_counts(made_up_profiles() if reference is None else reference, cell_type_key)
    if proportions is not None:
        for name in proportions:
            check_key("proportions", str(name), list(profiles.columns), "the cell types")
        sizes = pd.Series(proportions, dtype=float).rename(str).reindex(profiles.columns, fill_value=0).to_numpy()
    elif sizes is None:
        sizes = np.array([KIDNEY_CELLS[name] if set(profiles) <= set(KIDNEY_CELLS) else 1 for name in profiles])
    if not (sizes >= 0).all() or not sizes.any():
        raise ValueError(f"proportions must be at least zero and not all zero, got {examples(sizes, 20)}.")
    return profiles, sizes / sizes.sum()


def _negative_binomial(means: np.ndarray, n_cells: int, dispersion: float, random: np.random.Generator) -> csr_matrix:
    """Draw a Poisson number of bursts of logarithmic size, which is negative binomial and costs only the nonzeros."""
    genes = np.repeat(
        np.arange(len(means), dtype=np.int32), random.poisson(n_cells * np.log1p(dispersion * means) / dispersion)
    )
    sizes = random.logseries((dispersion * means / (1 + dispersion * means))[genes]).astype(np.int32)
    return csr_matrix(
        (sizes, (random.integers(n_cells, size=len(genes), dtype=np.int32), genes)), (n_cells, len(means))
    )
