"""The public data sets as AnnData, SpatialData and DataFrames."""

from __future__ import annotations

import re
import zipfile
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ... import io
from .files import fetch

if TYPE_CHECKING:
    from spatialdata import SpatialData

KIDNEY_TYPES = ("PT", "TAL", "DCT", "ENDO", "VSM", "CCD", "IMMUNE", "PODS", "UROTHELIUM")
TUMOUR_TYPES = ("CD8", "FoxP3", "CD68")
CREDIT = "credit"

_CLOUD_FILE = re.compile(rf"PointClouds/TumourT_C({'|'.join(TUMOUR_TYPES)})10NNCodensitySample(\d+)RipsMax1\.txt$")
_VIPOND = "Vipond et al. 2021"
_QIAN = "Qian et al. 2020"


def stereoseq_brain() -> SpatialData:
    """Load 150 × 150 µm of a mouse brain on a Stereo-seq chip (Chen et al. 2022; 0.4 MB).

    Returns
    -------
    A :class:`~spatialdata.SpatialData` as from :func:`topocell.io.read_transcripts`: ``points["transcripts"]`` has
    131,002 molecules on 300 × 300 spots of 0.5 µm, without labels. ``attrs["credit"]`` names the authors.

    Examples
    --------
    >>> import topocell as tc
    >>> len(tc.datasets.stereoseq_brain()["transcripts"])  # doctest: +SKIP
    77634
    """
    sdata = io.read_transcripts(fetch("stereoseq-brain/SS200000135TL_D1_bin1_small.gem.gz"))
    sdata.attrs[CREDIT] = "Chen et al. 2022"
    return sdata


def iss_hippocampus() -> SpatialData:
    """Load a mouse hippocampus (CA1) by in situ sequencing (Qian et al. 2020; 1.2 MB).

    :func:`iss_profiles` is the reference that goes with it.

    Returns
    -------
    A :class:`~spatialdata.SpatialData` as from :func:`topocell.io.read_transcripts`: ``points["transcripts"]`` has
    72,336 molecules of 92 genes, in pixels. ``attrs["credit"]`` names the authors.

    Examples
    --------
    >>> import topocell as tc
    >>> len(tc.datasets.iss_hippocampus()["transcripts"])  # doctest: +SKIP
    72336
    """
    sdata = io.read_transcripts(fetch("iss-hippocampus/spots.csv"))
    sdata.attrs[CREDIT] = _QIAN
    return sdata


def iss_profiles() -> pd.DataFrame:
    """Load the mean single-cell counts of the genes of :func:`iss_hippocampus` (Qian et al. 2020; 0.1 MB).

    Returns
    -------
    92 genes × 71 fine classes, such as ``"Astro.1"`` and ``"PC.CA1.2"``. ``attrs["credit"]`` names the authors.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.datasets.iss_profiles().shape  # doctest: +SKIP
    (92, 71)
    """
    return _profiles(pd.read_csv(fetch("iss-hippocampus/class_mean_counts.csv"), index_col=0), _QIAN)


def kidney_profiles() -> pd.DataFrame:
    """Load the mouse kidney profiles behind the TopACT paper's synthetic tissue (Benjamin et al. 2024; 6.3 MB).

    Returns
    -------
    Mean counts of 26,917 genes × 9 types: PT (proximal tubule), TAL (thick ascending limb), DCT (distal convoluted
    tubule), ENDO (endothelium), VSM (vascular smooth muscle), CCD (cortical collecting duct), IMMUNE, PODS
    (podocytes) and UROTHELIUM. ``attrs["credit"]`` names the authors.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.datasets.kidney_profiles().shape  # doctest: +SKIP
    (26917, 9)
    """
    means = {name: np.loadtxt(fetch(f"kidney-profiles/{name}-average.txt")) for name in KIDNEY_TYPES}
    genes = fetch("kidney-profiles/genes.txt").read_text(encoding="utf-8").splitlines()
    return _profiles(pd.DataFrame(means, index=genes), "Benjamin et al. 2024")


def tumour_clouds() -> AnnData:
    """Load 212 clouds of immune cells from a tumour's histology (Vipond et al. 2021; 1.8 MB).

    Each cloud is one small region with cells of one type: 65 of CD8, 74 of FoxP3 and 73 of CD68. The authors scaled
    the coordinates so that radii and codensities from 0 to 1 are the range of interest.

    Returns
    -------
    An :class:`~anndata.AnnData` with one row a cell and no genes:

    - ``obsm["spatial"]``: x and y within the cloud. Clouds overlap, so always group by ``"cloud"``.
    - ``obs["cloud"]``: the type and the authors' sample number, such as ``"CD8_12"``.
    - ``obs["cell_type"]``: ``"CD8"``, ``"FoxP3"`` or ``"CD68"``.
    - ``obs["codensity"]``: the published codensity, from ten neighbours.
    - ``uns["credit"]``: the authors.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.datasets.tumour_clouds().obs["cloud"].nunique()  # doctest: +SKIP
    212
    """
    with zipfile.ZipFile(fetch("tumour-immune/ExampleSmallSamples.zip")) as archive:
        files = [match for name in archive.namelist() if (match := _CLOUD_FILE.search(name))]
        files.sort(key=lambda match: (TUMOUR_TYPES.index(match[1]), int(match[2])))
        clouds = [np.loadtxt(archive.read(match.string).splitlines(), skiprows=4, ndmin=2) for match in files]
    rows = np.concatenate(clouds)
    cloud = np.repeat(np.arange(len(clouds)), [len(points) for points in clouds])
    obs = pd.DataFrame(
        {
            "cloud": pd.Categorical.from_codes(cloud, [f"{match[1]}_{match[2]}" for match in files]),
            "cell_type": pd.Categorical([match[1] for match in files], TUMOUR_TYPES)[cloud],
            "codensity": rows[:, 2],
        }
    )
    return _tumour_cells(obs, rows[:, :2])


def tumour_region() -> AnnData:
    """Load the 15,724 immune cells of one large, partly hypoxic tumour region (Vipond et al. 2021; 0.4 MB).

    Returns
    -------
    An :class:`~anndata.AnnData` with one row a cell and no genes:

    - ``obsm["spatial"]``: x and y.
    - ``obs["cell_type"]``: ``"CD8"``, ``"FoxP3"`` or ``"CD68"``.
    - ``obs["PanCK"]``, ``obs["CAIX"]``, ``obs["Pimo"]`` and ``obs["Necrosis"]``: whether the cell lies in an area
      of tumour (pan-cytokeratin), of either stain for hypoxia, or of necrosis.
    - ``uns["credit"]``: the authors.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.datasets.tumour_region().n_obs  # doctest: +SKIP
    15724
    """
    table = pd.read_csv(fetch("tumour-immune/LargeHypoxicRegion.csv"))
    areas = {name.rstrip("+"): table[name].astype(bool) for name in ("PanCK+", "CAIX+", "Pimo+", "Necrosis")}
    obs = pd.DataFrame({"cell_type": pd.Categorical(table["Celltype"], TUMOUR_TYPES), **areas})
    return _tumour_cells(obs, table[["x", "y"]].to_numpy())


def flow_mouse() -> AnnData:
    """Load 19,225 mouse immune cells by flow cytometry, with their gates (Van Gassen et al. 2015; 1.6 MB).

    The values are as recorded: call :func:`topocell.pp.compensate` and :func:`topocell.pp.arcsinh` next.

    Returns
    -------
    An :class:`~anndata.AnnData` of events × 11 markers, among them the dead-cell stain ``l/d``, with

    - ``obs["gate"]``: the authors' gates. 5,554 events are in none, and are ``"Unlabeled"``.
    - ``uns["credit"]``: the authors.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.datasets.flow_mouse().shape  # doctest: +SKIP
    (19225, 11)
    """
    markers = ["GFP", "CD8", "l/d", "Qdot 605-A", "TCRyd", "CD45", "TCRb", "NK1/1", "CD4", "CD19", "CD3"]
    adata = io.read_cytometry({"mouse": fetch("flow-mouse/not_preprocessed.fcs")}, markers=markers)
    adata.obs["gate"] = pd.Categorical(pd.read_csv(fetch("flow-mouse/gating_result.csv"), header=None)[0])
    adata.uns[CREDIT] = "Van Gassen et al. 2015"
    return adata


def _profiles(means: pd.DataFrame, credit: str) -> pd.DataFrame:
    profiles = means.rename_axis(index="gene", columns="cell_type")
    profiles.attrs[CREDIT] = credit
    return profiles


def _tumour_cells(obs: pd.DataFrame, xy: np.ndarray) -> AnnData:
    obs.index = obs.index.astype(str)
    adata = AnnData(obs=obs, uns={CREDIT: _VIPOND})
    adata.obsm["spatial"] = np.ascontiguousarray(xy)
    return adata
