"""From raw files to findings, and the controls in which nothing must be found.

python benchmarks/cytometry_study.py raw stimulation humps
"""

import logging
import sys
from itertools import combinations

import anndata
import cytometry_data as data
import numpy as np
import pandas as pd

import topocell as tc
from topocell._log import logger

HOECHST, CD8, CD69 = "Alexa Fluor 405-A", "Alexa Fluor 488-A", "7-AAD-A"


def raw():
    for viability in (None, HOECHST):
        adata = data.raw_flow()
        stains, label = adata.to_df(), adata.obs["label"]
        live = (label == "singlet") & (stains[HOECHST] < 1000)
        adata.obs["activated"] = live & (stains[CD8] > 20_000) & (stains[CD69] > 3000)
        tc.pp.qc(adata, viability=viability)
        kept = adata.obs["qc"] == "pass"
        print(
            f"viability={viability}: kept {kept.groupby(label).mean().round(3).to_dict()}, live {kept[live].mean():.3f}"
        )
        tc.pp.arcsinh(adata)
        for seed in range(3):
            tc.tl.rare_populations(adata, rng=seed)
            found = tc.tl.gate_scores(adata, "population", "activated").loc["True"]
            print(f"  activated CD8 T cells: population {found['cluster']}, F1 {found['f1']:.2f}", flush=True)


def stimulation():
    adata = data.events("cytof-stimulation")
    x = adata.to_df()
    rules = {
        "B": (x.CD3 < 0.7) & (x.CD20 > 2.5),
        "CD4 T": (x.CD3 > 2) & (x.CD4 > 2) & (x.CD20 < 1.5),
        "other T": (x.CD3 > 2) & (x.CD4 < 0.7) & (x.CD20 < 1.5),
        "monocyte": (x.CD3 < 1) & (x.CD33 > 1.5) & (x["HLA-DR"] > 2) & (x.CD20 < 1.5),
        "NK": (x.CD3 < 0.7) & (x.CD7 > 3) & (x.CD20 < 1.5),
    }
    gates = pd.Series(np.select(list(rules.values()), list(rules), ""), x.index).replace("", None)
    tc.tl.rare_populations(adata)
    for key in ("population", "lineage"):
        table = pd.crosstab(adata.obs[key], gates)
        print(f"{len(table)} of {key}: purity {table.max(axis=1).sum() / table.sum(axis=None).sum():.3f}")
        tested = tc.tl.compare_populations(adata, "condition", key=key, markers="pS6")
        b_cells = table.index[table["B"] > table.sum(axis=1) / 2]
        print(tested.loc[b_cells, ["effect", "q_value", "n_group"]].assign(b_cells=table["B"]).to_string(), flush=True)
    # One sample of each donor, and every way to halve the donors.
    for condition, obs in adata.obs.groupby("condition"):
        resting, donors, found = anndata.AnnData(obs=obs[["donor", "population"]]), obs["donor"].unique(), []
        for half in combinations(donors[1:], 4):
            resting.obs["half"] = obs["donor"].isin(half)
            found.append(tc.tl.compare_populations(resting, "half")["q_value"].min() < 0.05)
        print(f"{condition}: {sum(found)} of {len(found)} splits of the donors have a finding", flush=True)


def humps():
    rng = np.random.default_rng(0)
    for n, d in ((20_000, 3), (10_000, 10), (10_000, 25)):
        normal, shared = rng.normal(size=(n, d)), rng.normal(size=(n, 1))
        shapes = {
            "normal": 2 + normal,
            "t, 5": 2 + normal / np.sqrt(rng.chisquare(5, (n, 1)) / 5),
            "log-normal": np.exp(0.7 * normal),
            "correlated log-normal": np.exp(0.4 * (normal + shared)),
            "gamma": rng.gamma(2, size=(n, d)),
        }
        counts = {}
        for name, values in shapes.items():
            both = anndata.AnnData(values), tc.pp.arcsinh(anndata.AnnData(1000 * values), copy=True)
            counts[name] = [tc.tl.rare_populations(a, copy=True).obs["population"].nunique() for a in both]
        print(f"{n:,} × {d}, before and after the arcsinh: {counts}", flush=True)


if __name__ == "__main__":
    logger.setLevel(logging.ERROR)
    for name in sys.argv[1:]:
        {"raw": raw, "stimulation": stimulation, "humps": humps}[name]()
