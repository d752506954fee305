"""Run RCTD on tables of bins. This script is for an interpreter that has rctd-py, and needs no topocell.

    python benchmarks/topact_peers_rctd.py FOLDER

FOLDER holds reference.npz and bins.npz. The script writes each bin's type of largest weight, or "", to labels.npy.
"""

import os
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import rctd
from rctd import _likelihood, _sigma
from scipy.sparse import csr_matrix
from scipy.special import gammaln

LARGEST_COUNT = 200


def write_likelihood_tables(path):
    """Compute the Poisson-lognormal tables that rctd-py would download (404 MB), up to LARGEST_COUNT."""
    rates, step = _likelihood.build_x_vals(), 4e-3
    noise, sigmas = np.arange(-5000, 5001) * step, _sigma.SIGMA_ALL[:, None] / 100
    weights = _likelihood._ht_pdf_norm(noise / sigmas) / sigmas * step
    log_rates = noise[:, None] + np.log(rates)
    poisson = (np.exp(k * log_rates - np.exp(log_rates) - gammaln(k + 1)) for k in range(LARGEST_COUNT + 3))
    tables = np.log(np.maximum(np.stack([weights @ values for values in poisson], axis=1), 1e-300))
    for row in (0, -1):  # its own routine gives the same, but takes a hundred times as long for them all
        np.testing.assert_allclose(tables[row, :8], _likelihood.compute_q_matrix(sigmas[row, 0], rates, 5), atol=1e-9)
    np.savez(path, X_vals=rates, **{f"Q_{sigma}": q for sigma, q in zip(_sigma.SIGMA_ALL, tables, strict=True)})


def read_table(path):
    with np.load(path) as saved:
        counts = csr_matrix((saved["data"], saved["indices"], saved["indptr"]), tuple(saved["shape"]))
        obs = pd.DataFrame({"cell_type": saved["types"]}).rename(index=str)
        return anndata.AnnData(counts, obs, pd.DataFrame(index=saved["genes"]))


def main(folder):
    tables = folder / "q_matrices.npz"
    if not tables.exists():
        write_likelihood_tables(tables)
    os.environ["RCTD_Q_MATRICES"] = str(tables)
    bins, reference = read_table(folder / "bins.npz"), rctd.Reference(read_table(folder / "reference.npz"), cell_min=10)
    if bins.X.max() > LARGEST_COUNT:
        raise ValueError(f"A count of {bins.X.max()} is beyond the likelihood tables.")
    # Full mode, and the noise fitted on 50 bins: the doublet mode takes minutes a tissue on one CPU core.
    config = rctd.RCTDConfig(K_val=LARGEST_COUNT, N_fit=50, compile=False, device="cpu")
    result = rctd.run_rctd(bins, reference, mode="full", config=config)
    labels = np.full(bins.n_obs, "", object)
    labels[result.pixel_mask] = np.array(result.cell_type_names)[result.weights.argmax(axis=1)]
    np.save(folder / "labels.npy", labels.astype(str))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
