"""`io.read_cytometry` and `io.write_fcs`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from anndata import AnnData

from .._checks import check_integer, check_key
from .._data.columns import names_of
from .._data.cytometry import keys as names
from .._data.cytometry.events import check_adata
from .._data.cytometry.export import write_labelled
from .._data.cytometry.joining import File, read_events
from .._data.cytometry.markers import Panel
from .._data.cytometry.sheet import Sheet
from .._data.records import PARAMS, keys_of
from .._data.text_table import TextFormat


def read_cytometry(
    path: File | Iterable[File] | Mapping[str, File] | None = None,
    *,
    samples: Sheet | None = None,
    markers: Sequence[str] | None = None,
    obs_columns: Sequence[str] = (),
    panel: Panel | None = None,
    dataset: int | None = None,
    sep: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
) -> AnnData:
    r"""Read flow or mass cytometry events from FCS files or tables.

    FCS values are scaled by the file's gain, log amplification and time step. They are neither compensated nor
    transformed: see :func:`topocell.pp.compensate` and :func:`topocell.pp.arcsinh`.

    Parameters
    ----------
    path
        An FCS file (2.0 to 3.2, or Coulter's LMD), a text or parquet table with one row an event, a list of files, a
        mapping from sample names to files, or a folder of FCS files. Channels are aligned by name. By default
        the files that `samples` names, from its folder.
    samples
        A sheet (a file or a DataFrame) with a row for each sample. Its column ``file`` or ``sample`` finds the row,
        ``sample`` gives the name, and the other columns, such as donor, condition and batch, go to `obs`.
    markers
        The marker or channel names that go to `X`, in this order. By default they are told from time, scatter,
        pulse shape, beads, barcodes, viability dyes, empty channels and labels by their names and values.
    obs_columns
        Further markers or channels that go to `obs`, such as a label that is a number.
    panel
        A sheet (a file or a DataFrame) with the columns ``channel``, ``marker`` and optionally ``use``. It renames the
        channels, and only those that it lists, and does not mark as unused, go to `X`. A mapping from channels to
        markers only renames.
    dataset
        Which data set of an FCS file to read, from 0. Needed only if their event counts differ.
    sep, header, decimal
        A text table's separator, the line of its header (from 0) and its decimal mark, in place of the guesses.

    Returns
    -------
    AnnData
        Events × markers, with

        - ``var["channel"]`` and ``var["marker"]``. `var_names` are the markers; a channel without one keeps its own
          name, and a repeated marker gets its channel in brackets.
        - ``obs["sample"]``, and every other column under its channel's name.
        - ``uns["cytometry"]``: the tables ``samples``, ``keywords``, ``spillover`` and ``others``, which says why
          each other channel is no marker.
        - ``obsm["preprocessed"]``: whether ``pp`` has compensated, and transformed, each event.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import topocell as tc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "marrow.csv")
    ...     _ = file.write_text("Time,CD34,CD38\n0.1,900,12\n0.2,15,840\n")
    ...     adata = tc.io.read_cytometry(file)
    >>> list(adata.var_names), list(adata.obs)
    (['CD34', 'CD38'], ['sample', 'Time'])
    """
    if dataset is not None:
        check_integer("dataset", dataset, 0)
    return read_events(path, samples, markers, obs_columns, panel, dataset, TextFormat(sep, header, decimal))


def write_fcs(
    adata: AnnData, folder: File, *, keys: str | Sequence[str] | None = None, overwrite: bool = False
) -> list[Path]:
    """Write an FCS file for each sample, with the labels as further channels, to gate on in FlowJo and the like.

    The files have all events and channels. Their values are untransformed, and compensated if
    :func:`topocell.pp.compensate` has run. A label is its position among the categories, from 0, and -1 is none.

    Parameters
    ----------
    adata
        Clustered or gated events.
    folder
        Where the files go, with ``labels.csv``, which names each number.
    keys
        The columns of `obs` to add. By default the quality checks, and every clustering with its lineages.
    overwrite
        Replace files that this function wrote. No other file is ever replaced.

    Returns
    -------
    list of pathlib.Path
        The FCS files.

    Examples
    --------
    >>> import anndata, numpy as np, tempfile
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.array([[900.0, 12], [15, 840]]))
    >>> adata.obs["gate"] = ["stem", "other"]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [file.name for file in tc.io.write_fcs(adata, folder, keys="gate")]
    ['events.fcs']
    """
    check_adata(adata)
    if keys is None:
        found = keys_of(adata, "rare_populations", "assign_populations", "xshift", "tsne_kmeans")
        lineages = [adata.uns[key][PARAMS].get("lineage_key") for key in found]
        keys = [key for key in [names.QC, names.POPULATION, *found, names.LINEAGE, *lineages] if key in adata.obs]
    for key in (chosen := names_of(keys)):
        check_key("keys", key, adata.obs.columns, "adata.obs")
    return write_labelled(adata, Path(folder).expanduser(), chosen, overwrite)
