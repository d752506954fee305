"""Time io.read_transcripts beside Sainsc, and measure its memory on whole slides.

    python benchmarks/read_transcripts.py speed --rows 10_000_000     (needs: pip install sainsc)
    python benchmarks/read_transcripts.py memory --rows 150_000_000

Input files are made on first use and kept in --folder; `prepare` only makes them.
"""

import argparse
import logging
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from isal import igzip

import topocell as tc

N_GENES = 25_000
GENES = pa.array([f"Gene{i}" for i in range(N_GENES)])
ABUNDANCE = 1 / np.arange(20, 20 + N_GENES)
ABUNDANCE /= ABUNDANCE.sum()
BATCH = 1_000_000
FORMATS = ["gem", "gem.gz", "parquet", "gef"]


def batches(rows, by_gene):
    """Yield the rows of a GEM of 10,000 × 10,000 spots, in random order or by gene as the vendor writes them."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, BATCH):
        n = min(BATCH, rows - start)
        quantiles = np.arange(start, start + n) / rows if by_gene else rng.random(n)
        genes = np.searchsorted(np.cumsum(ABUNDANCE)[:-1], quantiles)
        x, y = rng.integers(0, 10_000, (2, n), dtype=np.int32)
        counts = rng.geometric(0.7, n).astype(np.int32)
        yield genes, pa.table({"geneID": GENES.take(genes), "x": x, "y": y, "MIDCount": counts, "ExonCount": counts})


def write_gem(path, tables):
    with igzip.open(path, "wb") if path.suffix == ".gz" else path.open("wb") as file:
        file.write(b"#FileFormat=GEMv0.1\n#BinSize=1\n#OffsetX=0\n#OffsetY=0\ngeneID\tx\ty\tMIDCount\tExonCount\n")
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        for _, table in tables:
            pyarrow.csv.write_csv(table, file, options)


def write_parquet(path, tables):
    _, first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for _, table in tables:
            writer.write_table(table)


def write_gef(path, tables, rows):
    sizes, start = np.zeros(N_GENES, np.int64), 0
    with h5py.File(path, "w") as file:
        expression = file.create_dataset("geneExp/bin1/expression", rows, [("x", "i4"), ("y", "i4"), ("count", "u1")])
        for genes, table in tables:
            columns = [table[name].to_numpy() for name in ("x", "y", "MIDCount")]
            expression[start : start + len(table)] = np.rec.fromarrays(columns, dtype=expression.dtype)
            sizes += np.bincount(genes, minlength=N_GENES)
            start += len(table)
        fields = [("gene", "S32"), ("offset", "u4"), ("count", "u4")]
        file["geneExp/bin1/gene"] = np.rec.fromarrays([GENES.to_pylist(), sizes.cumsum() - sizes, sizes], dtype=fields)


def input_file(options, suffix):
    by_gene = options.by_gene or suffix == "gef"  # a GEF is always grouped by gene
    path = options.folder / f"{options.rows}-{'by-gene' if by_gene else 'random'}.{suffix}"
    if not path.exists():
        options.folder.mkdir(parents=True, exist_ok=True)
        unfinished, tables = path.with_name(f"unfinished-{path.name}"), batches(options.rows, by_gene)
        if suffix == "gef":
            write_gef(unfinished, tables, options.rows)
        else:
            (write_parquet if suffix == "parquet" else write_gem)(unfinished, tables)
        unfinished.rename(path)
    return path


def speed(options):
    """Every reader ends with all the molecules in memory, and must agree on their number."""
    from sainsc.io import read_gem_file, read_StereoSeq

    readers = {
        "topocell, to one DataFrame": (
            lambda path: tc.io.read_transcripts(path, n_jobs=options.threads)["transcripts"].compute(),
            lambda frame: frame["count"].sum(),
        ),
        "Sainsc read_StereoSeq": (
            lambda path: read_StereoSeq(path, n_threads=options.threads),
            lambda result: result.counts.grid_counts().sum(),
        ),
        "Sainsc read_gem_file": (
            lambda path: read_gem_file(path, n_threads=options.threads),
            lambda frame: frame["MIDCount"].sum(),
        ),
    }
    for suffix in ("gem", "gem.gz"):
        path, totals, seconds = input_file(options, suffix), set(), {name: [] for name in readers}
        for repeat in range(options.repeats):
            for name, (read, count) in readers.items():
                start = time.perf_counter()
                result = read(path)
                seconds[name].append(time.perf_counter() - start)
                if repeat == 0:
                    totals.add(int(count(result)))
                del result
        assert len(totals) == 1, totals
        ours = min(next(iter(seconds.values())))
        for name, times in seconds.items():
            print(f"{path.name:28} {name:28} {min(times):6.2f} s  {min(times) / ours:5.2f}×", flush=True)


def peak_megabytes():
    status = Path("/proc/self/status").read_text()  # ru_maxrss would include the parent's peak
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def stream(path, threads):
    logging.disable(logging.INFO)
    import_module("spatialdata")
    read = tc.io.read_transcripts
    imported, start = peak_megabytes(), time.perf_counter()
    points = read(path, n_jobs=threads)["transcripts"]
    opened = time.perf_counter() - start
    rows = sum(len(partition.compute(scheduler="synchronous")) for partition in points.to_delayed())
    return (
        f"{path.name:28} {rows:,} rows: call {opened:.2f} s, with one pass {time.perf_counter() - start:.1f} s, "
        f"peak {peak_megabytes():.0f} MB ({imported:.0f} MB after imports)"
    )


def memory(options):
    for suffix in options.formats:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            print(fresh.submit(stream, input_file(options, suffix), options.threads).result(), flush=True)


def prepare(options):
    for suffix in options.formats:
        input_file(options, suffix)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (speed, memory, prepare)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--by-gene", action="store_true", help="sort the rows by gene, as the vendor does")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "topocell_benchmarks"))
    options = parser.parse_args()
    logging.disable(logging.INFO)
    tasks[options.task](options)
