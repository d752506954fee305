"""Repeat the classification of immune cell types in Vipond et al. 2021 from exact landscapes.

    python benchmarks/landscapes_tumour.py

TOPOCELL_DATA names the folder of public data.
"""

import os
import sys
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline

import topocell as tc

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from landscapes import landscape_data as data

PUBLISHED = {("CD68", "FoxP3"): 0.873, ("CD8", "FoxP3"): 0.754, ("CD8", "CD68"): 0.639, ("CD8", "CD68", "FoxP3"): 0.631}


def accuracy(features, labels):
    """The mean over 100 splits of 80 to 20, with the PCA fitted on each training set alone."""
    # Turning the clouds into the space that they span changes no PCA, and makes each one quick.
    rotated = np.linalg.qr(features.T, mode="r").T
    model = make_pipeline(PCA(3, svd_solver="full"), LinearDiscriminantAnalysis())
    return cross_val_score(model, rotated, labels, cv=ShuffleSplit(100, test_size=0.2, random_state=0)).mean()


def exact_features(study, max_edge):
    axis = data.TUMOUR_AXIS
    tc.tl.mph_landscape(study, groupby="cloud", function="f", radii=axis, codensities=axis, max_edge=max_edge)
    return tc.get.landscapes(study, k=1).X


if __name__ == "__main__":
    clouds = data.tumour_clouds(Path(os.environ["TOPOCELL_DATA"]))
    study, labels = data.tumour_table(clouds), np.array([cloud.cell_type for cloud in clouds])
    sources = {
        "Their landscapes": np.array([cloud.published[0].ravel() for cloud in clouds]),
        "Exact, `max_edge=1`": exact_features(study, 1),
        "Exact, all edges": exact_features(study, None),
    }
    print(f"| Cell types | Published | {' | '.join(sources)} |\n|---|{'--:|' * 4}")
    for types, published in PUBLISHED.items():
        rows = np.isin(labels, types)
        scores = " | ".join(f"{accuracy(features[rows], labels[rows]):.3f}" for features in sources.values())
        print(f"| {', '.join(types)} | {published:.3f} | {scores} |")
