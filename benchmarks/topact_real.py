"""TopACT on real slides: agreement beside Sainsc, negative controls, and what each part of the model is worth.

    python benchmarks/topact_real.py agreement | controls | ablation

TOPOCELL_DATA names the folder of public data. Each sub-command prints a Markdown table.
"""

import argparse
import logging
import sys
import time
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pandas as pd
import topact_data as sets
from scipy.spatial import cKDTree
from topact_data import as_slide, percent, print_table
from topact_peers import sainsc_agreement

import topocell as tc
from topocell._spots.constants import CONSTANTS

LABELLED = {
    "Xenium pancreas": sets.xenium_pancreas,
    "Visium HD kidney": sets.visiumhd_kidney,
    "ISS hippocampus": sets.iss_hippocampus,
    "ISS, 71 classes": sets.iss_classes,
    "MERFISH ileum": sets.merfish_ileum,
}
# The constants that switch each part off.
ABLATIONS = {
    "The whole model": {},
    "No learning of profiles": {"prior": 1e9, "novelty": np.inf},
    "No spares": {"novelty": np.inf},
    "No anchor": {"anchor": 0},
    "No platform factors": {"platform": 0},
    "Whole platform factors": {"platform": 1},
    "No damping": {"damping": 0},
    "No sparsity": {"sparsity": 1},
    "One radius": {"narrowing": 1},
    "No help for small cells": {"boldness": 1, "rarity": 0},
    "No ties": {"tie": 0},
    "No prior for having no type": {"no_type": np.inf},
}


def labelled(data, **options):
    return tc.tl.topact(data.sdata, data.reference, n_jobs=1, copy=True, **options)


def scored(result, data):
    return tc.tl.score_labels(result, data.cells, rename=data.renaming)


def molecules_of(data):
    frame = pd.DataFrame(data.sdata.points["transcripts"].compute())
    return frame[[name for name in ("x", "y", "gene", "count") if name in frame]].copy()


def merged_calibration_error(result, data):
    """As `tl.score_labels` has it, but with the probabilities of merged types summed."""
    spots = result["topact"]
    nearest = cKDTree(spots.obsm["spatial"]).query(data.cells[["x", "y"]])[1]
    radii, obs = spots.uns["topact"]["radii"], spots.obs.iloc[nearest]
    matrices = np.asarray(spots.obsm["topact_confidence"])
    rows = matrices[nearest, np.searchsorted(radii, obs["topact_radius"].fillna(radii[0]))]
    names = [data.renaming.get(name, name) for name in spots.uns["topact"]["cell_types"]]
    merged = pd.DataFrame(rows.T.astype(float), names).groupby(level=0).sum().T
    errors = merged.max(axis=1) - (merged.idxmax(axis=1) == data.cells["cell_type"].to_numpy())
    return errors.groupby((10 * merged.max(axis=1)).clip(upper=9).astype(int)).sum().abs().sum() / len(errors)


def agreement():
    """Agreement with another method's labels, at the cells' centroids."""
    rows = []
    for title, load in LABELLED.items():
        data = load()
        result = labelled(data)
        start = time.perf_counter()
        labelled(data)
        seconds, scores, record = time.perf_counter() - start, scored(result, data), result["topact"].uns["topact"]
        theirs, setting = sainsc_agreement(data, record["grid"]["spot_size"])
        rows.append(
            {
                "Data": title,
                "Cells": f"{scores.n:,}",
                "Agreement": percent(scores.accuracy),
                "Balanced": percent(scores.balanced_accuracy),
                "Unassigned": percent(scores.unassigned),
                "Calibration error": f"{scores.calibration_error:.2f} ({merged_calibration_error(result, data):.2f})",
                "`refine=False`": percent(scored(labelled(data, refine=False), data).accuracy),
                "Sainsc": percent(theirs),
                "Seconds": f"{seconds:.1f}",
            }
        )
        print(title, setting, record["slide"], record["radii"], file=sys.stderr)
    print_table(rows)


def halves(data, seeds):
    """The agreement between the labels of two random halves of the rows, where both have one."""
    molecules, shares = molecules_of(data), []
    for seed in seeds:
        first, labels = np.random.default_rng(seed).random(len(molecules)) < 0.5, []
        for rows in (first, ~first):
            spots = labelled(data._replace(sdata=as_slide(molecules[rows])))["topact"]
            labels.append(spots.obs["topact"].astype(str).set_axis(pd.MultiIndex.from_arrays(spots.obsm["spatial"].T)))
        both = pd.concat(labels, axis=1, keys=[0, 1]).replace("unassigned", None).dropna()
        shares.append((both[0] == both[1]).mean())
    return np.array(shares)


def sure_of_a_twin(data, name):
    """The share of spots that are sure of one half of a type whose cells are split at random."""
    cells = data.reference.copy()
    types = cells.obs["cell_type"].astype(str)
    cells.obs["cell_type"] = types.mask((types == name) & (np.random.default_rng(0).random(len(types)) < 0.5), "twin")
    obs = labelled(data._replace(reference=cells))["topact"].obs
    return (obs["topact_candidate"].isin([name, "twin"]) & (obs["topact_score"] > 0.7)).mean()


def labelled_share(data):
    return (labelled(data)["topact"].obs["topact"] != "unassigned").mean()


def controls():
    """Inputs in which the model must find nothing."""
    rows, slides = (
        [],
        {title: load() for title, load in (LABELLED | {"Stereo-seq brain": sets.stereoseq_brain}).items()},
    )
    for title, data in slides.items():
        molecules = molecules_of(data)
        molecules["gene"] = np.random.default_rng(0).permutation(molecules["gene"].to_numpy())
        rows.append(
            (f"{title}, genes shuffled: spots labelled", labelled_share(data._replace(sdata=as_slide(molecules))))
        )
    brain, iss, ileum = (slides[title] for title in ("Stereo-seq brain", "ISS hippocampus", "MERFISH ileum"))
    wrong = {
        "Stereo-seq brain, kidney": brain._replace(reference=sets.kidney_profiles()),
        "ISS hippocampus, kidney": iss._replace(reference=sets.kidney_profiles()),
        "Xenium pancreas, brain": slides["Xenium pancreas"]._replace(reference=brain.reference),
        "MERFISH ileum, brain": ileum._replace(reference=brain.reference),
        "MERFISH ileum, pancreas": ileum._replace(reference=slides["Xenium pancreas"].reference),
    }
    rows += [(f"{title} reference: spots labelled", labelled_share(data)) for title, data in wrong.items()]
    for title, data in (("ISS hippocampus", iss), ("Stereo-seq brain", brain)):
        worst = max(sure_of_a_twin(data, name) for name in data.reference.obs["cell_type"].unique())
        rows.append((f"{title}, each type split in turn: most spots sure of a twin", worst))
    shares = halves(brain, range(1000, 1010))
    rows += [("Stereo-seq brain: spots labelled", labelled_share(brain))]
    rows += [("Its halves agree: mean of 10 splits", shares.mean()), ("Its halves agree: worst split", shares.min())]
    print_table({"Control": title, "%": percent(share)} for title, share in rows)


def ablation():
    """Agreement (balanced) with each part switched off."""
    slides, brain, rows = {title: load() for title, load in LABELLED.items()}, sets.stereoseq_brain(), []
    whole, corner = slides["Xenium pancreas"], "x >= 3900 and y >= 1400"
    part = whole._replace(sdata=as_slide(molecules_of(whole).query(corner)), cells=whole.cells.query(corner))
    slides = {"Xenium pancreas": whole, "A corner of it": part} | slides
    users = [
        module
        for name, module in sys.modules.items()
        if name.startswith("topocell._spots") and hasattr(module, "CONSTANTS")
    ]
    for title, changes in ABLATIONS.items():
        with ExitStack() as stack:
            for module in users:
                stack.enter_context(mock.patch.object(module, "CONSTANTS", CONSTANTS._replace(**changes)))
            scores = {name: scored(labelled(data), data) for name, data in slides.items()}
            row = {name: f"{percent(own.accuracy)} ({100 * own.balanced_accuracy:.0f})" for name, own in scores.items()}
            rows.append(
                {"Model": title} | row | {"Stereo-seq halves": percent(halves(brain, range(1000, 1003)).mean())}
            )
        print(rows[-1], file=sys.stderr)
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    benchmarks = {function.__name__: function for function in (agreement, controls, ablation)}
    parser.add_argument("benchmark", choices=benchmarks)
    chosen = benchmarks[parser.parse_args().benchmark]
    logging.getLogger("topocell").setLevel(logging.ERROR)
    tc.tl.topact(tc.datasets.synthetic_tissue(size=60), tc.datasets.made_up_profiles())  # imports and compiles
    chosen()
