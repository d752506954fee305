"""Drawing molecules for a map of cell types."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MICRONS_PER_SPOT = 0.715


def check_within(**arguments: tuple[float, float]) -> None:
    """Refuse any (value, most) whose value is not from 0 to the most."""
    for name, (value, most) in arguments.items():
        if not 0 <= value <= most:
            raise ValueError(f"{name} must be from 0 to {most}, got {value!r}.")


def draw_molecules(
    types: NDArray[np.integer],
    rates: pd.DataFrame,
    *,
    dropout: float = 0.2,
    diffusion: float = 0,
    platform_effect: float = 0,
    ambient: float = 0,
    spill: bool = False,
    depth: NDArray | None = None,
    cells: NDArray[np.integer] | None = None,
    variation: float = 0,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return one row a molecule (x, y, gene) for a (y, x) raster of column numbers of `rates`, -1 being glass.

    `rates` holds each gene's mean count at one spot of each type, and the raster `depth` a factor on it. `variation`
    needs the raster of `cells`. With `spill`, the glass gets ambient molecules too.
    """
    check_within(
        dropout=(dropout, 1),
        ambient=(ambient, 1),
        diffusion=(diffusion, 1000),
        platform_effect=(platform_effect, 5),
        variation=(variation, 3),
    )
    per_gene = rates.to_numpy(dtype=float)
    if platform_effect:
        factors = rng.lognormal(0, platform_effect, len(per_gene))
        per_gene = per_gene * (factors / np.exp(platform_effect**2 / 2))[:, None]

    # A total for each spot, then its genes: equal to a Poisson count of each gene, with no dense matrix.
    means = np.append(per_gene.sum(axis=0), 0)[types]
    if spill:
        means[types < 0] = ambient * means[types >= 0].mean()
    totals = rng.poisson(means if depth is None else means * depth) * (rng.random(types.shape) >= dropout)
    spots = np.repeat(np.arange(types.size), totals.ravel())
    type_of_molecule = types.ravel()[spots]
    genes = np.empty(len(spots), np.int32)
    for column, profile in enumerate(per_gene.T):
        own = np.flatnonzero(type_of_molecule == column)
        if len(own):
            genes[own] = rng.permutation(
                np.repeat(np.arange(len(profile)), rng.multinomial(len(own), profile / profile.sum()))
            )
    on_glass = type_of_molecule < 0
    if on_glass.any():
        genes[on_glass] = rng.choice(genes[~on_glass], on_glass.sum())
    if variation and cells is not None:
        _burst(genes, cells.ravel()[spots], variation, per_gene, type_of_molecule, rng)
    y, x = np.divmod(spots, types.shape[1])

    if ambient:
        loose = np.flatnonzero(rng.random(len(genes)) < ambient)
        genes[loose] = rng.permutation(genes[loose])
    if diffusion:
        distance = rng.poisson(diffusion, len(genes)) / MICRONS_PER_SPOT
        angle = rng.uniform(0, 2 * np.pi, len(genes))
        x = x + np.rint(distance * np.cos(angle)).astype(int)
        y = y + np.rint(distance * np.sin(angle)).astype(int)
        on_chip = (x >= 0) & (x < types.shape[1]) & (y >= 0) & (y < types.shape[0])
        x, y, genes = x[on_chip], y[on_chip], genes[on_chip]
    return pd.DataFrame({"x": x, "y": y, "gene": pd.Categorical.from_codes(genes, rates.index)})


def _burst(
    genes: NDArray, cells: NDArray, variation: float, rates: NDArray, types: NDArray, rng: np.random.Generator
) -> None:
    """Draw each cell's genes again, from its type's rates times gamma factors of its own."""
    order = np.argsort(cells, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        if len(own) and cells[own[0]] >= 0:
            cumulative = np.cumsum(rates[:, types[own[0]]] * rng.gamma(variation**-2, size=len(rates)))
            genes[own] = np.searchsorted(cumulative, rng.random(len(own)) * cumulative[-1])
