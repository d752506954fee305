"""Affine maps of the plane, as 3 × 3 matrices on (x, y, 1)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[np.floating]
Frames = dict[str, Matrix]
"""For each coordinate system, the matrix that takes some (x, y) there."""


def scaling(factor: float, x_shift: float = 0, y_shift: float = 0) -> Matrix:
    """Return the map that shifts and then scales."""
    return np.array([[factor, 0, factor * x_shift], [0, factor, factor * y_shift], [0, 0, 1]], float)


def preceded(frames: Frames, first: Matrix) -> Frames:
    """Return the frames of the coordinates that `first` takes to these frames' units."""
    return {system: matrix @ first for system, matrix in frames.items()}


def apply(matrix: Matrix, x: ArrayLike, y: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the images of points."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    return matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2], matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]


def image_bounds(
    matrix: Matrix, x_min: float, x_max: float, y_min: float, y_max: float
) -> tuple[float, float, float, float]:
    """Return (x_min, x_max, y_min, y_max) of a rectangle's image."""
    x, y = apply(matrix, [x_min, x_max, x_min, x_max], [y_min, y_min, y_max, y_max])
    return float(x.min()), float(x.max()), float(y.min()), float(y.max())


def length_factor(matrix: Matrix) -> float:
    """Return by how much the map stretches lengths, on average over the directions."""
    return float(np.sqrt(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0])))


def moved(matrix: Matrix, xy: NDArray) -> NDArray[np.float64]:
    """Return the images of rows of (x, y)."""
    return np.column_stack(apply(matrix, xy[:, 0], xy[:, 1]))


def to_pixels(
    matrix: Matrix, x: ArrayLike, y: ArrayLike, slack: float = 1e-7
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the rows and columns that hold the images of points. One within `slack` of a later pixel is in it."""
    columns, rows = apply(matrix, x, y)
    return np.floor(rows + slack).astype(np.int64), np.floor(columns + slack).astype(np.int64)


def fit_affine(source: NDArray, target: NDArray) -> Matrix | None:
    """Return the map that best takes rows of (x, y) to others, or `None` if they lie on a line."""
    start, end = source.mean(axis=0), target.mean(axis=0)
    linear, _, rank, _ = np.linalg.lstsq(source - start, target - end, 1e-9)
    return None if rank < 2 else np.vstack([np.column_stack([linear.T, end - start @ linear]).round(10), [0, 0, 1]])
