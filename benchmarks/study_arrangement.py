"""tl.compare_arrangement on real and simulated cohorts.

python benchmarks/study_arrangement.py findings splits controls power speed [--repeats N]
"""

import argparse
import logging
import os
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial import cKDTree

import topocell as tc

AROUND = {"diabetes": ["alpha", "beta", "delta", "gamma"], "tnbc": ["Tumor"]}
SHOWN = ["cell_type", "measure", "group", "reference", "effect", "p_value", "q_value"]


def cohort(name):
    cells = pd.read_parquet(Path(os.environ["TOPOCELL_DATA"]) / f"cohort-{name}" / "cells.parquet")
    obs = cells.drop(columns=["x", "y"]).rename(index=str, columns={"label": "cell_type"})
    return ad.AnnData(obs=obs, obsm={"spatial": cells[["x", "y"]].to_numpy()})


def compare(adata, name, groupby="condition", **options):
    return tc.tl.compare_arrangement(adata, groupby, around=AROUND[name], n_jobs=1, **options)


def halves(adata, rng, every=2):
    patients = adata.obs["patient"].cat.codes.to_numpy()
    return rng.permutation(patients.max() + 1)[patients] % every == 0


def findings(_):
    for name in AROUND:
        result = compare(cohort(name), name)
        found = result[result["q_value"] <= 0.05]
        n_types = found.loc[found["measure"] != "abundance", "cell_type"].nunique()
        print(f"{name}: {len(found)} of {result['p_value'].count()} tests; {n_types} types differ in arrangement")
        print(found[SHOWN].to_string())


def splits(repeats):
    """The share of random splits of the patients that give any finding."""
    for name, every in (("diabetes", 2), ("tnbc", 2), ("tnbc", 4)):
        adata, rng, least = cohort(name), np.random.default_rng(1000), []
        for _ in range(repeats or 200):
            adata.obs["half"] = halves(adata, rng, every)
            least.append(compare(adata, name, "half")["q_value"].min())
        print(f"{name}, one patient in {every} against the rest: {np.mean(np.less_equal(least, 0.05)):.1%}", flush=True)


def controls(repeats):
    """Findings other than abundance, where cells were only thinned or their types only shuffled."""
    adata, rng, thinned, shuffled = cohort("tnbc"), np.random.default_rng(1000), [], []
    for _ in range(repeats or 20):
        adata.obs["half"] = half = halves(adata, rng)
        lost = half & adata.obs["cell_type"].isin(["CD8T", "Macrophage"])
        thinned.append(compare(adata[~(lost & (rng.random(adata.n_obs) < 0.75)).to_numpy()], "tnbc", "half"))
        mixed = adata.copy()
        mixed.obs["cell_type"] = adata.obs.groupby("image", observed=True)["cell_type"].transform(rng.permutation)
        shuffled.append(tc.tl.compare_arrangement(mixed, "condition", n_jobs=1))
    for name, results in {"thinned": thinned, "shuffled": shuffled}.items():
        found = [result.query("q_value <= 0.05")["measure"] for result in results]
        rest = pd.concat(results).query("measure != 'abundance'")["p_value"].dropna()
        print(
            f"{name}: abundance is found in {sum((f == 'abundance').any() for f in found)} of {len(found)} cohorts, "
            f"another measure in {sum((f != 'abundance').any() for f in found)}; {(rest <= 0.05).mean():.1%} of those "
            "have p ≤ 0.05"
        )


def peers(adata):
    """Return each peer's p-value by Welch's test of the patients. It gets one test, and so no correction."""
    import squidpy as sq

    rows = []
    for _, image in adata.obs.groupby("image", observed=True):
        own = adata[image.index].copy()
        xy, types = own.obsm["spatial"], image["cell_type"].to_numpy()
        # In small groups the other cells cost little, and the immune cells' curve is the same.
        own.obs["cell_type"] = pd.Categorical(
            np.where(types == "immune", types, (np.arange(len(xy)) // 500).astype(str))
        )
        options = {"mode": "L", "max_dist": 100, "n_steps": 21, "n_simulations": 1, "n_observations": 10, "seed": 0}
        curve = sq.gr.ripley(own, "cell_type", copy=True, **options)["L_stat"].query("cell_type == 'immune'")
        distances = cKDTree(xy[types == "tumour"]).query(xy[types == "immune"])[0]
        # squidpy scales L by all the cells, so that it grows with the type's number.
        per_cell = curve["stats"].mean() * len(xy) / len(distances)
        rows.append([image["condition"].iloc[0], curve["stats"].mean(), per_cell, distances.mean()])
    table = pd.DataFrame(rows, columns=["condition", "Ripley's L", "L, rescaled", "nearest distance"])
    first, second = (group.iloc[:, 1:] for _, group in table.groupby("condition"))
    return dict(zip(first, stats.ttest_ind(first, second, equal_var=False).pvalue, strict=True))


def power(repeats, shapes=("round", "long", "branched")):
    """The share of cohorts, of six patients a group with one image each, in which the immune cells are told apart."""
    for shape in shapes:
        for other in ("scattered", "clumps"):
            rows = []
            for seed in range(1000, 1000 + (repeats or 20)):
                parts = [
                    tc.datasets.synthetic_arrangement(condition, shape=shape, rng=2 * seed + number)
                    for number, condition in enumerate([other, "ring"])
                ]
                adata = ad.concat(parts, label="arm", index_unique="-")
                for column in ("image", "patient", "condition"):
                    adata.obs[column] = pd.Categorical(adata.obs[column].astype(str) + adata.obs["arm"].astype(str))
                result = tc.tl.compare_arrangement(adata, "condition", around="tumour", n_jobs=1)
                own = result.query("cell_type == 'immune'").set_index("measure")["q_value"].sort_index()
                rows.append({"any arrangement": own.drop("abundance").min(), **own, **peers(adata)})
            print(shape, other, (pd.DataFrame(rows) <= 0.05).mean().round(2).to_dict(), flush=True)


def speed(_):
    adata = cohort("diabetes")
    compare(cohort("tnbc"), "tnbc")  # compiles
    for copies in (1, 4):
        repeated = ad.concat([adata] * copies, label="copy", index_unique="-")
        for column in ("image", "patient"):
            repeated.obs[column] = pd.Categorical(repeated.obs[column].astype(str) + repeated.obs["copy"].astype(str))
        del repeated.obs["copy"]
        steps = {
            "compare_arrangement": lambda data: compare(data, "diabetes"),
            "again, with a covariate": lambda data: compare(data, "diabetes", covariates="part"),
            "structures": lambda data: tc.tl.structures(data, of=AROUND["diabetes"]),
            "get.structures": tc.get.structures,
        }
        for name, step in steps.items():
            start = time.process_time()
            step(repeated)
            print(f"{120 * copies} images, {name}: {time.process_time() - start:.1f} CPU s", flush=True)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (findings, splits, controls, power, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--repeats", type=int)
    args = parser.parse_args()
    logging.getLogger("topocell").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)
    for task in args.tasks:
        tasks[task](args.repeats)
