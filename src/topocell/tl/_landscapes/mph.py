"""Multiparameter persistence landscapes of the clouds in a table."""

from typing import Any

from ..._data.landscapes import keys
from ..._data.landscapes.gather import gather
from ..._data.landscapes.stored import Data, store
from .compute import compute


def mph_landscape(
    data: Data,
    *,
    cell_type: Any = None,
    cell_type_key: str = "topact",
    table_key: str | None = None,
    groupby: str | None = None,
    regions: Any = None,
    n_neighbors: int = 5,
    function: str | None = None,
    radii: Any = None,
    codensities: Any = None,
    max_edge: float | None = None,
    degree: int = 1,
    n_landscapes: int = 3,
    key_added: str = keys.DEFAULT_KEY,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "Data | None":
    r"""Measure the loops or clusters that cells form, with exact multiparameter persistence landscapes.

    The codensity :math:`f(x)` of a point is the sum of its distances to its nearest neighbours.
    :math:`M(c, r)` is the homology of the flag complex on the points with :math:`f \le c` and the edges no
    longer than :math:`r`. With :math:`v` the direction of the grid's diagonal, scaled to one unit of radius,

    .. math:: \lambda_k(p) = \sup \{\varepsilon : \operatorname{rank}(M(p - \varepsilon v) \to
        M(p + \varepsilon v)) \ge k\}.

    A few stray or mislabelled points enter late, so they do not hide a loop (Vipond et al., PNAS 118, 2021).

    Parameters
    ----------
    data
        A SpatialData, or an AnnData with ``obsm["spatial"]``.
    cell_type
        The label, or list of labels, whose rows are the points. `None` takes every row.
    cell_type_key
        The ``obs`` column of labels. A table without ``"topact"`` falls back on ``"cell_type"``.
    table_key
        The table of a SpatialData. By default, the one with coordinates and `cell_type_key`.
    groupby
        An ``obs`` column, such as the sample, each of whose values gets its own clouds. By default, each
        section does: each element that the table annotates, or each value of a column named like ``sample`` or
        ``image``. Sections are never pooled: a patient with several images gets clouds for each.
    regions
        The name of a shapes element, each of whose shapes gets its own cloud. Or a GeoDataFrame or a list
        of polygons, in the units of ``obsm["spatial"]``. Points on a border count as inside.
    n_neighbors
        The number of neighbours in the codensity, which is measured within each cloud. A cloud with no more
        points than this has zero landscapes.
    function
        A numeric ``obs`` column to use in place of codensity. Low values enter first.
    radii, codensities
        Evenly spaced, ascending axes. By default each has 100 values, chosen from all the clouds together.
        They only say where :math:`\lambda` is sampled: points and edges beyond them still count.
    max_edge
        Leave out longer edges, as RIVET and multipers do. Loops that are then never filled overstate
        :math:`\lambda` at large radii.
    degree
        1 for loops, 0 for clusters.
    n_landscapes
        How many landscapes :math:`\lambda_1, \lambda_2, \ldots` to keep.
    key_added
        Where the result goes in ``uns``.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    `None`, or the copy. Sets ``uns[key_added]`` (of the table; of ``topact_types`` for a store) to a dict with

    ``landscapes``
        Clouds × k × codensity × radius, in units of radius.
    ``codensity``, ``radius``
        The axes.
    ``clouds``
        A DataFrame with each cloud's ``n_points``, group and ``region``, the columns of `regions`, and the
        ``obs`` columns that are constant within every cloud.
    ``points``, ``outlines``
        The x, y and codensity of each cloud's points in turn, and each cloud's region as WKT.
    ``params``, ``derived_from``
        The arguments with ``microns_per_unit``, if it is known, and what
        tells later steps whether the points have changed.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud()
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> adata.uns["mph_landscape"]["landscapes"].shape
    (4, 3, 100, 100)
    """
    clouds = gather(data, cell_type, cell_type_key, table_key, groupby, regions, function)
    collection = compute(
        clouds,
        n_neighbors=n_neighbors,
        radii=radii,
        codensities=codensities,
        max_edge=max_edge,
        degree=degree,
        n_landscapes=n_landscapes,
        n_jobs=n_jobs,
    )
    return store(data, key_added, collection, copy=copy)
