"""The data and the peer that TopACT's benchmarks share. TOPOCELL_DATA names the folder of public data."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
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

# Textbook markers that the panels have. The ileum's has few, so some of its lists draw on that section's own clusters.
MARKERS = {
    "Xenium pancreas": {
        "acinar": "AMY2A GATM AQP8 ANPEP",
        "ductal": "KRT7 EPCAM CFTR FXYD2",
        "endocrine": "INS GCG SST CHGA",
        "endothelial": "PECAM1 VWF CD34 CLEC14A",
        "fibroblast": "PDGFRA FBLN1 VCAN SFRP2",
        "macrophage": "CD68 CD163 CD14 AIF1",
        "mast": "KIT CPA3 MS4A2 HPGDS",
        "mural": "MYH11 ACTA2 PDGFRB HIGD1B",
        "plasma/B": "MS4A1 CD79A MZB1 CD19",
        "T cell": "CD3D CD3E TRAC CD2",
    },
    "ISS hippocampus": {
        "astrocyte": "Aldoc Id2",
        "interneuron": "Gad1 Slc6a1 Sst Pvalb Vip",
        "oligodendrocyte": "Plp1 Enpp2 Cryab",
        "pyramidal": "Neurod6 Wfs1 Nrn1 Crym",
    },
    "MERFISH ileum": {
        "B (Follicular, Circulating)": "Ms4a1 Ighd Cd79b Cxcr5",
        "B (Plasma)": "Mzb1 Sdc1 Txndc5 Cd79a",
        "Endothelial": "Adgrf5 Cd34 S1pr1 Scarb1",
        "Enterocyte (Bottom Villus)": "Nlrp6 Lct Plb1 Cps1",
        "Enterocyte (Mid Villus)": "Slc5a1 Slc2a2 Slc51a Maoa",
        "Enterocyte (Top Villus)": "Ada Apob Nt5e",
        "Goblet": "Klk1 Agr3 Tspan13 Ccl9",
        "ICC": "Kit Etv1 Adgrd1",
        "Macrophage + DC": "C1qb C1qc H2-Eb1 Cd14",
        "Myenteric Plexus": "Phox2b Elavl3 Sox10 S100b",
        "Paneth": "Mptx2 Fzd9 Kit",
        "Pericyte": "Cspg4 Rgs4 Nes",
        "Smooth Muscle": "Acta2 Chrm2 Chrm3",
        "Stem + TA": "Lgr5 Mki67 Stmn1 Slc12a2",
        "Stromal": "Vim Cd34 Vcan Thy1",
        "T (CD4+)": "Cd3e Cd4 Il7r Icos",
        "T (CD8+)": "Cd3e Cd8a Cd8b1 Gzmb",
        "Telocyte": "Fzd1 Cd34 Vim",
        "Tuft": "Trpm5 Avil Lrmp",
    },
    "Visium HD kidney": {
        "connecting/collecting": "AQP2 AQP3 CALB1 ATP6V0D2",
        "glomerulus": "NPHS1 NPHS2 PODXL WT1",
        "proximal tubule": "LRP2 CUBN SLC34A1 SLC22A6",
        "thick ascending limb": "UMOD SLC12A1 CLDN16 KCNJ1",
    },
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


def iss_coronal():
    """A whole section of that brain, which has no labels. The 71 classes cover only its hippocampus."""
    molecules = pd.read_parquet(data_path("iss-coronal/molecules.parquet"))
    return RealSet(as_slide(molecules), iss_classes().reference, None, {})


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


def labels_at(spots, cells):
    """The label of the spot that is nearest to each cell."""
    tree = cKDTree(spots.obsm["spatial"], balanced_tree=False, compact_nodes=False)
    return spots.obs["topact"].to_numpy()[tree.query(cells[["x", "y"]])[1]].astype(str)


def percent(share):
    return f"{100 * share:.1f}"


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
