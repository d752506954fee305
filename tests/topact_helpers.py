"""Small slides, and the slow definitions that TopACT's kernels must equal."""

from functools import cache

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_matrix
from spatialdata import SpatialData
from spatialdata.models import PointsModel

import topocell as tc

COLUMNS = ["topact", "topact_radius", "topact_score", "topact_candidate", "topact_unknown", "topact_unknown_group"]


@cache
def profiles():
    return tc.datasets.made_up_profiles(200)


@cache
def _reference():
    return tc.datasets.synthetic_reference(profiles(), n_cells=150, proportions=dict.fromkeys(profiles(), 1))


def reference():
    return _reference().copy()


@cache
def _tissue(size, options):
    sdata = tc.datasets.synthetic_tissue(profiles(), size=size, **dict(options))
    frame = pd.DataFrame(sdata.points["transcripts"].compute())
    frame.attrs = {}
    types = sdata.tables["truth"].obs.set_index("cell_id")["cell_type"].astype(str)
    return frame, types.loc[sdata.labels["true_cells"].values.ravel()].to_numpy().reshape(size, size)


def molecules(size=60, **options):
    return _tissue(size, tuple(options.items()))[0].copy()


def truth(size=60, **options):
    return _tissue(size, tuple(options.items()))[1]


def points(frame, npartitions=1, **options):
    frame = frame.reset_index(drop=True)
    return PointsModel.parse(frame, feature_key="gene", npartitions=npartitions, **options)


def slide(frame=None, **options):
    return SpatialData(points={"transcripts": points(molecules() if frame is None else frame, **options)})


def typed(frame=None, against=None, **options):
    """The table of spots of a run."""
    sdata = slide(frame)
    tc.tl.topact(sdata, reference() if against is None else against, **options)
    return sdata.tables["topact"]


def bins(frame):
    """The molecules as an AnnData with one row for each occupied place."""
    places, rows = np.unique(frame[["x", "y"]].to_numpy(float), axis=0, return_inverse=True)
    genes = pd.Categorical(frame["gene"].astype(str))
    counts = csr_matrix((np.ones(len(frame), np.float32), (rows, genes.codes)))
    obs = pd.DataFrame(index=[f"bin{number}" for number in range(len(places))])
    return AnnData(counts, obs, pd.DataFrame(index=genes.categories), obsm={"spatial": places})


def label_map(table, shape):
    """The (y, x) labels of a table on the unit grid, with "" where it has no spot."""
    x, y = np.rint(table.obsm["spatial"]).astype(int).T
    labels = np.full(shape, "", object)
    labels[y, x] = table.obs["topact"].astype(str)
    return labels


def assert_same(first, second, shift=(0, 0), counts=True):
    np.testing.assert_allclose(first.obsm["spatial"] + shift, second.obsm["spatial"], rtol=0, atol=1e-6)
    pd.testing.assert_frame_equal(first.obs[COLUMNS].reset_index(drop=True), second.obs[COLUMNS].reset_index(drop=True))
    np.testing.assert_array_equal(first.obsm["topact_confidence"], second.obsm["topact_confidence"])
    if counts:
        assert list(first.var_names) == list(second.var_names)
        assert (first.X != second.X).nnz == 0


def summed_windows(dense, radius, neighborhood):
    """(y, x, gene) sums of a (y, x, gene) array over the window around each spot, cut at the edge."""
    padded = np.pad(dense, [(radius, radius), (radius, radius), (0, 0)])
    sums = np.zeros(dense.shape)
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            if neighborhood == "square" or dx * dx + dy * dy <= radius * radius:
                sums += padded[radius + dy :, radius + dx :][: dense.shape[0], : dense.shape[1]]
    return sums


def explicit_confidence(predict, dense, radii, neighborhood):
    """(spot, radius, type) from one call of `predict` on every summed window; zero for an empty one."""
    windows = np.stack([summed_windows(dense, r, neighborhood) for r in radii], axis=2).reshape(-1, dense.shape[2])
    filled = windows.sum(axis=1) > 0
    return (predict(np.where(filled[:, None], windows, 1)) * filled[:, None]).reshape(
        dense.shape[0] * dense.shape[1], len(radii), -1
    )


def published_svm(counts, labels):
    """The authors' classifier, as a function from counts to probabilities."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC

    def features(rows):
        return csr_matrix(np.log1p(rows / rows.sum(axis=1, keepdims=True) * 1e5))

    model = CalibratedClassifierCV(make_pipeline(StandardScaler(with_mean=False), LinearSVC(dual=False)))
    model.fit(features(counts), labels)
    return lambda rows: model.predict_proba(features(rows))


def published_rule(confidence, radii, threshold):
    """Each spot's (type number, radius), or (-1, nan)."""
    decided = []
    for matrix in confidence.astype(float):
        passing = [
            (row.argmax(), r) for row, r in zip(matrix, radii, strict=True) if row.max() >= threshold and row.max() > 0
        ]
        decided.append(passing[0] if passing else (-1, np.nan))
    return np.array(decided).T
