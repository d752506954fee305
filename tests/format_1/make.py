"""Make `results.tar.xz` from simulated data. Run this with topocell 0.1.0, the last release of format 1."""

import os
import shutil
import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from skimage.draw import disk
from spatialdata import SpatialData
from spatialdata.models import PointsModel

import topocell as tc
from topocell._cli import main

AXES = {"radii": np.linspace(0, 40, 8), "codensities": np.linspace(0, 60, 8)}
PROFILES = pd.DataFrame(
    1 + 12 * np.repeat(np.eye(3), 8, axis=0), [f"g{i}" for i in range(24)], ["PT", "PODS", "IMMUNE"]
)


def tissue():
    """A glomerulus in a ring of five immune cells, as a table of bins."""
    types = np.zeros((64, 64), int)
    types[disk((32, 32), 11)] = 1
    for angle in 2 * np.pi * np.arange(5) / 5:
        types[disk((32 + 21 * np.sin(angle), 32 + 21 * np.cos(angle)), 5.5)] = 2
    counts = np.random.default_rng(0).poisson((1.2 * PROFILES / PROFILES.sum()).to_numpy().T[types.ravel()])
    places = np.indices(types.shape)[::-1].reshape(2, -1).T.astype(float)
    return anndata.AnnData(csr_matrix(counts, dtype=np.float32), var=PROFILES[[]], obsm={"spatial": places})


def slide():
    bins = tissue()
    counts = bins.X.tocoo()
    rows = pd.DataFrame(bins.obsm["spatial"][counts.row], columns=["x", "y"])
    rows = rows.assign(gene=pd.Categorical(bins.var_names[counts.col]), count=counts.data)
    return SpatialData(points={"transcripts": PointsModel.parse(rows, feature_key="gene")})


def write_results():
    tc.tl.topact(sdata := slide(), PROFILES, radii=[2, 4])
    tc.tl.cells(sdata)
    tc.tl.nearest_distance(sdata)
    tc.tl.patches(sdata, around="PODS", size=56, n_background=0)
    tc.tl.patch_counts(sdata)
    tc.tl.ring_profile(sdata, cell_type="IMMUNE")
    tc.tl.mph_landscape(sdata, cell_type="IMMUNE", regions="patches", **AXES)
    tc.get.cohort_table(sdata).to_csv("patches.csv", index=False)
    tc.tl.fixed_bins(sdata, PROFILES, size=8)
    sdata.write("study.zarr")

    tc.tl.topact(slide(), PROFILES, radii=[2, 4], store="streamed.zarr")
    tc.tl.topact(bins := tissue(), PROFILES, radii=[2, 4])
    bins.write_h5ad("bins.h5ad")

    cells = np.random.default_rng(0).poisson(np.repeat(PROFILES.to_numpy().T, 20, axis=0))
    cells = anndata.AnnData(cells, {"cell_type": np.repeat(PROFILES.columns, 20)}, PROFILES[[]])
    for classifier in ("multinomial", "svm"):
        tc.tl.train_classifier(cells, classifier=classifier).save(f"{classifier}.npz")

    clouds = tc.datasets.point_cloud(["ring", "disc"], n_points=30, n_clouds=3)
    tc.tl.mph_landscape(clouds, groupby="cloud", **AXES)
    tc.tl.landscape_test(clouds, "kind", n_permutations=99)
    tc.tl.landscape_null(clouds, n_draws=3)
    clouds.write_h5ad("clouds.h5ad")
    main(
        [
            "landscapes",
            "clouds.h5ad",
            "--groupby",
            "cloud",
            "--radii",
            "0",
            "40",
            "4",
            "--codensities",
            "0",
            "60",
            "4",
            "-o",
            "loops.h5ad",
        ],
        standalone_mode=False,
    )
    page = Path("loops.html")
    page.write_text("".join(line for line in page.read_text("utf-8").splitlines(True) if "base64" not in line), "utf-8")

    centres = np.repeat([[4, 0, 0], [0, 4, 0], [0, 4, 4]], [170, 110, 20], axis=0)
    intensities = 150 * np.sinh(np.random.default_rng(0).normal(centres, 0.3))
    pd.DataFrame(intensities.round(1), columns=["CD3", "CD19", "CD34"]).to_csv("events.csv", index=False)
    events = tc.io.read_cytometry("events.csv")
    tc.pp.arcsinh(events, cofactor=150)
    tc.tl.tops(events)
    tc.tl.rare_populations(events)
    tc.tl.xshift(events, layer="tops")
    tc.tl.xshift_layout(events)
    tc.tl.tsne_kmeans(events, n_clusters=3)
    tc.tl.mapper(events, resolution=4)
    tc.tl.marker_correlation(events)
    tc.tl.rank_markers(events, "population")
    tc.tl.marker_panel(events, "population", "0")
    events.write_h5ad("events.h5ad")


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("results")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_results()
        shutil.make_archive(str(archive), "xztar", owner="root", group="root")
