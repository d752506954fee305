"""FCS files with labels, for programs such as FlowJo."""

import re
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from ..._cytometry import channels
from ..columns import as_labels, label_text
from ..outputs import replacing
from ..sections import rows_by
from . import keys
from .events import channel_names
from .preprocessing import has_run, raw_values

_LEGEND, _LEGEND_COLUMNS = "labels.csv", ["channel", "number", "label"]
_MARK = "topocell_labels"


def _channels(adata: AnnData, labels: Sequence[str]) -> list[tuple[str, str, np.ndarray]]:
    """Return the name, marker and values of every channel that was read."""
    others = adata.uns.get(keys.SOURCE, {}).get("others")
    if others is None:
        named = [
            (str(name), "") for name in adata.obs.columns if channels.reason(str(name), "") not in ("", "annotation")
        ]
    else:
        named = list(zip(others[keys.CHANNEL], others[keys.MARKER], strict=True))
    found = [
        (channel, marker, pd.Series(adata.obs[title]).to_numpy(np.float32, na_value=np.nan))
        for channel, marker in named
        if (title := channels.column_name(channel)) in adata.obs
        and title not in labels
        and adata.obs[title].dtype.kind in "iuf"
    ]
    return found + list(zip(channel_names(adata), map(str, adata.var_names), raw_values(adata).T, strict=True))


def _keywords(adata: AnnData, sample: str) -> dict[str, str]:
    """Return what a file said of its origin, and its spillover unless that has been applied."""
    wanted = ["cyt", "cytsn", "date", "btim", "etim", "src", "inst"]
    wanted += [] if has_run(adata, keys.COMPENSATE) else ["spillover", "spill"]
    table = adata.uns.get(keys.SOURCE, {}).get("keywords")
    if table is None:
        return {}
    table = table[(table["sample"] == sample) & table["keyword"].isin(wanted) & (table["value"] != "")]
    return dict(zip(table["keyword"], table["value"], strict=True))


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(2**16).lower()
    return _MARK.encode() in head or head.startswith(",".join(_LEGEND_COLUMNS).encode())


def write_labelled(adata: AnnData, folder: Path, labels: Sequence[str], overwrite: bool) -> list[Path]:
    """Write a file for each sample and the table of the labels' numbers, all or nothing."""
    import flowio

    columns, legend = _channels(adata, labels), []
    for key in labels:
        own = as_labels(adata.obs[key])
        columns.append((key, key, own.codes))
        # A spreadsheet would run a name such as "=A1" or "-ve".
        names = [re.sub(r"^(?=[=+\-@])", "'", name) for name in (key, *own.categories)]
        legend += [(names[0], number, name) for number, name in enumerate(names[1:])]
    titles = list(make_index_unique(pd.Index([name.replace(",", " ") for name, _, _ in columns])))
    by_sample = keys.SAMPLE in adata.obs and adata.obs[keys.SAMPLE].notna().all()
    samples = {
        "events" if name is None else label_text(name): rows
        for name, rows in rows_by(adata.obs, keys.SAMPLE if by_sample else None).items()
    }
    stems = [re.sub(r"[^\w.+ -]|^\.", "_", name) for name in samples]
    if len({stem.lower() for stem in stems}) < len(stems):
        stems = [f"{number}_{stem}" for number, stem in enumerate(stems, 1)]
    paths = [*(folder / f"{stem}.fcs" for stem in stems), folder / _LEGEND]
    for path in filter(Path.exists, paths):
        if not (path.is_file() and _is_ours(path)):
            raise FileExistsError(
                f"{path} is not an output of topocell, so it is never replaced. Choose another folder."
            )
        if not overwrite:
            raise FileExistsError(f"{path} exists. Choose another folder, or pass overwrite=True.")

    # One range for all files, so that their plots have the same axes.
    ranges = {
        f"p{n}r": str(int(2 ** np.ceil(np.log2(np.nanmax(c[2], initial=1) + 1.0)))) for n, c in enumerate(columns, 1)
    }
    with replacing(paths) as drafts:
        for draft, (sample, rows) in zip(drafts, samples.items(), strict=False):
            values = np.nan_to_num(np.column_stack([column[rows].astype(np.float32) for _, _, column in columns]))
            keywords = {_MARK: " ".join(labels) or "none", "timestep": "1", **ranges, **_keywords(adata, sample)}
            with draft.open("wb") as file:
                flowio.create_fcs(file, array("f", values.tobytes()), titles, [c[1] for c in columns], keywords)
        pd.DataFrame(legend, columns=_LEGEND_COLUMNS).to_csv(drafts[-1], index=False)
    return paths[:-1]
