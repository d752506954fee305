"""Checking `tl.topact`'s arguments before any work starts."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

from anndata import AnnData

from ..._checks import check_choice, check_integer, check_key_added, check_positive
from ..._data.inputs.classifier import MULTINOMIAL
from ..._data.inputs.limits import MAX_RADII, MAX_RADIUS
from ..._data.inputs.source import choose_elements
from ..._data.spots.keys import Keys
from ..._data.spots.planning import Options
from ..._spots.windows import NEIGHBORHOODS

_REFINED_THRESHOLD = 0.4
_UNREFINED_THRESHOLD = 0.9
_PUBLISHED_THRESHOLD = 0.5


def check_options(
    classifier: Any, spot_size: Any, radii: Any, neighborhood: Any, threshold: Any, refine: Any, tile_size: Any
) -> Options:
    """Return the options with the defaults that need no data, and no mask."""
    check_choice("refine", refine, (None, True, False))
    check_choice("neighborhood", neighborhood, NEIGHBORHOODS)
    if spot_size is not None:
        check_positive("spot_size", spot_size)
    if tile_size is not None:
        check_integer("tile_size", tile_size, 8)
    refine = classifier == MULTINOMIAL if refine is None else bool(refine)
    return Options(
        spot_size, _checked_radii(radii), neighborhood, choose_threshold(threshold, refine, classifier), refine, None
    )


def choose_threshold(threshold: Any, refine: bool, classifier: Any) -> float:
    """Check a threshold, or return the default."""
    if threshold is None:
        return (
            _REFINED_THRESHOLD
            if refine
            else _UNREFINED_THRESHOLD
            if classifier == MULTINOMIAL
            else _PUBLISHED_THRESHOLD
        )
    if not _is_between(threshold, 0, 1):
        raise ValueError(f"threshold must be a probability from 0 to 1, got {threshold!r}.")
    return float(threshold)


def check_data(
    data: Any, keys: Keys, points_key: Any, table_key: str | None, store: Any
) -> tuple[list[str], str | None]:
    """Return the elements to read, once it is clear that the result has a place."""
    check_key_added(keys.label)
    if isinstance(data, AnnData):
        if points_key is not None or table_key is not None or store is not None:
            raise ValueError(
                "points_key=, table_key= and store= need a SpatialData. "
                "Wrap the AnnData in one: SpatialData(tables={'bins': adata})."
            )
        return [], None
    from spatialdata import SpatialData

    from ..._data.spots.elements import check_names

    if not isinstance(data, SpatialData):
        raise TypeError(
            f"data must be a SpatialData or an AnnData, got {type(data).__name__}. "
            "Read a file of molecules with io.read_transcripts."
        )
    points, table_key = choose_elements(data, points_key, table_key)
    check_names(data, keys, points or [str(table_key)])
    return points, table_key


def _checked_radii(radii: Any) -> tuple[int, ...] | None:
    if radii is None:
        return None
    values = list(radii) if isinstance(radii, Iterable) else [radii]
    if not 0 < len(values) <= MAX_RADII or not all(_is_between(r, 0, MAX_RADIUS) and r == int(r) for r in values):
        raise ValueError(
            f"radii must be 1 to {MAX_RADII} whole numbers of spots from 0 to {MAX_RADIUS}, got {radii!r}. "
            "For longer reach, pass a larger spot_size=."
        )
    return tuple(sorted({int(r) for r in values}))


def _is_between(value: Any, least: float, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) <= most
