"""`io.read_cytometry`."""

from collections.abc import Iterable, Mapping, Sequence

from anndata import AnnData

from .._checks import check_integer
from .._data.cytometry.joining import File, read_events


def read_cytometry(
    path: File | Iterable[File] | Mapping[str, File],
    *,
    markers: Sequence[str] | None = None,
    obs_columns: Sequence[str] = (),
    dataset: int | None = None,
    decimal: str | None = None,
) -> AnnData:
    r"""Read flow or mass cytometry events from FCS files or tables.

    FCS values are scaled by the file's gain, log amplification and time step. They are neither compensated nor
    transformed: see :func:`topocell.pp.compensate` and :func:`topocell.pp.arcsinh`.

    Parameters
    ----------
    path
        An FCS file (2.0, 3.0, 3.1, or Coulter's LMD), a delimited table with one row an event, a list of files, a
        mapping from sample names to files, or a folder of FCS files. Channels are aligned by name.
    markers
        The marker or channel names that go to `X`, in this order. By default all but time, scatter, pulse shape,
        mass cytometry's barcodes, DNA and cisplatin, and a table's text, label and id columns.
    obs_columns
        Further markers or channels that go to `obs`, such as a label that is a number.
    dataset
        Which data set of an FCS file to read, from 0. Needed only if their event counts differ.
    decimal
        The decimal mark of a table, ``"."`` or ``","``. Needed only if the table leaves it open.

    Returns
    -------
    AnnData
        Events × markers, with

        - ``var["channel"]`` and ``var["marker"]``. `var_names` are the markers; a channel without one keeps its own
          name, and a repeated marker gets its channel in brackets.
        - ``obs["sample"]``, and every other column under its channel's name.
        - ``uns["cytometry"]``: the tables ``samples``, ``keywords`` and ``spillover``.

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
    return read_events(path, markers, obs_columns, dataset, decimal)
