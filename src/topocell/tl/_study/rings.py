"""`tl.ring_profile`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._affine import Matrix, apply
from ..._checks import check_integer, check_key, check_positive, examples
from ..._data.spots import keys as topact
from ..._data.spots import regions as rasters
from ..._data.study import keys
from ..._data.study.section import Section, names_of
from ..._data.study.stored import editable_patch_table, install, origin, record
from ..._log import logger
from ..._spots.grid import Box

if TYPE_CHECKING:
    from spatialdata import SpatialData

_PSEUDOCOUNT = 100  # spots at a scale of one, which is a small cell

Signal = tuple[rasters.Reader, Box, Matrix, int]
"""What reads a raster (NaN where there is nothing to measure), its extent, its place and the size of its tiles."""


def ring_profile(
    sdata: "SpatialData",
    *,
    cell_type: str | Sequence[str] | None = None,
    channel: str | int | None = None,
    image: str | None = None,
    regions: str = keys.PATCHES,
    core: float = 0.4,
    n_bins: int = 16,
    pseudocount: float | None = None,
    max_ratio: float = 100,
    key: str = topact.DEFAULT,
    section: Any = None,
    key_added: str = keys.RING,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "SpatialData | None":
    r"""Check whether a cell type or a stain forms a ring around the centre of each patch.

    The signal is an image channel, or 1 at the tissue's spots of a type and 0 at its others. Let :math:`C` be its sum
    over a central disc, and :math:`E` what that sum would be at the mean of the whole patch. The ring ratio is

    .. math:: \frac{E + k}{C + k},

    which is the whole mean over the central mean if the pseudocount :math:`k` is zero. It is about 1 for a scattered or
    scarce signal, higher for a ring, and lower for a central clump.

    Parameters
    ----------
    sdata
        An object with patches, and with TopACT labels or an image.
    cell_type
        The type, or types, to measure.
    channel, image
        Instead, a channel's name or number, and its image if several have it. It is read at full resolution.
    regions
        The name of a shapes element: the patches, or your own outlines of the structures.
    core
        The radius of the centre, as a share of the radius of a disc as large as the patch.
    n_bins
        The number of equally wide annuli in the profile, which reaches that radius of the largest patch.
    pseudocount
        By default zero for a channel, and for a type the spots of one small cell, so that a lone cell is no ring.
    max_ratio
        Higher ratios are set to this, so that an empty centre gives a finite one.
    key, section
        As in :func:`patch_counts`.
    key_added
        Replaces ``ring`` in the names below.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave `sdata` alone.

    Returns
    -------
    `None`, or the copy. ``tables["patches_table"]``, named after `regions`, gets

    ``obs["ring_ratio"]``
        The ratio, or NaN where there is nothing to measure.
    ``obsm["ring_profile"]``
        The mean signal in each annulus, within the patch.
    ``uns["ring"]``
        The middle `radius` of each annulus in the element's units, and the `params`.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_cohort("ring", n_samples=1, size=420)["ring_1"]
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.patches(sdata, around="PODS", size=150)
    >>> tc.tl.ring_profile(sdata, cell_type="IMMUNE")
    >>> bool(sdata.tables["patches_table"].obs["ring_ratio"].iloc[0] > 1.5)
    True
    """
    if (cell_type is None) == (channel is None):
        raise ValueError("Pass either cell_type= or an image's channel=.")
    check_positive("core", core)
    if core >= 1:
        raise ValueError(f"core is a share of the patch's radius, below 1; got {core!r}.")
    check_integer("n_bins", n_bins)
    check_positive("max_ratio", max_ratio)
    if pseudocount not in (None, 0):
        check_positive("pseudocount", pseudocount)
    if key_added != keys.valid(key_added) or key_added in (keys.PATCHES, keys.COUNTS):
        raise ValueError(f"key_added={key_added!r} cannot name a ring check. Choose another plain name.")
    slide = Section(sdata, key, section)
    name, table = editable_patch_table(slide, regions)
    cell_types = None if cell_type is None else names_of(cell_type)
    if cell_types is None:
        image = _image_with(sdata, image, channel)
        read, extent, to_units, size = _channel_signal(slide, regions, image, channel)
    else:
        read, extent, to_units, size = _type_signal(slide, cell_types)
    if pseudocount is None:
        pseudocount = 0 if cell_types is None else _PSEUDOCOUNT * slide.scale**2

    x, y, area = (np.asarray(table.obs[column]) for column in (keys.X, keys.Y, keys.AREA))
    radius = np.sqrt(area / np.pi)
    width = radius.max() / n_bins

    def sums(patch: int, rows: NDArray, columns: NDArray, values: NDArray) -> NDArray[np.float64]:
        """Return the signal and the pixels of each annulus, of the corners beyond, and of the core."""
        known = ~np.isnan(values)
        across, down = apply(to_units, columns[known] + 0.5, rows[known] + 0.5)
        distance, values = np.hypot(across - x[patch], down - y[patch]), values[known]
        annulus, central = np.minimum(distance / width, n_bins).astype(int), distance <= core * radius[patch]
        return np.array(
            [np.r_[np.bincount(annulus, w, n_bins + 1), w[central].sum()] for w in (values, 0 * values + 1)]
        )

    polygons = slide.shapes(regions).geometry.to_numpy()
    parts = rasters.map_shapes(sums, polygons, read, extent, to_units, size=size, n_jobs=n_jobs)
    signal, pixels = np.stack([sum(part, np.zeros((2, n_bins + 2))) for part in parts], axis=1)
    if (signal < 0).any():
        raise ValueError(f"Channel {channel!r} has negative values, so its ratios mean nothing. Use raw intensities.")
    with np.errstate(divide="ignore", invalid="ignore"):
        means = signal / pixels
        expected = signal[:, :-1].sum(axis=1) / pixels[:, :-1].sum(axis=1) * pixels[:, -1]
        ratio = np.minimum((expected + pseudocount) / (signal[:, -1] + pseudocount), max_ratio)
    ratio[pixels[:, -1] == 0] = np.nan
    if blank := np.count_nonzero(np.isnan(ratio)):
        logger.info(f"{blank:,} of the {len(ratio):,} patches have nothing to measure, so their ring ratio is NaN.")

    table.obs[keys.ring_ratio(key_added)] = ratio
    table.obsm[keys.ring_profile(key_added)] = means[:, :n_bins]
    params = {"cell_type": cell_types, "channel": channel, "image": image, "core": core, "max_ratio": max_ratio}
    params["pseudocount"] = pseudocount
    table.uns[key_added] = record(origin(slide) | params, **{keys.RADIUS: width * (np.arange(n_bins) + 0.5)})
    return install(sdata, copy=copy, tables={name: table})


def _type_signal(slide: Section, cell_types: list[str]) -> Signal:
    result = slide.result
    signal = np.zeros(len(result.cell_types) + 2)
    signal[np.array(result.numbers_of(cell_types, "cell_type"), int) + 1] = 1
    signal[rasters.GLASS] = np.nan
    read = rasters.types_reader(result)
    return lambda box: signal[read(box)], result.box, result.pixel_to_units, rasters.tile_size(result)


def _finest(image: Any) -> Any:
    from spatialdata import get_pyramid_levels
    from xarray import DataTree

    return get_pyramid_levels(image, n=0) if isinstance(image, DataTree) else image


def _channels(image: Any) -> list[str]:
    return [str(name) for name in _finest(image).coords["c"].to_numpy()]


def _image_with(sdata: Any, image: str | None, channel: Any) -> str:
    if image is not None:
        check_key("image", image, list(sdata.images), "sdata.images")
        return image
    channels = {name: _channels(element) for name, element in sdata.images.items()}
    found = [name for name in channels if str(channel) in channels[name]] or list(channels)
    if len(found) != 1:
        listed = "; ".join(f"{name} ({examples(channels[name])})" for name in found) or "none"
        raise ValueError(f"Pass image= with the image that has channel={channel!r}. The images are: {listed}.")
    return found[0]


def _channel_signal(slide: Section, regions: str, name: str, channel: Any) -> Signal:
    from ..._data.frames import between, frames_of

    element = slide.sdata.images[name]
    pixels, channels = _finest(element), _channels(element)
    if pixels.dims != ("c", "y", "x"):
        raise ValueError(f"images[{name!r}] has the axes {examples(pixels.dims)}. Project it to (c, y, x) first.")
    if str(channel) not in channels and isinstance(channel, int) and 0 <= channel < len(channels):
        channel = channels[channel]
    check_key("channel", str(channel), channels, f"images[{name!r}]")
    plane = pixels.data[channels.index(str(channel))]
    target = slide.frames or frames_of(slide.sdata.shapes[slide.regions_name(regions)])

    def read(box: Box) -> NDArray[np.float64]:
        return np.asarray(plane[box.y0 : box.y1, box.x0 : box.x1].compute(scheduler="synchronous"), float)

    return (
        read,
        Box(0, plane.shape[0], 0, plane.shape[1]),
        between(frames_of(element), target, f"images[{name!r}]"),
        1024,
    )
