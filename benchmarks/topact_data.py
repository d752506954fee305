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
PANCREAS_CLASSES = {
    "acinar": ["Acinar"],
    "ductal": ["Pancreatic ductal cell"],
    "endocrine": ["Pancreatic A cell", "Pancreatic D cell", "Type B pancreatic cell"],
    "endothelial": ["Endothelial"],
    "fibroblast": ["Fibroblast"],
    "macrophage": ["Dendritic cell", "Macrophage", "Monocyte", "Neutrophil", "Plasmacytoid dendritic cell"],
    "mast": ["Mast cell"],
    "mural": ["Mesenchymal cell"],
    "plasma/B": ["B cell", "Plasmablast"],
    "T cell": ["NK cell", "T cell CD4", "T cell CD8", "T cell regulatory"],
}
KIDNEY_REGIONS = {
    "connecting/collecting": [
        "Connecting tubule",
        "Principal cell",
        "Type A intercalated cell",
        "Type B intercalated cell",
    ],
    "glomerulus": ["Glomerular endothelium", "Mesangial cell", "Podocyte"],
    "proximal tubule": [
        "Distinct proximal tubule A",
        "Distinct proximal tubule B",
        "Proliferating proximal tubule",
        "Proximal tubule",
    ],
    "thick ascending limb": ["Thick ascending limb of Loop of Henle"],
}
HIPPOCAMPUS_FAMILIES = {
    "Astro": "astrocyte",
    "Endo": "vascular",
    "Oligo": "oligodendrocyte",
    "PC": "pyramidal",
    "Vsmc": "vascular",
}


class RealSet(NamedTuple):
    sdata: SpatialData
    reference: anndata.AnnData | pd.DataFrame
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
def kidney_reference(shared_genes=1):
    return tc.datasets.synthetic_reference(kidney_profiles(), shared_genes=shared_genes, rng=12345)


def brain_reference():
    return anndata.read_h5ad(data_path("brain-reference/zeisel2015_550cells_allgenes.h5ad"))


def iss_hippocampus():
    """In situ sequencing with pciSeq's cells (Qian et al. 2020), against a reference from another platform."""
    cells = pd.read_parquet(data_path("iss-hippocampus/cells.parquet")).query("broad_class not in ('Zero', 'other')")
    cells = cells[["x", "y"]].assign(cell_type=cells["broad_class"].astype(str))
    return RealSet(
        tc.io.read_transcripts(data_path("iss-hippocampus/spots.csv")), brain_reference(), cells, BRAIN_CLASSES
    )


def iss_classes():
    """The same slide against its own 71 classes, scored by broad type."""
    profiles, others = (
        pd.read_csv(data_path("iss-hippocampus/class_mean_counts.csv"), index_col=0),
        ("Choroid", "Eryth", "Microglia"),
    )
    families = {name: name.split(".")[0] for name in profiles}
    renaming = {
        name: HIPPOCAMPUS_FAMILIES.get(family, "interneuron")
        for name, family in families.items()
        if family not in others
    }
    return iss_hippocampus()._replace(reference=profiles, renaming=renaming)


def as_slide(molecules):
    molecules = molecules.reset_index(drop=True).astype({"x": float, "y": float, "gene": "category"})
    return SpatialData(points={"transcripts": PointsModel.parse(molecules, feature_key="gene")})


def _with_profiles(folder, cells, classes):
    molecules = pd.read_parquet(data_path(f"{folder}/molecules.parquet")).drop(columns="cell", errors="ignore")
    cells = cells.dropna(subset="label")
    return RealSet(
        as_slide(molecules),
        pd.read_parquet(data_path(f"{folder}/profiles.parquet")),
        cells[["x", "y"]].assign(cell_type=cells["label"].astype(str).replace("tumour", "ductal")),
        {name: merged for merged, names in classes.items() for name in names},
    )


def xenium_pancreas():
    """A Xenium section (10x Genomics) with model-labelled cells, against CosMx profiles (NanoString)."""
    cells = pd.read_parquet(data_path("xenium-pancreas/cells.parquet")).query("label != 'mixed'")
    return _with_profiles("xenium-pancreas", cells, PANCREAS_CLASSES)


def visiumhd_kidney():
    """Visium HD bins of 8 µm (10x Genomics) with model-labelled regions, against CosMx profiles (NanoString)."""
    bins = pd.read_parquet(data_path("visiumhd-kidney/bins.parquet"))
    return _with_profiles(
        "visiumhd-kidney", bins.query("label not in ('unclear', 'distal convoluted')"), KIDNEY_REGIONS
    )


def stereoseq_brain():
    """A crop of a Stereo-seq chip (Chen et al. 2022), which has no labels."""
    return RealSet(
        tc.io.read_transcripts(next(data_path("stereoseq-brain").glob("*.gem.gz"))), brain_reference(), None, {}
    )


def merfish_ileum():
    """MERFISH with Baysor's cells (Petukhov et al. 2022): one half of the section is the reference for the other."""
    molecules = pd.read_parquet(data_path("merfish-ileum/transcripts.parquet"))
    reference = anndata.read_h5ad(data_path("merfish-ileum/pseudo_reference_same_section.h5ad"))
    cells = pd.read_parquet(data_path("merfish-ileum/cells.parquet")).query("y >= 4700 and cell_type != 'Removed'")
    cells = cells[["x", "y"]].assign(cell_type=cells["cell_type"].astype(str))
    return RealSet(as_slide(molecules), reference[reference.obs["y"] < 4700].copy(), cells, {})


def print_table(rows):
    table = pd.DataFrame(rows).fillna("")
    for line in [table.columns, ["---"] * table.shape[1], *table.to_numpy()]:
        print("|", " | ".join(map(str, line)), "|")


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
