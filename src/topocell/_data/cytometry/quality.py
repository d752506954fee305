"""The channels that tell cells from junk, wherever an object keeps them, and the checks that they allow."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_key
from ..._cytometry import channels, quality
from ..._cytometry.intensities import MASS_COFACTOR, noise_cofactor
from ..records import record_in
from . import keys
from .events import channel_names, marker_columns
from .preprocessing import raw_values

REASONS = ("unstable", "margin", "bead", "debris", "doublet", "dead")
FEWEST_EVENTS = 100
_OFF_SCALE_SCATTER, _OFF_SCALE_STAIN = 0.1, 0.02
_FORWARD = r"(\d{3} ?)?(fsc|fs|forward scatter) ?\d*"
_BEAD_METALS = ("Ce140|140Ce", "Eu151|151Eu", "Eu153|153Eu", "Ho165|165Ho", "Lu175|175Lu")


class Decision(NamedTuple):
    """One check of one sample: the channels to see it on, and the range of `x` that passes."""

    reason: str
    x: str
    y: str
    low: float = np.nan
    high: float = np.nan


class Channels:
    """Every channel of an object, in `X` or in `obs`, with its untransformed values."""

    def __init__(self, adata: AnnData, *, with_x: bool = True) -> None:
        self.adata, self.markers, self.labels, self.is_mass = adata, [], {}, channels.is_mass(channel_names(adata))
        if with_x:
            self.values = raw_values(adata)
            self.markers = [str(name) for name in adata.var_names[marker_columns(adata, None)]]
            self.labels = dict(zip(map(str, adata.var_names), channel_names(adata), strict=True))
        self.kinds = {name: channels.reason(channel, name) for name, channel in self.labels.items()}
        others = adata.uns.get(keys.SOURCE, {}).get("others", pd.DataFrame(columns=[keys.CHANNEL, keys.MARKER]))
        self.named = dict(zip(map(channels.column_name, others[keys.CHANNEL]), others[keys.MARKER], strict=True))
        for name in adata.obs.columns:
            if adata.obs[name].dtype.kind in "iuf" and name not in self.labels:
                self.labels[name] = str(name)
                self.kinds[name] = channels.reason(str(name), self.named.get(name, ""))

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.adata.var_names:
            return self.values[:, list(self.adata.var_names).index(name)]
        return pd.Series(self.adata.obs[name]).to_numpy(float, na_value=np.nan)

    def of_kind(self, kind: str, pattern: str = ".*") -> list[str]:
        """Return the channels that are no markers for this reason, and whose names match."""
        found = [name for name, own in self.kinds.items() if own == kind]
        return [name for name in found if re.fullmatch(pattern, channels.words(self.labels[name]))]

    def resolve(self, parameter: str, name: str) -> str:
        """Return the column for a channel's or a marker's name."""
        known = {label: own for own, label in [*self.named.items(), *self.labels.items()]}
        known |= {own: own for own in self.labels}
        check_key(parameter, name if name in known else channels.column_name(name), known, "the channels of adata")
        return known.get(name) or known[channels.column_name(name)]

    def forward_scatter(self, endings: str) -> str:
        """Return the first channel of forward scatter with one of some endings, if it has not been transformed."""
        names = [n for end in endings.split("|") for n in self.of_kind("scatter", f"{_FORWARD}( ?lin)? ?{end}")]
        return next((name for name in names if np.nanmax(self[name], initial=0) > 20), "")

    def size(self) -> str:
        """Return the channel that is twice as bright for two cells: forward scatter, or else DNA."""
        return self.forward_scatter("a|area|int|int lin||h|height") or next(iter(self.of_kind("DNA")), "")

    def side(self) -> str:
        """Return the channel to draw `size` against: side scatter, or the length of an event."""
        names = self.of_kind("scatter", r"(\d{3} ?)?(ssc|ss|side scatter) ?\d*( (a|area|int|lin|log))*")
        names += self.of_kind("scatter", r".*\b(ssc|ss|side)\b.*") + self.of_kind("pulse shape", ".*length")
        return next(iter(names + self.markers), "")

    def cofactor(self, stain: np.ndarray) -> float:
        """Return the cofactor for the values of a stain."""
        return MASS_COFACTOR if self.is_mass else noise_cofactor(stain)


def suspected_dead(found: Channels, rows: np.ndarray) -> dict[str, Any]:
    """Return the channel that seems to stain the dead among these events, and its untransformed bound."""
    size, side, rows = found.size(), found.side(), rows[:: 1 + len(rows) // 50_000]
    if len(rows) < 1000 or not found.kinds.get(size) == found.kinds.get(side) == "scatter":
        return {}
    cofactors = [found.cofactor(found[name][rows]) for name in found.markers]
    stains = np.arcsinh(np.column_stack([found[name][rows] for name in found.markers]) / cofactors)
    likely = quality.likely_dead_stain(stains, found[size][rows], found[side][rows])
    if likely is None or channels.names_antigen(found.markers[likely[0]]):
        return {}
    return {"channel": found.markers[likely[0]], "bound": float(cofactors[likely[0]] * np.sinh(likely[1]))}


def seem_dead(events: AnnData) -> tuple[str, np.ndarray]:
    """Return the channel that `pp.qc` suspected of staining dead cells, and which events are bright in it."""
    suspect = record_in(events, keys.QC, "qc").get("suspect", {})
    if (name := suspect.get("channel")) not in events.var_names:
        return "", np.zeros(events.n_obs, bool)
    return name, raw_values(events)[:, list(events.var_names).index(name)] > suspect["bound"]


class Inspection:
    """Runs the checks on one sample. Each sees only the events that the earlier ones left."""

    def __init__(
        self, found: Channels, rows: np.ndarray, sample: str, viability: str, bounds: Mapping[str, float]
    ) -> None:
        self.found, self.rows, self.sample, self.viability, self.bounds = found, rows, sample, viability, bounds
        self.size, self.side = found.size(), found.side()
        self.is_flow = found.kinds.get(self.size) == "scatter"

    def run(self, checks: Collection[str], verdicts: np.ndarray) -> Iterator[Decision]:
        """Write the number of each failing event's reason, from 1, and yield what was decided."""
        steps: list[Callable[[], Any]] = [self._unstable, self._margin, self._bead, self._debris, self._doublet]
        for number, (reason, step) in enumerate(zip(REASONS, [*steps, self._dead], strict=True), 1):
            if reason in checks and len(self.rows) >= FEWEST_EVENTS and (outcome := step()):
                failed, *shown = outcome
                verdicts[self.rows[failed]] = number
                self.rows = self.rows[~failed]
                yield Decision(reason, *shown)

    def _values(self, name: str) -> np.ndarray:
        return self.found[name][self.rows]

    def _has(self, name: str) -> bool:
        """Whether this sample has a channel, which another file of the study may have brought."""
        return bool(name) and bool(np.isfinite(values := self._values(name)).all()) and values.min() < values.max()

    def _first(self, names: Collection[str]) -> str:
        return next(filter(self._has, names), "")

    def _unstable(self) -> Any:
        if not (clock := self._first(self.found.of_kind("time", r".*time.*|hdr t"))):
            return None
        names = [*filter(self._has, [self.size]), *self.found.markers]
        values = np.column_stack([self._values(name).astype(np.float32) for name in names])
        return quality.unstable(self._values(clock), values), clock, names[0]

    def _margin(self) -> Any:
        scatter = [name for name in self.found.of_kind("scatter", r".*(?<! w)") if self._has(name)]
        if self.found.is_mass:
            return None
        failed = np.zeros(len(self.rows), bool)
        for name in scatter:
            failed |= quality.at_top_of_range(self._values(name), _OFF_SCALE_SCATTER)
        for values in self._as_detected():
            failed |= quality.at_top_of_range(values, _OFF_SCALE_STAIN)
        return failed, self.size or self.found.markers[0], self.side

    def _as_detected(self) -> list[np.ndarray]:
        """Return the stains as the detectors saw them, since compensation smears the top of their range."""
        table: Any = record_in(self.found.adata, keys.COMPENSATE, "compensate").get("spillover")
        if table is not None and len(own := table[table["sample"].isin([self.sample, "all"])]):
            columns = {channels.column_name(label): name for name, label in self.found.labels.items()}
            names = [columns.get(channels.column_name(name), "") for name in own["detector"].unique()]
            if all(names):
                shares = own["value"].to_numpy().reshape(len(names), -1)
                return list((shares / shares[0, 0]).T @ np.array([self._values(name) for name in names]))
        return [self._values(name) for name in self.found.markers]

    def _bead(self) -> Any:
        labels = self.found.labels
        metals = [self._first([n for n in labels if re.search(metal, labels[n])]) for metal in _BEAD_METALS]
        named = [name for name in self.found.of_kind("beads") if "dist" not in name.lower()]
        if not (first := metals[0] or self._first(named)) or self.is_flow:
            return None
        bound = self.bounds.get("bead", quality.BEAD_COUNTS)
        failed = self._values(first) > bound
        for name in filter(None, metals[1:]):  # cerium alone may be a contamination of the cells
            failed &= self._values(name) > bound / 2
        return failed, first, self.size or self.side, -np.inf, bound

    def _debris(self) -> Any:
        if not self._has(self.size):
            return None
        sizes = self._values(self.size)
        if (bound := self.bounds.get("debris")) is None:
            bound = quality.debris_bound(sizes) if self.is_flow else quality.dna_bounds(sizes)[0]
        return sizes < bound, self.size, self.side, bound, np.inf

    def _doublet(self) -> Any:
        if not self._has(self.size):
            return None
        sizes = self._values(self.size)
        if not self.is_flow:
            bound = self.bounds.get("doublet", quality.dna_bounds(sizes)[1])
            return sizes > bound, self.size, self.side, -np.inf, bound
        pulse = [self.found.forward_scatter(endings) for endings in ("h|height|peak|peak lin", "w|width|tof")]
        if not (pulse := [name for name in pulse if name != self.size and self._has(name)]):
            return None
        # Told by its values, since some files swap the two names: the height follows the area.
        areas, others = np.maximum(sizes, 1), [np.maximum(self._values(name), 1) for name in pulse]
        ratios = [np.subtract(*np.quantile(np.log(areas / other), [0.75, 0.25])) for other in others]
        best = int(np.argmin(ratios))
        is_height = ratios[best] < np.subtract(*np.quantile(np.log(others[best]), [0.75, 0.25]))
        is_height |= len(pulse) == 1 and pulse[0] == self.found.forward_scatter("h|height|peak|peak lin")
        heights = others[best] if is_height else areas / others[-1]
        excess, bound = quality.doublet_excess(areas / heights, heights)
        return excess > self.bounds.get("doublet", bound), self.size, pulse[best if is_height else -1]

    def _dead(self) -> Any:
        if not (name := self._first([self.viability] if self.viability else self.found.of_kind("viability"))):
            return None
        stain = self._values(name)
        if (bound := self.bounds.get("dead")) is None:
            cofactor = self.found.cofactor(stain)
            bound = cofactor * np.sinh(quality.dead_bound(np.arcsinh(stain / cofactor)))
        return stain > bound, name, self.size or self.side, -np.inf, bound
