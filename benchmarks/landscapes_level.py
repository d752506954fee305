"""How often the tests of landscapes reject a true null, on real cohorts and on random clouds."""

import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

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


if __name__ == "__main__":
    logging.getLogger("topocell").setLevel(logging.ERROR)
    for cohort, cell_types in CELL_TYPES.items():
        cells = pd.read_parquet(Path(os.environ["TOPOCELL_DATA"]) / cohort / "cells.parquet")
        print(cohort, pd.DataFrame({name: random_splits(cells, name) for name in cell_types}), sep="\n", flush=True)
    print({n_points: float(random_clouds(n_points)) for n_points in (10, 20, 40)})
