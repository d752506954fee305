"""Join the columns of one or many files into an AnnData."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from ..._checks import examples
from ..._cytometry import channels
from ..._cytometry.intensities import declared_transformed
from ..._log import logger
from ..._parallel import progress
from ..columns import as_labels
from ..records import make_record
from ..text_table import TextFormat
from . import keys
from .files import Sample, read_file
from .markers import Panel, choose_markers, unique_names
from .sheet import Sheet, listed_files, read_samples, rows_for, with_sheet

File = str | PathLike[str]


def read_events(
    path: File | Iterable[File] | Mapping[str, File] | None,
    sheet: Sheet | None,
    markers: Sequence[str] | None,
    obs_columns: Sequence[str],
    panel: Panel | None,
    dataset: int | None,
    text_format: TextFormat,
) -> AnnData:
    """Read the files, and align their markers."""
    files = _name_files(listed_files(sheet) if path is None else path)
    table = None if sheet is None else read_samples(sheet)
    # A single table may name its own samples, so it is matched once it has been read.
    rows = rows_for(table, dict(files)) if table is not None and len(files) > 1 else None
    listed = progress(files.values(), description="Files") if len(files) > 1 else files.values()
    samples = [read_file(file, dataset, text_format) for file in listed]
    if table is not None and rows is None and keys.SAMPLE not in samples[0].channels:
        rows = rows_for(table, dict(files))
    if rows is not None and keys.SAMPLE in rows:
        files = dict(zip(rows[keys.SAMPLE], files.values(), strict=True))
    positions, reasons = choose_markers(samples, markers, obs_columns, panel)
    positions = _align(samples, positions)
    sizes = [len(sample.columns[0]) for sample in samples]
    if not sum(sizes):
        raise ValueError(f"There are no events in {examples(files.values())}.")

    # A file may leave a marker's name out where another file gives it.
    marker_names = [
        next(filter(None, (sample.markers[j] for sample, j in zip(samples, column, strict=True))), "")
        for column in zip(*positions, strict=True)
    ]
    channel_names = [samples[0].channels[j] for j in positions[0]]
    var = pd.DataFrame(
        {keys.CHANNEL: channel_names, keys.MARKER: marker_names}, index=unique_names(channel_names, marker_names)
    )
    single = all(s.columns[j].dtype == np.float32 for s, chosen in zip(samples, positions, strict=True) for j in chosen)
    values = np.empty((sum(sizes), len(var)), np.float32 if single else np.float64)
    for sample, chosen, block in zip(samples, positions, np.split(values, np.cumsum(sizes)[:-1]), strict=True):
        for column, j in enumerate(chosen):
            block[:, column] = _numbers(sample, j)

    obs = _annotations(samples, positions, list(files), sizes)
    if table is not None:
        obs = with_sheet(
            obs, rows_for(table, dict.fromkeys(as_labels(obs[keys.SAMPLE]).categories)) if rows is None else rows
        )
    source = _describe(samples, positions, list(files), sizes, channel_names)
    columns = {keys.CHANNEL: samples[0].channels, keys.MARKER: samples[0].markers, "reason": reasons}
    source["others"] = others = pd.DataFrame(columns).drop(index=positions[0]).reset_index(drop=True)
    _report(len(obs), var.index, others)
    record = make_record("read_cytometry", {"dataset": dataset, **text_format._asdict()}, **source)
    steps = {keys.steps(None): np.zeros((len(obs), len(keys.STEPS)), bool)}
    return AnnData(values, obs=obs, var=var, obsm=steps, uns={keys.SOURCE: record})


def _report(n_events: int, markers: pd.Index, others: pd.DataFrame) -> None:
    names = unique_names(list(others[keys.CHANNEL]), list(others[keys.MARKER])).to_series(index=others.index)
    kinds = "; ".join(f"{', '.join(own)} ({reason})" for reason, own in names.groupby(others["reason"], sort=False))
    logger.info(
        f"Read {n_events:,} events of {len(markers)} markers: {', '.join(markers)}. "
        f"Not markers, and kept in obs: {kinds or 'none'}. markers= or panel= chooses others."
    )


def _name_files(path: File | Iterable[File] | Mapping[str, File]) -> dict[str, Path]:
    """Name each sample after its file, with as many of its folders as it takes to tell the files apart."""
    if isinstance(path, Mapping):
        names, files = [str(name) for name in path], [Path(file).expanduser() for file in path.values()]
    else:
        files = [Path(file).expanduser() for file in ([path] if isinstance(path, str | PathLike) else path)]
        if len(files) == 1 and files[0].is_dir():
            files = sorted(f for f in files[0].glob("[!.]*") if f.suffix.lower() in (".fcs", ".lmd"))
        parts = [(*f.absolute().parent.parts, Path(f.name.removesuffix(".gz")).stem) for f in files]
        depth = next((d for d in range(1, 9) if len({p[-d:] for p in parts}) == len(set(parts))), 1)
        names = list(make_index_unique(pd.Index(["_".join(p[-depth:]) for p in parts])))
    if not files:
        raise ValueError(f"path={path!r} holds no cytometry files.")
    return dict(zip(names, files, strict=True))


def _align(samples: list[Sample], positions: list[list[int]]) -> list[list[int]]:
    """Put each file's marker columns in the first file's order: by marker, or by channel where a file lacks markers."""

    def names(sample: Sample, chosen: list[int]) -> tuple[pd.Index, pd.Index]:
        channel_names = [sample.channels[j] for j in chosen]
        return unique_names(channel_names, [sample.markers[j] for j in chosen]), unique_names(
            channel_names, channel_names
        )

    first, aligned = names(samples[0], positions[0]), []
    for sample, chosen in zip(samples, positions, strict=True):
        own = names(sample, chosen)
        for wanted, present, by_channel in zip(first, own, (False, True), strict=True):
            if set(wanted.str.lower()) != set(present.str.lower()) or len(wanted) != len(present):
                continue
            exact = set(wanted) == set(present)
            lookup = dict(zip(present if exact else present.str.lower(), chosen, strict=True))
            order = [lookup[name] for name in (wanted if exact else wanted.str.lower())]
            pairs = [(samples[0].markers[i], sample.markers[j]) for i, j in zip(positions[0], order, strict=True)]
            if not (by_channel and any(a and b and a.lower() != b.lower() for a, b in pairs)):
                aligned.append(order)
                break
        else:
            raise ValueError(
                f"The files have different markers. Only in {samples[0].path}: "
                f"{examples(first[0].difference(own[0])) or 'none'}. Only in {sample.path}: "
                f"{examples(own[0].difference(first[0])) or 'none'}. Pass the shared ones as markers=."
            )
    return aligned


def _numbers(sample: Sample, j: int) -> np.ndarray:
    column = sample.columns[j]
    numbers = np.asarray(pd.to_numeric(column, errors="coerce"), float)
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        entry = np.asarray(column, object)[bad[0]]
        raise ValueError(
            f"In {sample.path}, {sample.channels[j]!r} has {len(bad):,} values that are not finite numbers, the first "
            f"in event {bad[0] + 1}: {'missing' if pd.isna(entry) else repr(entry)}. If it is no marker, name it in "
            "obs_columns=."
        )
    return numbers


def _annotations(samples: list[Sample], positions: list[list[int]], names: list[str], sizes: list[int]) -> pd.DataFrame:
    frames = []
    for sample, chosen in zip(samples, positions, strict=True):
        others = [j for j in range(len(sample.columns)) if j not in chosen]
        titles = make_index_unique(pd.Index([channels.column_name(sample.channels[j]) for j in others], dtype=object))
        columns = {title: np.asarray(sample.columns[j]) for title, j in zip(titles, others, strict=True)}
        frames.append(pd.DataFrame(columns, index=range(len(sample.columns[0]))))
    obs = pd.concat(frames, ignore_index=True)
    for title in obs.columns:
        if obs[title].dtype.kind not in "iufb":
            obs[title] = obs[title].astype(str).where(obs[title].notna() & (obs[title] != "")).astype("category")
    if keys.SAMPLE in obs and len(samples) == 1:  # The table names its own samples.
        obs[keys.SAMPLE] = obs[keys.SAMPLE].astype("category")
    else:
        obs = obs.rename(columns={keys.SAMPLE: f"{keys.SAMPLE}_in_file"})
        obs.insert(0, keys.SAMPLE, pd.Categorical.from_codes(np.repeat(np.arange(len(names)), sizes), names))
    if all(sample.event_names is not None for sample in samples):
        return obs.set_axis(make_index_unique(pd.Index(np.concatenate([s.event_names for s in samples])).astype(str)))
    return obs.set_axis(obs.index.astype(str))


def _describe(
    samples: list[Sample], positions: list[list[int]], names: list[str], sizes: list[int], channel_names: list[str]
) -> dict[str, pd.DataFrame]:
    """Tabulate the files' metadata. Names are values in long tables, since a key cannot hold a slash."""
    keywords, spillover = [], []
    for name, sample, chosen in zip(names, samples, positions, strict=True):
        keywords += [(name, *pair) for pair in sample.keywords.items()]
        if sample.spillover is not None:
            # Files aligned by marker may use other channels for it than the first file, which `var` describes.
            shared = {sample.channels[j]: channel for j, channel in zip(chosen, channel_names, strict=True)}
            labels = [shared.get(channel, channel) for channel in sample.spillover.index]
            spillover += [(name, labels[i], labels[j], v) for (i, j), v in np.ndenumerate(sample.spillover.to_numpy())]
    tables = {
        "samples": pd.DataFrame(
            {
                "sample": names,
                "file": [sample.path.name for sample in samples],
                "n_events": sizes,
                "compensated": [channels.named_compensated(sample.channels) for sample in samples],
                "transformed": [bool(declared_transformed(sample.keywords)) for sample in samples],
            }
        )
    }
    if keywords:
        tables["keywords"] = pd.DataFrame(keywords, columns=["sample", "keyword", "value"])
    if spillover:
        tables["spillover"] = pd.DataFrame(spillover, columns=["sample", "dye", "detector", "value"])
    return tables
