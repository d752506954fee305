"""The labelled data of the cytometry benchmarks: public sets found through TOPOCELL_DATA, and simulations.

Each loader returns transformed values (events × markers) and a gate for each event ("" where there is none).
"""

import os
from pathlib import Path

import flowio
import numpy as np
import pandas as pd

import topocell as tc


def _path(name):
    return Path(os.environ["TOPOCELL_DATA"]) / name


def marrow():
    """Bone marrow by flow cytometry (Rundberg Nilsson et al. 2013), with every value above 1024 clipped."""
    table = pd.read_csv(_path("nilsson-rare-clipped/nilsson_rare_clipped1024.csv.gz"))
    values = np.arcsinh(table.drop(columns="label").to_numpy() / 150)
    return np.ascontiguousarray(values, np.float32), np.where(table["label"] == 1, "stem", "")


def samusik():
    """Mouse bone marrow by mass cytometry (Samusik et al. 2016)."""
    table = pd.read_csv(_path("samusik-subset/samusik_01_subset.csv.gz"))
    gates = np.array(["" if np.isnan(label) else f"{label:.0f}" for label in table["label"]])
    return np.ascontiguousarray(table.loc[:, "Ter119":"MHCII"], np.float32), gates


def mouse():
    """Mouse immune cells by flow cytometry (Van Gassen et al. 2015): all 11 fluorescence channels."""
    values = flowio.FlowData(_path("flow-mouse/ff.fcs")).as_array()[:, 7:]
    gates = pd.read_csv(_path("flow-mouse/gating_result.csv"), header=None)[0].replace("Unlabeled", "")
    return np.ascontiguousarray(values, np.float32), gates.to_numpy(str)


def events(name):
    """A table of events as an AnnData, with its gates in obs["label"]. Ion counts are transformed."""
    adata = tc.io.read_cytometry(_path(f"{name}/events.parquet"))
    if name.startswith("cytof"):
        tc.pp.arcsinh(adata)
    return adata


def gated(name, sample=None):
    """One of those tables, or one of its samples, with the batches too if it has any."""
    adata = events(name)
    adata = adata if sample is None else adata[adata.obs["sample"] == sample]
    return np.array(adata.X, np.float32), adata.obs["label"].to_numpy(str), adata.obs.get("batch")


def raw_flow():
    """Four raw files (Dillon Hammill), compensated, with the author's scatter gates."""
    adata = tc.io.read_cytometry(_path("flow-raw"))
    adata.obs["label"] = pd.read_parquet(_path("flow-raw/labels.parquet"))["label"].to_numpy()
    tc.pp.compensate(adata)
    return adata


def thinned(data, gate, size, seed=0):
    """Make a real population rare by keeping `size` of its events, which become the only gated ones."""
    values, gates = data
    members = np.flatnonzero(gates == gate)
    keep = np.ones(len(gates), bool)
    keep[np.random.default_rng(seed).permutation(members)[size:]] = False
    return values[keep], np.where(gates[keep] == gate, gate, "")


def simulated(platform, n_events, n_markers, seed, rare=(0.01, 0.003, 0.001, 0.0005), contrast=1.0):
    """Simulate a lineage tree of 12 common populations, and rare ones that differ from one of them in 2 to 4 markers.

    Expression is log-normal with heavy tails, scales with cell size, and in a third of the populations follows a
    maturation gradient. "flow" adds photon noise that spreads between detectors; "mass" draws ion counts.
    A `contrast` below 1 moves the rare populations towards their parents.
    """
    rng = np.random.default_rng(seed)
    dim, bright = np.log({"flow": (30, 3000), "mass": (0.4, 60)}[platform])

    def differentiate(profile, n_changes):
        changed = rng.choice(n_markers, n_changes, replace=False)
        profile = profile.copy()
        positive = profile[changed] > (dim + bright) / 2
        profile[changed] = np.where(positive, dim, bright) + rng.normal(0, 0.6, n_changes)
        return profile

    profiles = [differentiate(np.full(n_markers, dim), n_markers // 4)]
    while len(profiles) < 12:
        profiles.append(differentiate(profiles[rng.integers(len(profiles))], rng.integers(2, 6)))
    for _ in rare:
        parent = profiles[rng.integers(12)]
        profiles.append(parent + contrast * (differentiate(parent, rng.integers(2, 5)) - parent))
    common = rng.lognormal(0, 1, 12)
    sizes = np.round(np.r_[common / common.sum() * (1 - sum(rare)), rare] * n_events).astype(int)
    sizes[0] += n_events - sizes.sum()

    spreading = rng.exponential(0.3, (n_markers, n_markers)) * (rng.random((n_markers, n_markers)) < 0.3)
    blocks = []
    for number, (profile, size) in enumerate(zip(profiles, sizes, strict=True)):
        logs = profile + rng.standard_t(8, (size, n_markers)) * rng.uniform(0.2, 0.6, n_markers)
        logs += rng.normal(0, 0.25, (size, 1))
        if number < 12 and number % 3 == 0:
            logs += rng.beta(1, 3, (size, 1)) * (differentiate(profile, 2) - profile)
        amounts = np.exp(logs)
        if platform == "flow":
            block = np.arcsinh(rng.normal(amounts, np.sqrt(40**2 + amounts + 3 * amounts @ spreading)) / 150)
        else:
            block = np.arcsinh((rng.poisson(amounts) - rng.random(amounts.shape)) / 5)
        blocks.append(block.astype(np.float32))
    gates = np.repeat([f"{'common' if i < 12 else 'rare'} {i}" for i in range(len(sizes))], sizes)
    order = rng.permutation(n_events)
    return np.concatenate(blocks)[order], gates[order]
