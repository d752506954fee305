"""A simulated cohort of typed cells, whose immune cells differ in arrangement but not in number."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData

from .._checks import check_choice, check_integer, check_positive
from .._data.records import Seed

CONDITIONS = ("ring", "scattered", "clumps", "inside")
SHAPES = ("round", "long", "branched")
# Lengths in µm.
_PLOT, _SPACING = 350, 11
_RING_DISTANCE, _RING_SPREAD = 20, 7
_CLUMPS, _CLUMP_SPREAD = 3, 10
_VARIATION = 0.25


def synthetic_arrangement(
    conditions: str | Sequence[str] = ("scattered", "ring"),
    *,
    n_samples: int = 6,
    n_images: int = 1,
    shape: str = "round",
    n_immune: int = 120,
    share: float = 0.7,
    rng: Seed = 0,
) -> AnnData:
    """Simulate images of tumour nests in stroma, from patients whose immune cells are arranged differently.

    An image is 700 µm wide, and has about 4,000 cells and four nests. Patients differ in their number of immune cells,
    in the share that follows their condition and in its distance from the nests, whatever their condition.

    Parameters
    ----------
    conditions
        Some of ``"ring"`` (all along each nest, about 20 µm out), ``"clumps"`` (three for each nest, as far out),
        ``"scattered"`` (anywhere outside the nests) and ``"inside"``.
    n_samples, n_images
        The number of patients in each condition, and of images of each.
    shape
        That of the nests: ``"round"``, ``"long"`` or ``"branched"``.
    n_immune
        The usual number of immune cells in an image.
    share
        The usual share of them that follows the condition. The others are scattered.
    rng
        The seed.

    Returns
    -------
    An :class:`~anndata.AnnData` without genes. ``obs`` has `cell_type` (``"tumour"``, ``"stroma"`` or ``"immune"``),
    `image`, `patient` and `condition`, and ``obsm["spatial"]`` is in µm.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.datasets.synthetic_arrangement(n_samples=2).obs["patient"].nunique()
    4
    """
    conditions = [conditions] if isinstance(conditions, str) else list(dict.fromkeys(conditions))
    for condition in conditions:
        check_choice("conditions", condition, CONDITIONS)
    check_choice("shape", shape, SHAPES)
    for name, value in {"n_samples": n_samples, "n_images": n_images, "n_immune": n_immune}.items():
        check_integer(name, value)
    check_positive("share", share)
    random, images = np.random.default_rng(rng), []
    for condition in conditions:
        for sample in range(1, n_samples + 1):
            number, own_share, distance = np.r_[n_immune, share, _RING_DISTANCE] * random.lognormal(0, _VARIATION, 3)
            for image in range(1, n_images + 1):
                cells = _image(condition, shape, random.poisson(number), min(own_share, 1), distance, random)
                patient = f"{condition}_{sample}"
                images.append(cells.assign(image=f"{patient}_{image}", patient=patient, condition=condition))
    table = pd.concat(images, ignore_index=True).rename(index=str)
    obs = table.drop(columns=["x", "y"]).apply(lambda column: pd.Categorical(column, column.unique()))
    return AnnData(obs=obs, obsm={"spatial": table[["x", "y"]].to_numpy()})


def _nest(shape: str, centre: np.ndarray, random: np.random.Generator) -> shapely.Polygon:
    if shape == "round":
        return shapely.Point(centre).buffer(random.uniform(45, 75))
    turns = np.array([0, 0.5] if shape == "long" else [0, 1 / 3, 2 / 3])
    angles = 2 * np.pi * (random.random() + turns + random.uniform(-0.06, 0.06, len(turns)))
    ends = centre + random.uniform(80, 110, (len(turns), 1)) * np.c_[np.cos(angles), np.sin(angles)]
    return shapely.MultiLineString([[centre, end] for end in ends]).buffer(random.uniform(16, 24))


def _image(
    condition: str, shape: str, number: int, share: float, distance: float, random: np.random.Generator
) -> pd.DataFrame:
    nests = [_nest(shape, _PLOT * (np.add(plot, 0.5)), random) for plot in np.ndindex(2, 2)]
    tumour = shapely.MultiPolygon(nests)
    lattice = np.indices((2 * _PLOT // _SPACING,) * 2).reshape(2, -1).T
    xy = _SPACING * (lattice + random.uniform(0.1, 0.9, lattice.shape))
    types = np.where(shapely.contains_xy(tumour, *xy.T), "tumour", "stroma")

    anywhere = random.uniform(0, 2 * _PLOT, (50 * number + 50, 2))
    within = shapely.contains_xy(tumour, *anywhere.T)
    n_placed = 0 if condition == "scattered" else random.binomial(number, share)
    placed = anywhere[within][:n_placed]
    if condition in ("ring", "clumps"):
        nest, along = random.integers(len(nests), size=n_placed), random.random(n_placed)
        offsets = np.abs(random.normal(distance, _RING_SPREAD, n_placed))
        paths = shapely.get_exterior_ring(shapely.buffer(np.array(nests)[nest], offsets))
        if condition == "clumps":
            centres = random.random((len(nests), _CLUMPS))[nest, random.integers(_CLUMPS, size=n_placed)]
            along = (centres + random.normal(0, _CLUMP_SPREAD, n_placed) / shapely.length(paths)) % 1
        placed = shapely.get_coordinates(shapely.line_interpolate_point(paths, along, normalized=True))
    x, y = np.r_[xy, placed, anywhere[~within][: number - len(placed)]].T
    return pd.DataFrame({"x": x, "y": y, "cell_type": [*types.tolist(), *["immune"] * number]})
