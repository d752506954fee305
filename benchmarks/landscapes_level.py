"""How often the tests of landscapes reject a true null, on real cohorts and on random clouds."""

import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from shapely import box

import topocell as tc

N_SPLITS = 200
CELL_TYPES = {"cohort-diabetes": ["beta", "alpha", "Tc"], "cohort-tnbc": ["CD8T"]}


def random_splits(cells: pd.DataFrame, cell_type: str) -> dict[str, float]:
    """Return the share of random halvings of the patients that give p ≤ 0.05."""
    adata = AnnData(obs=cells.rename(index=str), obsm={"spatial": cells[["x", "y"]].to_numpy(float)})
    tc.tl.mph_landscape(adata, cell_type=cell_type, cell_type_key="label", n_landscapes=1)
    joined, rng = tc.tl.join_landscapes([adata]), np.random.default_rng(0)
    clouds = joined.uns["mph_landscape"]["clouds"]
    patients, names = pd.factorize(clouds["patient"])
    integrals, rows = tc.get.landscape_integral(joined), []
    for split in range(N_SPLITS):
        half = rng.permutation(len(names))[patients] % 2
        joined.uns["mph_landscape"]["clouds"]["half"] = integrals["half"] = half
        row = {}
        for name, options in {"default": {}, "net of n_points": {"covariates": "n_points"}}.items():
            tc.tl.landscape_test(joined, "half", n_permutations=199, rng=split, **options)
            row[f"landscape_test, {name}"] = joined.uns["mph_landscape"]["test"]["p_value"]
            row[f"its map, {name}"] = joined.uns["mph_landscape"]["test"]["p_adjusted"].min()
            test = tc.tl.compare_groups(integrals, "integral", groupby="half", **options)
            row[f"compare_groups, {name}"] = test["p_value"].item()
        by_image = tc.tl.compare_groups(integrals, "integral", groupby="half", sample_key=False)
        rows.append(row | {"compare_groups, by image": by_image["p_value"].item()})
    return (pd.DataFrame(rows) <= 0.05).mean().to_dict()


def random_clouds(n_points: int, n_clouds: int = 1000) -> float:
    """Return the share of uniform clouds without regions that `landscape_null` rejects."""
    xy = np.random.default_rng(n_points).random((n_clouds * n_points, 2))
    adata = AnnData(obs=pd.DataFrame({"cloud": np.arange(len(xy)) // n_points}).rename(index=str), obsm={"spatial": xy})
    tc.tl.mph_landscape(adata, groupby="cloud", radii=np.linspace(0, 0.6, 15), codensities=np.linspace(0, 3, 15))
    tc.tl.landscape_null(adata, n_draws=19, n_jobs=1)
    return (adata.uns["mph_landscape_null"]["clouds"]["p_value"] <= 0.05).mean()


def single_clouds(n_points: int, n_clouds: int = 500) -> float:
    """Return the share rejected of uniform clouds that each have their own default grid."""
    rejected = 0
    for seed in range(n_clouds):
        xy = np.random.default_rng([n_points, seed]).random((n_points, 2))
        adata = AnnData(obs=pd.DataFrame(index=np.arange(n_points).astype(str)), obsm={"spatial": xy})
        tc.tl.mph_landscape(adata, n_landscapes=1)
        tc.tl.landscape_null(adata, n_draws=19, rng=seed, n_jobs=1)
        rejected += adata.uns["mph_landscape_null"]["clouds"]["p_value"].item() <= 0.05
    return rejected / n_clouds


def random_spots(n_slides: int = 8) -> pd.DataFrame:
    """Return the share of clouds of spots that `landscape_null` rejects, where the cells have their types at random."""
    squares, rows = [box(x, y, x + 119, y + 119) for x in (0, 120, 240) for y in (0, 120, 240)], []
    for seed in range(1000, 1000 + n_slides):
        sdata = tc.datasets.synthetic_tissue(size=360, rng=seed)
        tc.tl.topact(sdata, tc.datasets.made_up_profiles())
        for cell_type, regions in (("IMMUNE", None), ("IMMUNE", squares), ("TAL", squares)):
            tc.tl.mph_landscape(sdata, cell_type=cell_type, regions=regions, n_landscapes=1)
            tc.tl.landscape_null(sdata, n_draws=19, rng=seed, n_jobs=1)
            clouds = tc.get.landscapes(sdata, key="mph_landscape_null").obs
            rows.append(clouds.assign(of=f"{cell_type}, {'squares' if regions else 'whole slide'}"))
    table = pd.concat(rows).assign(rejected=lambda clouds: clouds["p_value"] <= 0.05).groupby("of")
    return table.agg(clouds=("of", "size"), spots=("n_points", "mean"), rejected=("rejected", "mean"))


if __name__ == "__main__":
    logging.getLogger("topocell").setLevel(logging.ERROR)
    for cohort, cell_types in CELL_TYPES.items():
        cells = pd.read_parquet(Path(os.environ["TOPOCELL_DATA"]) / cohort / "cells.parquet")
        print(cohort, pd.DataFrame({name: random_splits(cells, name) for name in cell_types}), sep="\n", flush=True)
    print({n_points: float(random_clouds(n_points)) for n_points in (10, 20, 40)})
    print({n_points: single_clouds(n_points) for n_points in (10, 20)})
    print(random_spots())
