"""The accuracy of Sainsc and RCTD on synthetic kidney tissue and on real slides."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from topact_data import kidney_profiles, kidney_reference, marker_signatures, run_sainsc

import topocell as tc

# What Sainsc is given as signatures matters more than any of its own options.
SIGNATURES = {
    "counts": lambda means: means,
    "relative": lambda means: means.div(means.mean(axis=1), axis=0),
    "standardised": lambda means: means.sub(means.mean(axis=1), axis=0).div(means.std(axis=1), axis=0),
}
SAINSC_SETTINGS = {
    "signatures": list(SIGNATURES),
    "log": [False, True],
    "n_genes": [100, 200, 400, 800, 1700, 3500, 7800],
    "bandwidth": [0.5, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12],
}
SAINSC_START = {"signatures": "relative", "log": True, "n_genes": 1700, "bandwidth": 4}


def true_types(sdata):
    """The (y, x) raster of each spot's number among the kidney types."""
    cells = sdata.tables["truth"].obs
    types = np.full(cells["cell_id"].max() + 1, -1)
    types[cells["cell_id"]] = cells["cell_type"].cat.codes
    return types[sdata.labels["true_cells"].to_numpy()]


@cache
def markers(n_genes):
    return marker_signatures(kidney_profiles(), n_genes)


def sainsc_accuracy(sdata, *, signatures, log, n_genes, bandwidth):
    molecules = sdata.points["transcripts"].compute()
    called = run_sainsc(molecules, SIGNATURES[signatures](markers(n_genes)), bandwidth=bandwidth, log=log)
    return float((called == true_types(sdata)).mean())


def best_sainsc_setting(accuracy, start, names):
    """Step along each of the named settings in turn, until no step raises `accuracy(setting)`."""
    best = start
    while True:
        before = best
        for name in names:
            values = SAINSC_SETTINGS[name]
            place = values.index(best[name])
            best = max([best, *(best | {name: value} for value in values[max(0, place - 1) : place + 2])], key=accuracy)
        if best == before:
            return best


def rctd_accuracy(sdata, python, folder):
    """Label bins of 20 spots with the type to which RCTD gives the largest weight."""
    folder.mkdir(parents=True, exist_ok=True)
    tc.tl.fixed_bins(sdata, size=20, key_added="rctd", n_jobs=1)
    bins, reference = sdata.tables["rctd"], kidney_reference()
    _save_table(folder / "bins.npz", bins, bins.obs_names)
    _save_table(folder / "reference.npz", reference, reference.obs["cell_type"])
    script = Path(__file__).with_name("topact_peers_rctd.py")
    subprocess.run([python, script, folder], check=True, stdout=subprocess.DEVNULL)
    bins.obs["rctd"] = np.load(folder / "labels.npy")
    return tc.tl.score_labels(sdata, key="rctd").accuracy


def _save_table(path, table, types):
    """As plain arrays, which any version of anndata can take."""
    arrays = {name: getattr(table.X, name) for name in ("data", "indices", "indptr", "shape")}
    np.savez(path, genes=np.array(list(table.var_names)), types=np.array(list(types)), **arrays)


def sainsc_agreement(data, pixel):
    """Return Sainsc's best agreement on a real set, and its setting, from a search on that same set."""
    molecules = pd.DataFrame(data.sdata.points["transcripts"].compute())
    profiles = tc.tl.train_classifier(data.reference).profiles
    profiles = profiles[
        profiles.index.isin(molecules["gene"].unique()) & profiles.any(axis=1) & ~profiles.index.duplicated()
    ]
    molecules = molecules[molecules["gene"].isin(profiles.index)].astype({"gene": str})
    molecules["count"] = molecules.get("count", np.ones(len(molecules))).astype(np.uint32)
    corner = molecules[["x", "y"]].min()
    molecules[["x", "y"]] = ((molecules[["x", "y"]] - corner) / pixel).round().astype(int)
    x, y = ((data.cells[["x", "y"]] - corner) / pixel).round().astype(int).to_numpy().T
    names = np.array([*(data.renaming.get(name, name) for name in profiles), ""])

    @cache
    def agreement(signatures, log, bandwidth):
        called = run_sainsc(molecules, SIGNATURES[signatures](profiles / profiles.sum()), bandwidth=bandwidth, log=log)
        called = called[y.clip(0, len(called) - 1), x.clip(0, called.shape[1] - 1)]
        return float((names[called] == data.cells["cell_type"].to_numpy()).mean())

    start = {"signatures": "relative", "log": True, "bandwidth": 3}
    best = best_sainsc_setting(lambda setting: agreement(**setting), start, list(start))
    return agreement(**best), best
