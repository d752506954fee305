"""`tl.rename_types`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from anndata import AnnData

from ..._checks import check_key
from ..._data.columns import label_text
from ..._data.objects import copy_of
from ..._data.spots import keys as names
from ..._data.spots.finding import open_results
from ..._data.spots.relabelling import rename_labels

if TYPE_CHECKING:
    from spatialdata import SpatialData


def rename_types(
    data: "SpatialData | AnnData", mapping: Mapping[str, str], *, key: str = names.DEFAULT, copy: bool = False
) -> "SpatialData | AnnData | None":
    """Name and merge the types of a result, such as those that were learnt from the slide.

    Later steps, accessors and plots use the new names. Cells from before follow a new name, and are out of date after
    a merge.

    Parameters
    ----------
    data
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store. :func:`~topocell.io.write_results`
        saves the change.
    mapping
        From present names to new ones. Types that get the same name are merged, and so is a broader type that holds
        only those. ``"unassigned"`` takes a type's label away. The other types keep their names.
    key
        The `key_added` of the run.
    copy
        Return a copy with the new names, and leave `data` alone.

    Returns
    -------
    `None`, or the copy. Replaces ``obs["topact"]`` and its colours, in the tables of spots and of types.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.rename_types(sdata, {"PT": "tubule", "TAL": "tubule", "DCT": "tubule", "ENDO": "vessel"})
    >>> tc.get.types(sdata).index[:2].tolist()
    ['tubule', 'vessel']
    """
    if not hasattr(mapping, "items"):
        raise TypeError(f"mapping must be a dict from present names to new ones, got {type(mapping).__name__}.")
    present = list(dict.fromkeys(label for result in open_results(data, key) for label in result.labels))
    renames = {}
    for old, new in mapping.items():
        check_key("mapping", label_text(old), present, "the cell types")
        if not isinstance(new, str) or not new.strip():
            raise ValueError(f"The new name of {old!r} must be text, got {new!r}.")
        renames[label_text(old)] = new
    target = copy_of(data) if copy else data
    rename_labels(target, open_results(target, key), renames)
    return target if copy else None
