"""Choosing the spot size from how the molecules lie, whatever their unit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from .batches import SAMPLE_SIZE, Batch

_ROUND_SIZES = np.array([1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10])
_NEIGHBOURS = 32
_ANCHORS = 256
# A chip's own pitch is kept until fewer than one in this many of its spots would hold a molecule.
_SPARSEST_CHIP = 9


class Layout(NamedTuple):
    """How a slide's molecules lie."""

    spacing: float
    """The side of a square that holds one molecule, where the typical molecule lies."""
    pitch: float | None
    """The step of the lattice that all molecules are on, if there is one."""
    phase: NDArray[np.float64]
    """How far the lattice is from the origin in x and y, in steps."""

    def spot_size(self) -> float:
        """Return a chip's own pitch, or else a round size at which a spot holds nearly one molecule."""
        if self.pitch is None:
            return _round(0.8 * self.spacing)
        if self.spacing**2 <= _SPARSEST_CHIP * self.pitch**2:
            return self.pitch
        return float(f"{self.pitch * np.floor(_round(0.8 * self.spacing / self.pitch)):.12g}")

    def rounding(self, spot_size: float) -> float:
        """Return `Slide.rounding`, nudged where the lattice lies on the spots' borders and float error would decide."""
        if self.pitch is None or abs(spot_size / self.pitch - 1) > 1e-3:
            return 0.5
        return 0.6 if (np.abs(self.phase - 0.5) < 0.05).any() else 0.5


def measure_layout(batches: list[Batch]) -> Layout:
    """Measure on a sample that does not depend on the order of the rows."""
    sample = np.concatenate([batch.sample for batch in batches])
    rate = SAMPLE_SIZE / sum(map(len, batches))
    if (sample[:, 0] < rate).sum() >= _NEIGHBOURS:
        sample = sample[sample[:, 0] < rate]
    if not len(sample):  # very many rows on very few places
        first = batches[0].rows()[:SAMPLE_SIZE]
        sample = np.column_stack([np.zeros(len(first)), first["x"], first["y"]])
    points = sample[np.lexsort(sample.T[::-1]), 1:]
    pitch = lattice_pitch(points)
    phase = np.zeros(2) if pitch is None else points[0] / pitch % 1

    molecules = sum(batch.gene_totals.sum() for batch in batches)
    k = min(_NEIGHBOURS, len(points))
    anchors = points[:: max(1, len(points) // _ANCHORS)]
    reach = cKDTree(points).query(anchors, [k])[0][:, 0]
    spacings = reach * np.sqrt(np.pi * len(points) / (k * molecules))
    spacing = float(np.median(spacings))
    # The sample sees only the density of whole regions, which is lower than that inside cells.
    if spacing > 0 and (pitch is None or spacing**2 > _SPARSEST_CHIP * pitch**2):
        local = [_local_spacing(batches, x, y, 8 * rough) for (x, y), rough in zip(anchors, spacings, strict=True)]
        spacing = float(np.median(local))
    return Layout(spacing or pitch or 1.0, pitch, phase)


def lattice_pitch(points: NDArray[np.float64]) -> float | None:
    """Return the step of the upright square lattice that the points are on, or `None`."""
    gaps = np.sort(np.concatenate([np.diff(np.unique(axis)) for axis in points.T]))
    if not len(gaps):
        return None
    if (points == np.rint(points)).all():
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    steps = np.rint(gaps / np.median(gaps[gaps < 1.5 * gaps[0]]))
    short = steps <= 8
    pitch = gaps[short].sum() / steps[short].sum()
    # Single precision blurs the gaps of a true lattice by about a percent.
    if (steps == 1).mean() < 0.2 or np.abs(gaps[short] / pitch - steps[short]).max() > 0.03:
        return None
    rounded = float(f"{pitch:.4g}")
    return rounded if abs(rounded / pitch - 1) < 1e-5 else float(pitch)


def _local_spacing(batches: list[Batch], x: float, y: float, reach: float) -> float:
    """Return the spacing of the molecules nearest to a point, looking no farther than `reach`."""
    pieces = []
    for batch in batches:
        if len(runs := batch.runs(y - reach, y + reach, x - reach, x + reach)):
            rows = batch.rows()
            pieces += [rows[start:stop].view(np.uint8).copy() for start, stop in runs]
    near = np.concatenate(pieces).view(rows.dtype)
    squared = (near["x"] - x) ** 2 + (near["y"] - y) ** 2
    inside = np.flatnonzero(squared <= reach**2)
    inside = inside[np.argsort(squared[inside])]
    enough = np.searchsorted(np.cumsum(near["count"][inside], dtype=float), _NEIGHBOURS)
    if enough == len(inside):
        return float(reach * np.sqrt(np.pi / near["count"][inside].sum(dtype=float)))
    return float(np.sqrt(np.pi * squared[inside[enough]] / _NEIGHBOURS))


def _round(size: float) -> float:
    decade = 10.0 ** np.floor(np.log10(size))
    return float(f"{decade * _ROUND_SIZES[np.abs(np.log(_ROUND_SIZES * decade / size)).argmin()]:.3g}")
