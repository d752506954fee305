"""`tl.cells` against published cells, simulations, negative controls and BOMS.

    python benchmarks/cells.py real | given | scale [--copies N] | simulated [--repeats N]
    python benchmarks/cells.py peer --python PYTHON_WITH_BOMS

TOPOCELL_DATA names the folder of public data. Each sub-command prints Markdown tables.
"""

import argparse
import logging
import os
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import spatialdata
import topact_data as sets
from geopandas import GeoDataFrame
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from spatialdata.models import ShapesModel
from threadpoolctl import threadpool_limits
from topact_data import as_slide, data_path, print_table
from topact_real import labelled, molecules_of

import topocell as tc

# The loader, the folder, the column of types, its values that are no type, and the least y that is scored.
REAL = {
    "Xenium pancreas": (sets.xenium_pancreas, "xenium-pancreas", "label", ["mixed"], -np.inf),
    "ISS hippocampus": (sets.iss_hippocampus, "iss-hippocampus", "broad_class", ["Zero", "other"], -np.inf),
    "MERFISH ileum": (sets.merfish_ileum, "merfish-ileum", "cell_type", ["Removed"], 4700),
}
RARE = ["IMMUNE", "PODS", "UROTHELIUM"]
REALISTIC = {"uneven_depth": 0.4, "gaps": 0.3, "size_spread": 0.3, "variation": 0.7}
REALISTIC |= {"platform_effect": 0.5, "ambient": 0.15, "diffusion": 1}
EPITHELIAL = ["EPCAM", "KRT7", "CFTR", "AMY2A", "TM4SF4", "FXYD2", "MET", "GPRC5A", "MALL"]
MARKERS = {
    "fibroblast": ["PDGFRA", "FBLN1", "SFRP2", "VCAN", "THBS2", "FBN1", "ASPN", "C7"],
    "T cell": ["CD3D", "CD3E", "TRAC", "IL7R", "CD2", "CD8A", "PTPRC"],
    "macrophage": ["CD68", "CD163", "MS4A6A", "AIF1", "MPEG1", "CD14"],
    "endothelial": ["PECAM1", "VWF", "CD34", "EGFL7"],
    "mural": ["MYH11", "ACTA2", "PDGFRB", "RERGL"],
    "mast": ["KIT", "CPA3", "MS4A2"],
    "plasma/B": ["MZB1", "CD79A", "MS4A1"],
}


def published(title):
    _, folder, column, untyped, least = REAL[title]
    cells = pd.read_parquet(data_path(f"{folder}/cells.parquet"))
    types = cells[column].astype(object).replace("tumour", "ductal")
    return cells.assign(cell_type=types.mask(types.isin(untyped)))[cells["y"] >= least]


def spacing(cells):
    return np.median(cKDTree(cells[["x", "y"]]).query(cells[["x", "y"]], [2])[0])


def renamed(labels, sdata, renaming):
    """A broader type has a published name if all its members have the same."""
    record, names = sdata["topact"].uns["topact"], {}
    for label, members in zip(record["labels"], record["members"], strict=True):
        own = {renaming.get(name, name) for name in record["cell_types"][members]}
        names[label] = own.pop() if len(own) == 1 else label
    return np.array([names.get(label, label) for label in labels], object)


def calls_of(sdata, renaming):
    cells = sdata["cells"]
    calls = pd.DataFrame(cells.obsm["spatial"], columns=["x", "y"])
    return calls.assign(cell_type=renamed(cells.obs["cell_type"], sdata, renaming))


def matches(near):
    return np.count_nonzero(maximum_bipartite_matching(csr_matrix(near)) >= 0)


def scores(calls, true):
    """One to one, within three quarters of the published cells' spacing. One of those without a type matches any."""
    trees = (cKDTree(cells[["x", "y"]]) for cells in (calls, true))
    pairs = cKDTree.sparse_distance_matrix(*trees, 0.75 * spacing(true), output_type="ndarray")
    theirs = true["cell_type"].to_numpy(object)[pairs["j"]]
    same = pd.isna(theirs) | (theirs == calls["cell_type"].to_numpy(object)[pairs["i"]])
    row = {"Calls ÷ published": round(len(calls) / len(true), 2)}
    for name, kept in (("F1", same), ("F1, types aside", np.ones(len(same), bool))):
        near = csr_matrix((np.ones(kept.sum()), (pairs["i"][kept], pairs["j"][kept])), (len(calls), len(true)))
        row[name] = round(2 * matches(near) / (len(calls) + len(true)), 2)
    return row


def called(data):
    tc.tl.cells(sdata := labelled(data), n_jobs=1)
    return sdata


def other_reference(title, data):
    """The hippocampus has a second reference. Elsewhere, half of the genes of the first stand in for one."""
    if title == "ISS hippocampus":
        return sets.iss_classes().reference
    return data.reference.iloc[::2] if isinstance(data.reference, pd.DataFrame) else data.reference[:, ::2].copy()


def real(_):
    rows, controls = [], []
    for title, (load, *_, least) in (REAL | {"Stereo-seq brain": (sets.stereoseq_brain, None)}).items():
        data = load()
        sdata, molecules = called(data), molecules_of(data)
        obs = sdata["cells"].obs
        if title in REAL:
            true, unassigned = published(title), f"{(obs['cell_type'] == 'unassigned').mean():.0%}"
            calls = calls_of(sdata, data.renaming)
            row = scores(calls[calls["y"] >= least], true)
            rows.append({"Data": title, "Published": f"{len(true):,}"} | row | {"Unassigned": unassigned})
        shuffled = molecules.assign(gene=np.random.default_rng(0).permutation(molecules["gene"].to_numpy()))
        counts = molecules["count"].astype(int) if "count" in molecules else np.ones(len(molecules), int)
        half = molecules.assign(count=np.random.default_rng(0).binomial(counts, 0.5)).query("count > 0")
        changes = {
            "Half the molecules": data._replace(sdata=as_slide(half)),
            "Another reference": data._replace(reference=other_reference(title, data)),
        }
        noise = data._replace(sdata=as_slide(shuffled))
        for changed in (changes["Half the molecules"], noise):
            changed.sdata.attrs = data.sdata.attrs  # which hold the scale
        row = {name: f"{called(changed)['cells'].n_obs / len(obs) - 1:+.1%}" for name, changed in changes.items()}
        types = called(noise)["cells"].obs["cell_type"]
        typed = f"{(types != 'unassigned').sum()} of {len(types):,}"
        controls.append({"Data": title, "Cells": f"{len(obs):,}"} | row | {"Typed, genes shuffled": typed})
    print_table(rows)
    print_table(controls)


def given(_):
    data, true, rows = sets.xenium_pancreas(), published("Xenium pancreas").set_index("cell"), []
    sdata = labelled(data)
    sdata["borders"] = ShapesModel.parse(
        GeoDataFrame(geometry=shapely.from_wkb(true["boundary_wkb"]), index=true.index)
    )
    for argument in ("nuclei", "segmentation"):
        tc.tl.cells(sdata, **{argument: "borders"}, n_jobs=1)
        cells = sdata["cells"][sdata["cells"].obs["origin"] != "molecules"]
        theirs = true["cell_type"][cells.obs["cell_id"]].to_numpy(object)
        agree = (renamed(cells.obs["cell_type"], sdata, data.renaming) == theirs)[pd.notna(theirs)]
        counts, clean = cells.to_df(), cells.to_df("clean")

        def kept(types, genes, counts=counts, clean=clean, theirs=theirs):
            where = pd.Series(theirs).isin(types).to_numpy(), counts.columns.intersection(genes)
            return np.array([table.loc[where].to_numpy().sum() for table in (clean, counts)])

        own = np.array([kept([name], genes) for name, genes in MARKERS.items()])
        rows.append(
            {
                "Argument": f"`{argument}=`",
                "Given": f"{cells.n_obs:,}",
                "Added": f"{sdata['cells'].n_obs - cells.n_obs:,}",
                "Types agree": f"{agree.mean():.1%}",
                "Epithelial genes kept": f"{np.divide(*kept(MARKERS, EPITHELIAL)):.0%}",
                "KRT7 kept": f"{np.divide(*kept(MARKERS, ['KRT7'])):.0%}",
                "Own markers kept": f"{np.divide(*own.sum(axis=0)):.0%} (least {np.divide(*own.T).min():.0%})",
            }
        )
    print_table(rows)


def simulated(arguments):
    """A rare cell is found, and a call is right, if one of the other kind and the same type lies within 20 spots."""
    profiles, rows = sets.kidney_profiles(), []
    whole, third = (tc.tl.train_classifier(sets.kidney_reference(share)) for share in (1, 1 / 3))
    for title, tissue, classifier, repeats in (
        ("The paper's", {}, whole, arguments.repeats),
        ("Realistic", REALISTIC, third, arguments.repeats),
        ("One type", {"proportions": {"PT": 1}}, whole, 2),
        ("99% one type", {"proportions": {"PT": 0.99, "IMMUNE": 0.01}}, whole, 2),
    ):
        tally = np.zeros(7)
        for seed in range(1000, 1000 + repeats):
            sdata = tc.datasets.synthetic_tissue(profiles, rng=seed, **tissue)
            tc.tl.topact(sdata, classifier, n_jobs=1)
            tc.tl.cells(sdata, n_jobs=1)
            tables = sdata["truth"], sdata["cells"]
            tally[:2] += [table.n_obs for table in tables]
            for name in RARE:
                near = cdist(*(table.obsm["spatial"][table.obs["cell_type"] == name] for table in tables)) <= 20
                tally[2:] += *near.shape, near.any(axis=1).sum(), near.any(axis=0).sum(), matches(near)
        all_true, all_calls, true, calls, found, right, pairs = tally
        row = {
            "Tissue": title,
            "Calls ÷ true": f"{all_calls / all_true:.2f}",
            "Rare: true, called": f"{true:g}, {calls:g}",
        }
        if true and calls:
            row |= {"Recall": f"{found / true:.3f}", "Precision": f"{right / calls:.3f}"}
            row |= {"One to one": f"{pairs / true:.2f}, {pairs / calls:.2f}"}
        rows.append(row)
    print_table(rows)


def scale(arguments):
    """Copies of the pancreas side by side, from a store."""
    data, rows = sets.xenium_pancreas(), []
    molecules = molecules_of(data)
    for copies in (1, 1, arguments.copies):  # the first compiles
        slide = as_slide(pd.concat([molecules.assign(y=molecules["y"] + 1500 * i) for i in range(copies)]))
        with tempfile.TemporaryDirectory() as folder:
            tc.tl.topact(slide, data.reference, store=Path(folder, "a.zarr"), keep_confidence=False, n_jobs=1)
            slide, start = spatialdata.read_zarr(Path(folder, "a.zarr")), time.process_time()
            tracemalloc.start()
            tc.tl.cells(slide, n_jobs=1)
            seconds, (kept, peak) = time.process_time() - start, tracemalloc.get_traced_memory()
            tracemalloc.stop()
        row = {"Molecules": f"{copies * len(molecules):,}", "Cells": f"{slide['cells'].n_obs:,}"}
        rows.append(row | {"CPU seconds": f"{seconds:.1f}", "Peak MB": peak >> 20, "Result MB": kept >> 20})
    print_table(rows[1:])


def boms(python, molecules, bandwidth):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("in.npz", "out.npz")]
        np.savez(files[0], x=molecules["x"], y=molecules["y"], gene=molecules["gene"].cat.codes)
        command = [python, Path(__file__).with_name("cells_peer_boms.py"), *files, str(bandwidth)]
        subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"})
        with np.load(files[1]) as found:
            return found["cell"], float(found["seconds"])


def peer(arguments):
    """BOMS is told the cells' spacing, takes its types from TopACT's labels, and gets its best least size of a cell."""
    rows = []
    for title, (load, *_, least) in REAL.items():
        data, true = load(), published(title)
        molecules = molecules_of(data).query(f"y >= {max(least, -1e9)}")
        molecules = molecules.loc[
            molecules.index.repeat(molecules.pop("count").astype(int) if "count" in molecules else 1)
        ]
        # A square, since the memory of BOMS grows with the square of the number of cells.
        middle = true[["x", "y"]].median()
        reach = np.sort((molecules[["x", "y"]] - middle).abs().max(axis=1))[: arguments.molecules][-1]
        molecules, true = (own[(own[["x", "y"]] - middle).abs().max(axis=1) <= reach] for own in (molecules, true))
        data, true = data._replace(sdata=as_slide(molecules)), true[true["y"] >= least]
        called(data)
        times = [time.process_time()]
        sdata = labelled(data)
        times.append(time.process_time())
        tc.tl.cells(sdata, n_jobs=1)
        ours = np.diff([*times, time.process_time()])
        what = {"Data": title, "Molecules": f"{len(molecules):,}"}
        seconds = f"{ours[1]:.1f} ({ours.sum():.1f} with `tl.topact`)"
        rows.append(
            what | {"Method": "topocell"} | scores(calls_of(sdata, data.renaming), true) | {"CPU seconds": seconds}
        )

        found = tc.get.molecules(sdata)
        found["cell"], seconds = boms(arguments.python, found, spacing(true) / 2)
        found["label"] = renamed(found["label"], sdata, data.renaming)
        calls = found.groupby("cell").agg(
            x=("x", "mean"), y=("y", "mean"), n=("x", "size"), cell_type=("label", lambda own: own.mode()[0])
        )
        best = max((scores(calls[calls["n"] >= n], true) for n in (1, 3, 5, 10, 20, 30, 50)), key=lambda row: row["F1"])
        rows.append(what | {"Method": "BOMS"} | best | {"CPU seconds": f"{seconds:.1f}"})
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (real, given, scale, simulated, peer)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--copies", type=int, default=10)
    parser.add_argument("--python", help="An interpreter that has boms, for peer.")
    parser.add_argument("--molecules", type=int, default=60_000, help="The most of each slide, for peer.")
    arguments = parser.parse_args()
    logging.getLogger("topocell").setLevel(logging.ERROR)
    with threadpool_limits(1):
        parts[arguments.part](arguments)
