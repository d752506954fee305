"""The public reader."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from .._affine import Matrix, length_factor
from .._checks import check_choice, check_positive, examples
from .._data.platforms import MIN_QUALITY
from .._data.records import PARAMS, make_record
from .._data.sections import SAMPLE, SECTION, level_of
from .._data.text_table import TextFormat, is_parquet
from .._data.transcripts import keys
from .._data.transcripts.columns import Choices
from .._data.transcripts.filter import Filter, Tally
from .._data.transcripts.parquet import ParquetSource
from .._data.transcripts.partitions import Partitions
from .._data.transcripts.source import VALUE_TYPES, Geometry, Source
from .._data.transcripts.stereoseq import GefSource
from .._data.transcripts.text import TextSource
from .._log import logger
from .._parallel import thread_count

if TYPE_CHECKING:  # dask's workers import this package too, and need no spatialdata
    from spatialdata import SpatialData
    from spatialdata.transformations import BaseTransformation

SCAN_ROWS = 25_000_000
# More parsers would only wait for the one thread that reads and filters, and each holds a block.
_MAX_THREADS = 6
_WHY_DROPPED = {
    keys.OTHER_SECTION: "of other sections",
    keys.NO_GENE: "without a gene name",
    keys.CONTROL: "of control probes",
    keys.LOW_QUALITY: "of low quality",
}


def read_transcripts(
    path: str | PathLike[str],
    *,
    min_quality: float | None = MIN_QUALITY,
    drop_controls: bool = True,
    section: str | int | Mapping[str, str | int] | None = None,
    columns: Mapping[str, str | None] | None = None,
    microns_per_unit: float | None = None,
    sep: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
    scan: bool | None = None,
    scratch_dir: str | PathLike[str] | None = None,
    n_jobs: int | None = None,
) -> SpatialData:
    r"""Read a vendor's output folder, its file of molecules, or any table with x, y and gene.

    The format is told from the file's content and the platform from its column names. Memory does not grow
    with the file, and what is dropped is logged and recorded.

    Parameters
    ----------
    path
        The output folder of Xenium, MERSCOPE, CosMx, Stereo-seq or Visium HD; or delimited text (plain or gzip,
        including GEM), parquet or GEF.
    min_quality
        Keep molecules whose ``qv`` is at least this, if the file has that column. `None` keeps all.
    drop_controls
        Drop control probes, unused codewords and rows whose ``is_gene`` is false.
    section
        Read one tissue section: a value of the section column, or ``{column: value}`` if there are several.
    columns
        The file's names for any of ``"x"``, ``"y"``, ``"gene"``, ``"count"``, ``"qv"``, ``"is_gene"``,
        ``"section"`` and ``"cells"``, where they are not recognised. A name of `None` ignores them.
    microns_per_unit
        The length of one unit of x and y, in place of the platform's.
    sep, header, decimal
        A text file's separator, the line of its header (from 0) and its decimal mark, in place of the guesses.
    scan
        Whether to parse and check the whole file now; by default, up to 25 million rows. Otherwise the call
        returns at once, and a bad row raises its error when its partition is computed.
    scratch_dir
        Where parsed rows wait while the result is in use, by default the system's temporary folder.
    n_jobs
        Threads that parse; `None` is all cores.

    Returns
    -------
    A :class:`~spatialdata.SpatialData` with

    ``points["transcripts"]``
        A dask table of ``x`` and ``y`` (float64, in the file's units), ``gene`` (categorical, the feature key),
        ``count``, any section columns, and the file's columns of cells and nuclei under their own names. Offsets and
        bin size are its transformation to ``"global"``.
    ``attrs["topocell"]["transcripts"]``
        ``kind``, ``format_version``, ``platform``, ``unit``, ``microns_per_unit``, ``scale``, ``source``,
        ``params``, ``scanned``, ``n_rows``, ``n_molecules``, ``n_genes``, ``sections`` and ``dropped`` (molecules, by
        reason). Without a scan, ``n_rows`` is the file's (an estimate for text) and the counts after it are `None`.

    A folder also gives its images, outlines and ``tables["table"]`` of cells, as far as it has them. Visium HD has no
    molecules, and gives the table of its finest bins.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import topocell as tc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "spots.csv")
    ...     _ = path.write_text("Gene;X;Y\nGfap;1,5;2\nBlank-3;4;5\n")
    ...     sdata = tc.io.read_transcripts(path)
    >>> sdata["transcripts"].compute()
         x    y  gene  count
    0  1.5  2.0  Gfap      1
    >>> sdata.attrs["topocell"]["transcripts"]["dropped"]["control"]
    1
    """
    from spatialdata import SpatialData
    from spatialdata.models import PointsModel

    if min_quality is not None and (not isinstance(min_quality, Real) or not math.isfinite(min_quality)):
        raise ValueError(f"min_quality must be a number or None, got {min_quality!r}.")
    if microns_per_unit is not None:
        check_positive("microns_per_unit", microns_per_unit)
    check_choice("scan", scan, (None, True, False))
    threads = min(thread_count(n_jobs), _MAX_THREADS)

    path = Path(path).expanduser().absolute()
    if whole_folder := path.is_dir():
        from .._data.transcripts import folders

        if (path := folders.find_molecules(path)).is_dir():
            if section is not None or columns or microns_per_unit is not None:
                raise ValueError(f"{path} holds bins, to which section=, columns= and microns_per_unit= do not apply.")
            return folders.read_visium_hd(path)
    source = _open(path, columns or {}, TextFormat(sep, header, decimal))
    elements, geometry = dict[str, Any](), source.geometry()
    if whole_folder:
        elements, geometry = folders.read_beside(path, source.platform.name, geometry)
    if microns_per_unit is not None:
        geometry = replace(geometry, microns_per_unit=float(microns_per_unit))
    quality = None if min_quality is None else float(min_quality)
    rules = Filter(source, quality, bool(drop_controls), _chosen_section(source, section))
    partitions = Partitions(rules, threads, scratch_dir)
    record = _record(rules, geometry) | {keys.FOLDER: whole_folder}
    if scan or (scan is None and source.n_rows <= SCAN_ROWS):
        record |= _scan_record(rules, *partitions.scan())
    record[keys.ANCHORS] = partitions.anchors()

    # PointsModel.parse would compute the table to check its index and to list its genes.
    points = partitions.to_dask()
    points.attrs[PointsModel.ATTRS_KEY] = {PointsModel.FEATURE_KEY: keys.GENE}
    points.attrs[PointsModel.TRANSFORM_KEY] = {"global": _transformation(geometry.to_global)}
    _report(source.path, record)
    return SpatialData.init_from_elements({keys.POINTS: points} | elements, attrs={keys.ATTRS: {keys.POINTS: record}})


def _open(path: Path, chosen: Choices, text_format: TextFormat) -> Source:
    if is_parquet(path):
        return ParquetSource(path, chosen)
    return GefSource(path, chosen) if h5py.is_hdf5(path) else TextSource(path, chosen, text_format)


def _section_columns(source: Source) -> list[str]:
    return [role for role in source.columns if role != keys.GENE and role not in VALUE_TYPES]


def _chosen_section(source: Source, section: Any) -> dict[str, str]:
    """Turn the `section` argument into the value wanted of each section column."""
    if section is None:
        return {}
    available = _section_columns(source)
    if not available:
        raise ValueError(f"{source.path} has no column of sections. Name it with columns={{'section': ...}}.")
    if not isinstance(section, Mapping):
        # A patient or a batch beside the one column of sections leaves no doubt.
        own = [name for name in available if level_of(name) in (SECTION, SAMPLE)] or available
        if len(own) > 1:
            raise ValueError(f"{source.path} has the section columns {available}. Pass section={{column: value}}.")
        section = {own[0]: section}
    for column in section:
        check_choice("Each key of section", str(column).lower(), available)
    return {column.lower(): str(value) for column, value in section.items()}


def _transformation(matrix: Matrix) -> BaseTransformation:
    from spatialdata.transformations import Affine, Identity, Translation

    axes, shift = (keys.X, keys.Y), matrix[:2, 2]
    if not np.array_equal(matrix[:2, :2], np.eye(2)):
        return Affine(matrix, input_axes=axes, output_axes=axes)
    return Translation(shift, axes=axes) if shift.any() else Identity()


def _record(rules: Filter, geometry: Geometry) -> dict[str, Any]:
    """Return what is known without a pass over the file."""
    source = rules.source
    size, modified = source.stamp
    params = {"min_quality": rules.min_quality, "drop_controls": rules.drop_controls, "section": dict(rules.section)}
    return make_record("read_transcripts", params) | {
        keys.PLATFORM: source.platform.name,
        keys.UNIT: geometry.unit,
        keys.MICRONS_PER_UNIT: geometry.microns_per_unit,
        keys.SCALE: length_factor(geometry.to_global),
        keys.SOURCE: {"path": str(source.path), "size": size, "modified_ns": modified, "columns": dict(source.columns)},
        keys.SCANNED: False,
        keys.N_ROWS: source.n_rows,
        keys.N_MOLECULES: None,
        keys.N_GENES: None,
        keys.SECTIONS: dict.fromkeys(_section_columns(source)),
        keys.DROPPED: None,
    }


def _scan_record(rules: Filter, tally: Tally, n_rows: int) -> dict[str, Any]:
    """Return what a pass over the file adds to the record, or explain why it kept nothing."""
    path = rules.source.path
    for column, name in rules.section.items():
        if name not in (names := sorted(tally.sections[column].to_pylist())):
            present = examples(map(repr, names), 20)
            raise ValueError(f"section={name!r} is not in column {column!r} of {path}, which has {present}.")
    dropped = {reason: tally.dropped[reason] for reason in keys.REASONS}
    if not n_rows:
        raise ValueError(f"{path} has no molecules to keep. {_describe_dropped(dropped)}")
    return {
        keys.SCANNED: True,
        keys.N_ROWS: n_rows,
        keys.N_MOLECULES: tally.molecules,
        keys.N_GENES: len(tally.names[keys.GENE]),
        keys.SECTIONS: {column: sorted(tally.names[column].to_pylist()) for column in tally.sections},
        keys.DROPPED: dropped,
    }


def _describe_dropped(dropped: Mapping[str, float]) -> str:
    causes = [f"{count:,.0f} {_WHY_DROPPED[reason]}" for reason, count in dropped.items() if count]
    return f"Dropped {', '.join(causes) or 'nothing'}."


def _report(path: Path, record: Mapping[str, Any]) -> None:
    name = f"{path.name} ({record[keys.PLATFORM]})"
    if record[keys.SCANNED]:
        kept = f"{record[keys.N_MOLECULES]:,.0f} molecules of {record[keys.N_GENES]:,} genes"
        lines = [f"Read {kept} from {name}. {_describe_dropped(record[keys.DROPPED])}"]
    else:
        lines = [
            f"Opened {name}, of about {record[keys.N_ROWS]:,} rows. They are checked and filtered "
            f"({record[PARAMS]}) as they are used; scan=True does that now, and counts what is dropped."
        ]
    if record[keys.UNIT] not in (None, "µm") and record[keys.MICRONS_PER_UNIT]:
        lines.append(f"One {record[keys.UNIT]} is taken as {record[keys.MICRONS_PER_UNIT]:g} µm (microns_per_unit=).")
    for column, values in record[keys.SECTIONS].items():
        if values and len(values) > 1:
            lines.append(f"Column {column!r} has {len(values)} sections ({examples(values)}); section= reads one.")
    logger.info(" ".join(lines))
