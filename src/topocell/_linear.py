"""The designs of linear models."""

import numpy as np

CONFOUNDED = "The covariates determine the groups, so their effects cannot be told apart. Leave one out of covariates=."


def standardized(columns: np.ndarray) -> np.ndarray:
    """Return the columns that vary, with mean 0 and variance 1."""
    columns = columns[:, columns.std(axis=0) > 1e-12 * np.abs(columns).max(axis=0)]
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


def basis(columns: np.ndarray, without: np.ndarray | None = None) -> np.ndarray:
    """Return an orthonormal basis of what columns of about unit size add to the basis `without`."""
    if without is not None:
        columns = columns - without @ (without.T @ columns)
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > 1e-8]
