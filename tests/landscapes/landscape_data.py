"""The public point clouds, and small tables, for tests and benchmarks."""

import io
import re
import zipfile
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

ORACLE_CLOUDS = ("big", "small", "noise", "inf", "noloop")
ORACLE_AXIS = np.arange(1.0, 101)
TUMOUR_AXIS = np.linspace(0, 1, 51)


class TumourCloud(NamedTuple):
    cell_type: str
    xy: np.ndarray
    values: np.ndarray
    published: np.ndarray
    n_bins: int  # of RIVET's rounding: 30, but 25 for two clouds


def table(xy, **columns):
    obs = pd.DataFrame(columns, index=pd.RangeIndex(len(xy))).set_axis(np.arange(len(xy)).astype(str))
    return AnnData(obs=obs, obsm={"spatial": np.asarray(xy)})


def from_rivet_layout(landscapes):
    """[k, radius descending, codensity] to [k, codensity, radius]."""
    return landscapes[:, ::-1].transpose(0, 2, 1)


def oracle_cloud(data_dir, name):
    return np.loadtxt(data_dir / "landscape-oracles" / f"{name}pc.txt")


def tumour_clouds(data_dir):
    """The 212 clouds of Vipond et al. 2021, with their codensities and landscapes."""
    clouds = []
    with zipfile.ZipFile(data_dir / "tumour-immune" / "ExampleSmallSamples.zip") as archive:
        for name in sorted(name for name in archive.namelist() if re.search(r"PointClouds/.*\.txt$", name)):
            rows = np.loadtxt(io.BytesIO(archive.read(name)), skiprows=4)
            stem = name.replace("PointClouds", "Landscapes")
            result = next(other for other in archive.namelist() if other.startswith(stem))
            published = from_rivet_layout(np.load(io.BytesIO(archive.read(result))))
            cell_type, n_bins = re.search("CD8|CD68|FoxP3", name)[0], int(re.search(r"H1x(\d+)", result)[1])
            clouds.append(TumourCloud(cell_type, rows[:, :2], rows[:, 2], published, n_bins))
    return clouds


def tumour_table(clouds):
    sizes = [len(cloud.xy) for cloud in clouds]
    return table(
        np.concatenate([cloud.xy for cloud in clouds]),
        cloud=np.repeat(np.arange(len(clouds)), sizes),
        cell_type=pd.Categorical(np.repeat([cloud.cell_type for cloud in clouds], sizes)),
        f=np.concatenate([cloud.values for cloud in clouds]),
    )


def hypoxic_region(data_dir):
    return pd.read_csv(data_dir / "tumour-immune" / "LargeHypoxicRegion.csv")[["x", "y"]].to_numpy()
