"""Join the columns of one or many files into an AnnData."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from ..._checks import examples
from ..._cytometry import channels
from ..._log import logger
from ..._parallel import progress
from ..records import make_record
from . import keys
from .files import Sample, read_file

File = str | PathLike[str]


def read_events(
    path: File | Iterable[File] | Mapping[str, File],
    markers: Sequence[str] | None,
    obs_columns: Sequence[str],
    dataset: int | None,
    decimal: str | None,
) -> AnnData:
    """Read the files, and align their markers."""
    files = _name_files(path)
    listed = progress(files.values(), description="Files") if len(files) > 1 else files.values()
    samples = [read_file(file, dataset=dataset, decimal=decimal) for file in listed]
    positions = _align(samples, [_marker_positions(sample, markers, obs_columns) for sample in samples])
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
        {keys.CHANNEL: channel_names, keys.MARKER: marker_names}, index=_unique_names(channel_names, marker_names)
    )
    single = all(s.columns[j].dtype == np.float32 for s, chosen in zip(samples, positions, strict=True) for j in chosen)
    values = np.empty((sum(sizes), len(var)), np.float32 if single else np.float64)
    for sample, chosen, block in zip(samples, positions, np.split(values, np.cumsum(sizes)[:-1]), strict=True):
        for column, j in enumerate(chosen):
            block[:, column] = _numbers(sample, j)

    obs = _annotations(samples, positions, list(files), sizes)
    logger.info(
        f"Read {len(obs):,} events and {len(var)} markers. In obs: {examples(obs.columns, 30)}.",
    )
    source = _describe(samples, positions, list(files), sizes, channel_names)
    params = {"dataset": dataset, "decimal": decimal}
    return AnnData(values, obs=obs, var=var, uns={keys.SOURCE: make_record("read_cytometry", params, **source)})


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


def _unique_names(channel_names: Sequence[str], marker_names: Sequence[str]) -> pd.Index:
    counts = Counter(marker or channel for channel, marker in zip(channel_names, marker_names, strict=True))
    names = [
        f"{marker} ({channel})" if counts[marker] > 1 and marker not in ("", channel) else marker or channel
        for channel, marker in zip(channel_names, marker_names, strict=True)
    ]
    return make_index_unique(pd.Index(names))


def _marker_positions(sample: Sample, markers: Sequence[str] | None, obs_columns: Sequence[str]) -> list[int]:
    """Return the columns of a file that go to X."""
    names = list(_unique_names(sample.channels, sample.markers))

    def find(parameter: str, wanted: Sequence[str]) -> list[int]:
        wanted = [wanted] if isinstance(wanted, str) else list(wanted)
        known = {name: j for j, name in [*enumerate(sample.channels), *enumerate(names)]}
        if missing := [name for name in wanted if name not in known]:
            raise KeyError(f"{parameter} names {examples(missing)}, but {sample.path} has: {examples(names, 60)}.")
        return list(dict.fromkeys(known[name] for name in wanted))

    chosen = np.flatnonzero(sample.is_marker).tolist() if markers is None else find("markers", markers)
    excluded = find("obs_columns", obs_columns)
    if not (chosen := [j for j in chosen if j not in excluded]):
        raise ValueError(f"No column of {sample.path} is a marker. Choose with markers= from: {examples(names, 60)}.")
    return chosen


def _align(samples: list[Sample], positions: list[list[int]]) -> list[list[int]]:
    """Put each file's marker columns in the first file's order: by marker, or by channel where a file lacks markers."""

    def names(sample: Sample, chosen: list[int]) -> tuple[pd.Index, pd.Index]:
        channel_names = [sample.channels[j] for j in chosen]
        return _unique_names(channel_names, [sample.markers[j] for j in chosen]), _unique_names(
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
                "transformed": [bool(channels.declared_transformed(sample.keywords)) for sample in samples],
            }
        )
    }
    if keywords:
        tables["keywords"] = pd.DataFrame(keywords, columns=["sample", "keyword", "value"])
    if spillover:
        tables["spillover"] = pd.DataFrame(spillover, columns=["sample", "dye", "detector", "value"])
    return tables
