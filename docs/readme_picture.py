"""Draw the README's picture: `python docs/readme_picture.py`."""

from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import topocell as tc

FAMILIES = {"PC": "pyramidal", "Astro": "astrocyte", "Oligo": "oligodendrocyte", "Microglia": "microglia"}
FAMILIES |= {"Endo": "vascular", "Vsmc": "vascular"}
TYPE_COLORS = {
    "pyramidal": "#6a51a3",
    "interneuron": "#f98e09",
    "astrocyte": "#74c3e8",
    "oligodendrocyte": "#d6456b",
    "microglia": "#2ca25f",
    "vascular": "#8c564b",
}
GATE_COLORS = {
    "B cells": "#74c3e8",
    "CD4 T cells": "#6a51a3",
    "CD8 T cells": "#2ca25f",
    "NK T cells": "#d6456b",
    "NK cells": "#f98e09",
    "Unlabeled": "#d0d0d0",
    "gd T cells": "#1f6fb2",
}


def draw_cell_types(ax):
    profiles = tc.datasets.iss_profiles().drop(columns=["Choroid", "Eryth.1", "Eryth.2"])
    reference = profiles.T.groupby(lambda name: FAMILIES.get(name.split(".")[0], "interneuron")).mean().T
    sdata = tc.datasets.iss_hippocampus()
    tc.tl.topact(sdata, reference)
    spots = sdata["topact"]
    spots.uns["topact_colors"] = [TYPE_COLORS.get(name, "#d0d0d0") for name in spots.obs["topact"].cat.categories]
    tc.pl.topact(sdata, scalebar=False, legend=False, ax=ax)
    keys = [plt.Line2D([], [], marker="s", ls="", color=color, label=name) for name, color in TYPE_COLORS.items()]
    ax.legend(handles=keys, loc="lower right", ncols=2, frameon=False, columnspacing=0.6, handletextpad=0)
    ax.set_axis_off()


def draw_landscape(ax):
    cloud = tc.datasets.point_cloud("noisy_ring")
    tc.tl.mph_landscape(cloud)
    tc.pl.mph_landscape(cloud, ax=ax)
    inset = ax.inset_axes((0.67, 0.68, 0.31, 0.3))
    tc.pl.landscape_loop(cloud, ax=inset)
    for dots in inset.collections:
        dots.set_sizes([1.5])
    inset.set(title="", xlabel="", ylabel="", xticks=[], yticks=[])
    ax.set_title("")


def draw_cytometry(ax):
    adata = tc.datasets.flow_mouse()
    tc.pp.compensate(adata)
    tc.pp.arcsinh(adata, cofactor=150)
    tc.tl.tops(adata)
    tc.tl.mapper(adata, layer="tops")
    adata.uns["gate_colors"] = [GATE_COLORS[name] for name in adata.obs["gate"].cat.categories]
    tc.pl.embedding(adata, color="gate", basis="mapper_lens", size=1.5, ax=ax)
    ax.get_legend().set_title("")


def main():
    figure = plt.figure(figsize=(13, 4), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.08)
    panels = {
        "Cell types from molecules": (draw_cell_types, "Mouse hippocampus (Qian et al. 2020)"),
        "Loops in their arrangement": (draw_landscape, "The landscape of a simulated ring of cells"),
        "Rare cells in cytometry": (draw_cytometry, "Gates on a TopS layout (Van Gassen et al. 2015)"),
    }
    parts = figure.subfigures(1, 3, width_ratios=[1.15, 1, 1.05])
    for part, (title, (draw, caption)) in zip(parts, panels.items(), strict=True):
        draw(part.subplots())
        part.suptitle(title, fontsize=14, fontweight="bold")
        part.supxlabel(caption, fontsize=10, color="0.35")

    png = BytesIO()
    figure.savefig(png, dpi=130)
    # A palette keeps the file under 200 kB.
    picture = Image.open(png).convert("RGB").quantize(256, dither=Image.Dither.NONE)
    picture.save(Path(__file__).parent / "_static" / "readme.png", optimize=True)


if __name__ == "__main__":
    main()
