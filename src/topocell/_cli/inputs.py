"""Opening the files that users name."""

import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import anndata
import pandas as pd
from anndata import AnnData
from pandas.api.types import is_numeric_dtype

from .._checks import check_key, examples
from .._data.outputs import H5AD, is_zarr
from .._data.platforms import matching
from .._data.text_table import LayoutError, TextFormat, read_table
from .._log import logger
from .console import describe
from .markers import read_marker_file
from .options import shapes_files

# Plain, then Xenium's, MERSCOPE's, CosMx's and QuPath's tables of cells.
_COORDINATES = ("{}", "{}_centroid", "center_{}", "Center{}_global_px", "Centroid {} µm", "Centroid {} px")


def is_object(path: Path) -> bool:
    """Tell whether a path holds an AnnData or a SpatialData."""
    return path.suffix.lower() == H5AD or is_zarr(path)


def read_object(path: Path) -> Any:
    """Read an h5ad file, or the zarr store of an AnnData or a SpatialData."""
    try:
        if not path.is_dir():
            return anndata.read_h5ad(path)
        if (path / "obs").is_dir():
            return anndata.read_zarr(path)
        import spatialdata

        return spatialdata.read_zarr(path)
    except MemoryError:
        raise
    except Exception as error:  # a damaged file fails in any of several libraries, none of which names it
        raise ValueError(f"{path} cannot be read as an AnnData or a SpatialData: {describe(error)}") from error


def read_reference(path: Path, *, cell_type_key: str, gene_key: str | None, text_format: TextFormat) -> Any:
    """Read annotated cells, a saved classifier, marker lists, or a table of mean profiles."""
    if is_object(path):
        data = read_object(path)
        if isinstance(data, AnnData):
            return data
        labelled = [name for name, table in data.tables.items() if cell_type_key in table.obs]
        if len(labelled) != 1:
            raise ValueError(
                f"{len(labelled)} of the tables of {path} ({examples(data.tables)}) have obs[{cell_type_key!r}]. "
                f"Check --cell-type-key, or name one table, as in {path / 'tables' / 'NAME'}."
            )
        return data.tables[labelled[0]]
    if path.suffix == ".npz" or (zipfile.is_zipfile(path) and path.suffix != ".xlsx"):
        from ..tl import Classifier

        return Classifier.load(path)
    if (markers := read_marker_file(path)) is not None:
        return markers
    try:
        return _read_profiles(path, gene_key, text_format)
    except LayoutError as error:
        raise ValueError(f"{error} The reference's options are --reference-sep and --reference-header.") from error


def read_matrix(path: Path, text_format: TextFormat, gene_key: str | None = None) -> pd.DataFrame:
    """Read a table of numbers, whose rows are named by the column `gene_key`, or else by the first of text."""
    table = _read_table(path, text_format)
    if not is_numeric_dtype(table.index):
        table = table.reset_index(names="")
    # A column of numbers with a stray word is no annotation: it is refused below.
    text = [name for name in table if not is_numeric_dtype(table[name])]
    text = [name for name in text if pd.to_numeric(table[name], errors="coerce").isna().mean() > 0.5]
    if gene_key is not None:
        check_key("gene_key", gene_key, list(table), str(path))
    names = next(iter(text), None) if gene_key is None else gene_key
    if unused := [name for name in text if name != names]:
        logger.info(f"Left out the text columns {examples(map(repr, unused))} of {path}.")
    table = table.drop(columns=unused) if names is None else table.drop(columns=unused).set_index(names)
    return table.apply(_numbers, path=path)


def _read_profiles(path: Path, gene_key: str | None, text_format: TextFormat) -> pd.DataFrame:
    table = read_matrix(path, text_format, gene_key)
    if table.index.equals(pd.RangeIndex(len(table))):
        raise ValueError(f"{path} has no column of gene names. If they are numbers, name it with --gene-key.")
    return table.rename(index=str)


def read_cells(
    path: Path, *, x: str | None, y: str | None, wanted: list[str], function: str | None, text_format: TextFormat
) -> AnnData:
    """Read a table with one row a cell. A column spelled nearly as a wanted one takes that name."""
    table = _read_table(path, text_format, wanted)
    xy = pd.DataFrame({axis: _coordinate(table, path, axis, name) for axis, name in (("x", x), ("y", y))})
    for name in filter(None, [*wanted, function]):
        if name not in table and len(found := matching(list(table), name)) == 1:
            table = table.rename(columns={found[0]: name})
    for name in table.columns[[dtype.kind not in "iufb" for dtype in table.dtypes]]:
        table[name] = pd.Categorical(table[name].map(str, na_action="ignore").replace("", None))
    # A slash would start a group in h5ad and zarr.
    table.columns = [name.replace("/", "_") or f"column_{i + 1}" for i, name in enumerate(table.columns)]
    table.index = table.index.astype(str)
    logger.info(f"Read {len(table):,} rows of {path}.")
    return AnnData(obs=table, obsm={"spatial": xy.to_numpy(float)})


def _read_table(path: Path, text_format: TextFormat, identifiers: Collection[str] = ()) -> pd.DataFrame:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, but not a zarr store.")
    table = read_table(path, text_format, identifiers=identifiers)
    if table.columns.has_duplicates:
        raise ValueError(f"{path} has several columns called {examples(table.columns[table.columns.duplicated()])}.")
    return table


def _coordinate(table: pd.DataFrame, path: Path, axis: str, name: str | None) -> pd.Series:
    """Take one coordinate out of the table."""
    spellings = [pattern.format(axis) for pattern in _COORDINATES] if name is None else [name]
    found = [name] if name in table else next(filter(None, (matching(list(table), s) for s in spellings)), [])
    if len(found) != 1:
        raise ValueError(
            f"{path} has {'several columns' if found else 'no column'} for {name or axis} among "
            f"{examples(map(repr, table), 30)}. Name it with --{axis}."
        )
    return _numbers(table.pop(found[0]), path)


def _numbers(column: pd.Series, path: Path) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    if numbers.isna().any():
        row = int(numbers.isna().to_numpy().argmax())
        value = "missing" if pd.isna(column.iloc[row]) else repr(column.iloc[row])
        raise ValueError(f"The column {column.name!r} of {path} must hold numbers, but in row {row + 1} it is {value}.")
    return numbers


def read_shapes(name: str | None) -> Any:
    """Read a GeoJSON file. Any other text is left as the name of an element."""
    if name is None or not shapes_files(name):
        return name
    import geopandas

    try:
        return geopandas.read_file(Path(name).resolve(strict=True)).set_crs(None, allow_override=True)
    except RuntimeError as error:
        raise ValueError(f"{name} cannot be read as GeoJSON: {describe(error)}") from error
