"""Sainsc and FICTURE without a reference. Each returns the factor at some positions, and its CPU seconds."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree


def sainsc_factors(molecules, places, pixel, bandwidth):
    """Cluster the local maxima of the density with scanpy, and assign every pixel to a cluster's signature."""
    import scanpy as sc
    from sainsc import LazyKDE
    from sainsc.utils import celltype_signatures

    corner = molecules[["x", "y"]].min()
    table = ((molecules[["x", "y"]] - corner) / pixel).round().astype(int)
    table = table.assign(gene=molecules["gene"].astype(str), count=molecules["count"].astype(np.uint32))
    x, y = ((places - corner) / pixel).round().astype(int).to_numpy().T

    start = time.process_time()
    slide = LazyKDE.from_dataframe(table, n_threads=1)
    slide.gaussian_kernel(bandwidth)
    slide.calculate_total_mRNA_KDE()
    slide.find_local_maxima(int(1.5 * bandwidth))
    cells = slide.load_local_maxima()
    cells.layers["density"] = cells.X.copy()
    sc.pp.normalize_total(cells)
    sc.pp.log1p(cells)
    if cells.n_vars > 2000:
        sc.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
    sc.pp.pca(cells, 30)
    sc.pp.neighbors(cells)
    sc.tl.leiden(cells, flavor="igraph", n_iterations=2)
    slide.assign_celltype(celltype_signatures(cells, layer="density"), log=True)
    seconds, called = time.process_time() - start, slide.celltype_map.T
    return called[y.clip(0, len(called) - 1), x.clip(0, called.shape[1] - 1)], seconds


def ficture_factors(molecules, places, microns, n_factors, program):
    """Run the steps of ``ficture run_together`` that lead to the pixels' factors, without its plots and reports."""
    corner = molecules[["x", "y"]].min()
    table = ((molecules[["x", "y"]] - corner) * microns).set_axis(["X", "Y"], axis=1)
    table = table.assign(gene=molecules["gene"], Count=molecules["count"].astype(int)).sort_values("Y")
    common = "--mu_scale 1 --seed 1"
    steps = f"""
        ficture make_spatial_minibatch --input in.tsv.gz --output batches.tsv --batch_size 500 --batch_buff 30 \
            --major_axis Y {common}
        ficture make_dge --key Count --input in.tsv.gz --output hexagons.tsv --hex_width 12 --n_move 2 \
            --fractional-count 0 --min_ct_per_unit 10 --precision 2 --major_axis Y {common}
        LC_ALL=C sort -k 1,1n hexagons.tsv | gzip > hexagons.tsv.gz
        gzip batches.tsv
        ficture fit_model --input hexagons.tsv.gz --output lda --nFactor {n_factors} --epoch 3 --epoch_id_length 2 \
            --unit_attr X Y --key Count --min_ct_per_feature 20 --min_ct_per_unit 10 --test_split 0.5 --R 10 \
            --fractional-count 0 --thread 1 --seed 1
        ficture transform --input in.tsv.gz --output_pref ./anchors --model lda.model.p --key Count --major_axis Y \
            --hex_width 12 --n_move 3 --min_ct_per_unit 5 --thread 1 --precision 2 {common}
        ficture slda_decode --input batches.tsv.gz --output ./decoded --model lda.model.p \
            --anchor anchors.fit_result.tsv.gz --anchor_in_um --neighbor_radius 5 --key Count --precision 0.1 \
            --lite_topk_output_pixel 3 --lite_topk_output_anchor 3 --thread 1 {common}
    """
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "in.tsv.gz"), sep="\t", index=False, float_format="%.2f")
        environment = os.environ | {"PATH": f"{Path(program).resolve().parent}{os.pathsep}{os.environ['PATH']}"}
        start = sum(os.times()[2:4])
        run = subprocess.run(["bash", "-ec", steps], cwd=folder, env=environment, capture_output=True, text=True)
        if run.returncode:
            raise RuntimeError(run.stderr[-2000:])
        seconds = sum(os.times()[2:4]) - start
        pixels = pd.read_csv(Path(folder, "decoded.pixel.tsv.gz"), sep="\t")
    return pixels["K1"].to_numpy()[cKDTree(pixels[["X", "Y"]]).query((places - corner) * microns)[1]], seconds
