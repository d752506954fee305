"""From a GEM file in random row order to a store: time, peak memory and plotting.

python benchmarks/whole_slide.py write FOLDER --side 10000 [--types 40]
python benchmarks/whole_slide.py store FOLDER --side 10000 [--types 40] [--keep-confidence]
python benchmarks/whole_slide.py memory FOLDER --side 3000 [--types 40]
python benchmarks/whole_slide.py bins FOLDER --side 4000
python benchmarks/whole_slide.py real FOLDER --copies 108 [--in-memory] [--n-jobs 1]
"""

import argparse
import io
import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import spatialdata
from anndata import AnnData
from scipy.sparse import csr_matrix
from topact_data import data_path, kidney_profiles
from topact_speed import seconds, with_peak_memory

import topocell as tc

PATCH = 1000


def profiles(n_types):
    """The kidney's nine types, or more made by perturbing them."""
    kidney = kidney_profiles()
    if n_types == 9:
        return kidney
    means = kidney.to_numpy()[:, np.arange(n_types) % 9] * np.random.default_rng(0).lognormal(
        -0.25, 0.7, (len(kidney), n_types)
    )
    return pd.DataFrame(means, kidney.index, [f"type{number}" for number in range(n_types)])


def patch(n_types):
    return tc.datasets.synthetic_tissue(profiles(n_types), size=PATCH, rng=1000).points["transcripts"].compute()


def write(path, side, n_types):
    """Repeat one simulated patch over the slide. Any stretch of the file is spread over all of it."""
    molecules, copies, random = patch(n_types), side // PATCH, np.random.default_rng(0)
    genes = pa.array(molecules["gene"].cat.categories.to_numpy(object))
    x, y, codes = (np.asarray(column) for column in (molecules["x"], molecules["y"], molecules["gene"].cat.codes))
    first = random.integers(copies**2, size=len(x))
    with path.open("wb") as file:
        file.write(b"geneID\tx\ty\tMIDCount\n")
        for turn in range(copies**2):
            order = random.permutation(len(x))
            row, column = np.divmod((first[order] + turn) % copies**2, copies)
            columns = [
                genes.take(codes[order]),
                x[order] + PATCH * column,
                y[order] + PATCH * row,
                np.ones(len(x), np.int8),
            ]
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns, list("gxyc")), file, options)


def label(path, side, n_types, **options):
    def run():
        tc.tl.topact(tc.io.read_transcripts(path), reference, **options)

    reference = profiles(n_types)
    elapsed, peak = with_peak_memory(run)
    print(
        f"{side**2:,} spots, {n_types} types: {elapsed:.1f} s, {side**2 / elapsed / 1e6:.2f} M spots/s, "
        f"peak {peak / 1e9:.2f} GB"
    )


def to_store(path, side, n_types, keep_confidence):
    store = path.with_suffix(".zarr")
    label(path, side, n_types, store=store, keep_confidence=keep_confidence)
    print(f"store: {sum(file.stat().st_size for file in store.rglob('*')) / 1e9:.2f} GB")
    plot = seconds(lambda: tc.pl.topact(spatialdata.read_zarr(store), show=False).figure.savefig(io.BytesIO()))
    print(f"reopening and plotting: {plot:.1f} s")
    shutil.rmtree(store)


def bins(side):
    molecules, copies = patch(9), side // PATCH
    places, rows = np.unique(molecules["y"] * PATCH + molecules["x"], return_inverse=True)
    counts = csr_matrix((np.ones(len(rows), np.float32), (rows, molecules["gene"].cat.codes)))
    corners = PATCH * np.indices((copies, copies)).reshape(2, -1).T
    centres = (np.column_stack(np.divmod(places, PATCH)[::-1]) + corners[:, None]).reshape(-1, 2)
    var = pd.DataFrame(index=molecules["gene"].cat.categories[: counts.shape[1]])
    table = AnnData(
        counts[np.tile(np.arange(len(places)), copies**2)], var=var, obsm={"spatial": centres.astype(float)}
    )
    elapsed, peak = with_peak_memory(lambda: tc.tl.topact(table, kidney_profiles()))
    print(f"{table.n_obs:,} bins × {table.n_vars:,} genes: {elapsed:.1f} s, peak {peak / 1e9:.2f} GB")


def real(folder, copies, in_memory, n_jobs):
    """The Xenium pancreas, repeated, from a parquet file to cells."""
    molecules = pd.read_parquet(data_path("xenium-pancreas/molecules.parquet"), columns=["x", "y", "gene"])
    reference, path = pd.read_parquet(data_path("xenium-pancreas/profiles.parquet")), folder / f"{copies}.parquet"
    if not path.exists():
        with pyarrow.parquet.ParquetWriter(path, pa.Schema.from_pandas(molecules, False)) as file:
            for row, column in (divmod(copy, int(np.sqrt(copies))) for copy in range(copies)):
                moved = molecules.assign(x=molecules["x"] + 2000 * column, y=molecules["y"] + 1500 * row)
                file.write_table(pa.Table.from_pandas(moved, preserve_index=False))
    store, found = None if in_memory else path.with_suffix(".zarr"), []

    def label():
        found.append(tc.io.read_transcripts(path))
        tc.tl.topact(found[0], reference, store=store, n_jobs=n_jobs)

    (labels, first), (cells, second) = map(with_peak_memory, [label, lambda: tc.tl.cells(found[0], n_jobs=n_jobs)])
    n, size = copies * len(molecules), sum(file.stat().st_size for file in store.rglob("*")) if store else 0
    print(
        f"{n:,} molecules, {found[0]['cells'].n_obs:,} cells: labels {labels:.1f} s, cells {cells:.1f} s, "
        f"{n / (labels + cells) / 1e6:.2f} M molecules/s, peak {max(first, second) / 1e9:.2f} GB, "
        f"store {size / 1e9:.2f} GB"
    )
    if store:
        shutil.rmtree(store)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["write", "store", "memory", "bins", "real"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=3000, help="in spots, a multiple of 1,000")
    parser.add_argument("--copies", type=int, default=9, help="of the pancreas")
    parser.add_argument("--in-memory", action="store_true")
    parser.add_argument("--n-jobs", type=int)
    parser.add_argument("--types", type=int, default=9)
    parser.add_argument("--keep-confidence", action="store_true")
    args = parser.parse_args()
    logging.getLogger("topocell").setLevel(logging.ERROR)
    gem = args.folder / f"slide-{args.side}-{args.types}.gem"
    if args.task == "write":
        write(gem, args.side, args.types)
    else:
        tc.tl.cells(tc.tl.topact(tc.datasets.synthetic_tissue(size=100), tc.datasets.made_up_profiles(), copy=True))
        if args.task == "real":
            real(args.folder, args.copies, args.in_memory, args.n_jobs)
        elif args.task == "store":
            to_store(gem, args.side, args.types, args.keep_confidence)
        elif args.task == "memory":
            label(gem, args.side, args.types)
        else:
            bins(args.side)
