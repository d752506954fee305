"""`tl.ring_profile`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._cells.rings import ring_ratios, ring_sums, type_signal
from ..._checks import check_integer, check_positive
from ..._data.columns import names_of
from ..._data.inputs.images import channel_signal, image_with
from ..._data.objects import install
from ..._data.spots import keys as topact
from ..._data.study import keys
from ..._data.study.keys import valid
from ..._data.study.patches import editable_patch_table
from ..._data.study.section import Section
from ..._log import logger

if TYPE_CHECKING:
    from spatialdata import SpatialData

_PSEUDOCOUNT = 100  # spots at a scale of one, which is a small cell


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
        Return a copy with the result, and leave the object alone.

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
    if key_added != valid(key_added) or key_added in (keys.PATCHES, keys.COUNTS):
        raise ValueError(f"key_added={key_added!r} cannot name a ring check. Choose another plain name.")
    slide = Section(sdata, key, section)
    name, table, polygons = editable_patch_table(slide, regions)
    if not len(polygons):
        return install(sdata, copy=copy)
    cell_types = None if cell_type is None else names_of(cell_type)
    if cell_types is None:
        image = image_with(sdata, image, channel)
        signal = channel_signal(sdata, image, channel, slide.frames_for(regions))
    else:
        signal = type_signal(slide.whole_result, slide.result.numbers_of(cell_types, "cell_type"))
    if pseudocount is None:
        pseudocount = 0 if cell_types is None else _PSEUDOCOUNT * slide.scale**2

    totals, pixels, width = ring_sums(signal, polygons, core, n_bins, n_jobs)
    if (totals < 0).any():
        raise ValueError(f"Channel {channel!r} has negative values, so its ratios mean nothing. Use raw intensities.")
    ratio, profile = ring_ratios(totals, pixels, pseudocount)
    if blank := np.count_nonzero(np.isnan(ratio)):
        logger.info(f"{blank:,} of the {len(ratio):,} patches have nothing to measure, so their ring ratio is NaN.")

    table.obs[keys.ring_ratio(key_added)] = np.minimum(ratio, max_ratio)
    table.obsm[keys.ring_profile(key_added)] = profile
    params = {"cell_type": cell_types, "channel": channel, "image": image, "core": core, "max_ratio": max_ratio}
    params |= {"n_bins": n_bins, "pseudocount": pseudocount}
    table.uns[key_added] = slide.record("ring_profile", params, radius=width * (np.arange(n_bins) + 0.5))
    return install(sdata, copy=copy, tables={name: table})
