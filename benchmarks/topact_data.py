"""The data and the peer that TopACT's benchmarks share. TOPOCELL_DATA names the folder of public data."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
from spatialdata import SpatialData
from spatialdata.models import PointsModel

import topocell as tc

KIDNEY_TYPES = ["PT", "TAL", "DCT", "ENDO", "VSM", "CCD", "IMMUNE", "PODS", "UROTHELIUM"]
BRAIN_CLASSES = {
    "astrocytes_ependymal": "astrocyte",
    "endothelial-mural": "vascular",
    "interneurons": "interneuron",
    "oligodendrocytes": "oligodendrocyte",
    "pyramidal CA1": "pyramidal",
    "pyramidal SS": "pyramidal",
}


class RealSet(NamedTuple):
    sdata: SpatialData
    reference: anndata.AnnData
    cells: pd.DataFrame  # x, y and another method's cell_type
    renaming: dict  # from the reference's types to those of `cells`


def data_path(name):
    return Path(os.environ["TOPOCELL_DATA"], name)


@cache
def kidney_profiles():
    """Mean counts of 26,917 genes in nine types (Benjamin et al. 2024)."""
    folder = data_path("kidney-profiles")
    columns = {name: np.loadtxt(folder / f"{name}-average.txt") for name in KIDNEY_TYPES}
    return pd.DataFrame(columns, index=(folder / "genes.txt").read_text().split())


@cache
def kidney_reference():
    return tc.datasets.synthetic_reference(kidney_profiles(), rng=12345)


def brain_reference():
    return anndata.read_h5ad(data_path("brain-reference/zeisel2015_550cells_allgenes.h5ad"))


def iss_hippocampus():
    """In situ sequencing with pciSeq's cells (Qian et al. 2020), against a reference from another platform."""
    cells = pd.read_parquet(data_path("iss-hippocampus/cells.parquet")).query("broad_class not in ('Zero', 'other')")
    cells = cells[["x", "y"]].assign(cell_type=cells["broad_class"].astype(str))
    return RealSet(
        tc.io.read_transcripts(data_path("iss-hippocampus/spots.csv")), brain_reference(), cells, BRAIN_CLASSES
    )


def merfish_ileum():
    """MERFISH with Baysor's cells (Petukhov et al. 2022): one half of the section is the reference for the other."""
    molecules = pd.read_parquet(data_path("merfish-ileum/transcripts.parquet"))
    sdata = SpatialData(points={"transcripts": PointsModel.parse(molecules, feature_key="gene")})
    reference = anndata.read_h5ad(data_path("merfish-ileum/pseudo_reference_same_section.h5ad"))
    cells = pd.read_parquet(data_path("merfish-ileum/cells.parquet")).query("y >= 4700 and cell_type != 'Removed'")
    cells = cells[["x", "y"]].assign(cell_type=cells["cell_type"].astype(str))
    return RealSet(sdata, reference[reference.obs["y"] < 4700].copy(), cells, {})


def marker_signatures(profiles, n_genes=1700):
    """The profiles on the genes that most set a type apart, which is what Sainsc is given."""
    return profiles.loc[tc.tl.train_classifier(profiles, n_top_genes=n_genes).genes]


def run_sainsc(molecules, signatures, *, bandwidth=4, n_threads=1, log=False):
    """Return Sainsc's (y, x) raster of column numbers of `signatures`, -1 for none."""
    from sainsc import LazyKDE

    slide = LazyKDE.from_dataframe(molecules, n_threads=n_threads)
    slide.gaussian_kernel(bandwidth)
    slide.assign_celltype(signatures[signatures.index.isin(slide.genes)], log=log)
    return slide.celltype_map.T
