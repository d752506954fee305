"""Files of many partitions: every route gives the same rows, lazily and with one parse."""

import gc
import gzip
import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import spatialdata as sd
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from spatialdata.models import PointsModel, ShapesModel
from vendor_folders import write_gef

import topocell as tc
from topocell._data.transcripts import filter as _filter
from topocell._data.transcripts import source as _source
from topocell._data.transcripts import text as _text
from topocell.io import _transcripts as _read

pytestmark = pytest.mark.usefixtures("small_partitions")
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "csv.gz": lambda table, path: table.to_csv(path, index=False),
    "groups.parquet": lambda table, path: table.to_parquet(path, row_group_size=400),
    "whole.parquet": lambda table, path: table.to_parquet(path),
    "gef": lambda table, path: write_gef(path, table),
}


@pytest.fixture(scope="module")
def molecules():
    rng = np.random.default_rng(0)
    genes = rng.choice([f"g{i}" for i in range(900)] + ["Blank-1"] * 50, 3000)
    return pd.DataFrame({"x": np.arange(3000), "y": rng.integers(-50, 50, 3000), "gene": genes})


@pytest.fixture
def write(tmp_path, molecules):
    def write(suffix, table=molecules):
        WRITERS[suffix](table, path := tmp_path / f"slide.{suffix}")
        return path

    return write


@pytest.fixture
def rows_parsed(monkeypatch):
    lengths, apply = [], _filter.Filter.apply
    monkeypatch.setattr(_filter.Filter, "apply", lambda *args: lengths.append(len(args[1])) or apply(*args))
    return lengths


def assert_same(found, molecules):
    found, kept = found.sort_values("x"), molecules[molecules.gene != "Blank-1"]
    assert found[["x", "y", "gene"]].to_numpy().tolist() == kept.to_numpy().tolist()
    assert (found["count"] == 1).all()


@pytest.mark.parametrize("scan", [True, False])
@pytest.mark.parametrize("suffix", WRITERS)
def test_partitions_hold_every_row_once_after_one_parse(write, molecules, rows_parsed, suffix, scan):
    sdata = tc.io.read_transcripts(write(suffix), scan=scan)
    points, record = sdata["transcripts"], sdata.attrs["topocell"]["transcripts"]
    assert points.npartitions > 1
    assert record["n_rows"] == pytest.approx(3000, rel=0.15)
    assert points["gene"].cat.known == record["scanned"] == scan == (len(rows_parsed) > 1)
    parts = [part.compute() for part in reversed(points.to_delayed())][::-1]
    assert sum(rows_parsed[1:]) == 3000  # after a sample of the first rows
    assert all(part.dtypes.astype(str).equals(points.dtypes.astype(str)) for part in parts)
    assert_same(pd.concat(parts), molecules)
    index = points.compute().index
    assert index.is_unique and index.is_monotonic_increasing


def test_gzip_partitions_are_of_similar_size(tmp_path, monkeypatch):
    monkeypatch.setattr(_source, "PARTITION_ROWS", 100_000)
    monkeypatch.setattr(_text, "BLOCK_BYTES", 200_000)
    lines = b"".join(b"%a,1,A\n" % x for x in np.random.default_rng(0).random(100_000).tolist())
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"x,y,gene\n") + gzip.compress(lines, 1) * 4)
    lengths = tc.io.read_transcripts(tmp_path / "a.gz", scan=False)["transcripts"].map_partitions(len).compute()
    assert lengths.sum() == 400_000
    assert lengths.max() < 160_000


@given(
    n=st.integers(1, 60),
    partition_rows=st.integers(2, 40),
    block_bytes=st.integers(1, 80),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    last_newline=st.booleans(),
    pack=st.sampled_from([bytes, gzip.compress]),
    n_jobs=st.integers(1, 2),
)
def test_no_cut_loses_or_repeats_a_row(
    tmp_path, monkeypatch, n, partition_rows, block_bytes, newline, last_newline, pack, n_jobs
):
    monkeypatch.setattr(_source, "PARTITION_ROWS", partition_rows)
    monkeypatch.setattr(_text, "BLOCK_BYTES", block_bytes)
    lines = ["#A title of some length", "gene,y,x", *(f"g{i % 7},0,{i**3}" for i in range(n))]
    (tmp_path / "a").write_bytes(pack((newline.join(lines) + newline * last_newline).encode()))
    found = tc.io.read_transcripts(tmp_path / "a", n_jobs=n_jobs)["transcripts"].compute()
    assert list(zip(found.x, found.gene, strict=True)) == [(i**3, f"g{i % 7}") for i in range(n)]


@pytest.mark.parametrize("scan", [True, False])
def test_spatialdata_can_use_and_store_the_element(write, molecules, tmp_path, scan):
    sdata = tc.io.read_transcripts(write("csv.gz" if scan else "csv"), scan=scan)
    points, kept = sdata["transcripts"], molecules[molecules.gene != "Blank-1"]
    PointsModel.validate(points)
    assert sd.get_extent(points)["x"] == (kept.x.min(), kept.x.max())
    crop = sd.bounding_box_query(points, ("x", "y"), [99.5, -99], [1999.5, 99], "global")
    assert_same(crop.compute(), molecules[100:2000])
    circle = ShapesModel.parse(np.array([[0.0, 0.0]]), geometry=0, radius=1e4)
    assert sd.aggregate(values=points, by=circle, value_key="gene", agg_func="count")["table"].X.sum() == len(kept)
    sdata.write(tmp_path / "slide.zarr")
    reopened = sd.read_zarr(tmp_path / "slide.zarr")
    assert reopened.attrs == sdata.attrs
    assert reopened["transcripts"].attrs["spatialdata_attrs"] == {"feature_key": "gene"}
    assert_same(reopened["transcripts"].compute(), molecules)


def test_workers_in_other_processes(write, molecules):
    elements = [tc.io.read_transcripts(write(s), scan=s == "gef")["transcripts"] for s in ("csv.gz", "csv", "gef")]
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster):
        for points in elements:
            assert_same(pd.concat(dask.compute(*points.to_delayed())), molecules)


def test_scratch_goes_with_the_element_and_a_copy_reads_again(write, molecules, tmp_path):
    scratch = tmp_path / "scratch"
    sdata = tc.io.read_transcripts(write("csv.gz"), scratch_dir=scratch)
    pickled = pickle.dumps(sdata["transcripts"].to_delayed())
    assert list(scratch.glob("*/*.arrow"))
    del sdata
    gc.collect()
    assert not list(scratch.iterdir())
    assert_same(pd.concat(dask.compute(*pickle.loads(pickled))), molecules)


def test_a_late_error_comes_from_the_call_unless_the_file_is_large(write, molecules, tmp_path, monkeypatch):
    path = write("csv", molecules.assign(y=molecules.y.mask(molecules.x == 2000)))
    with pytest.raises(ValueError, match=r"Column 'y' of .*slide\.csv"):
        tc.io.read_transcripts(path, scratch_dir=tmp_path / "scratch")
    assert not list((tmp_path / "scratch").iterdir())
    monkeypatch.setattr(_read, "SCAN_ROWS", 1000)
    points = tc.io.read_transcripts(path)["transcripts"]
    with pytest.raises(ValueError, match=r"Column 'y' of .*slide\.csv"):
        points.compute()


def test_late_fractions_are_never_rounded(write, molecules):
    path = write("csv", molecules.assign(gene="A", count=np.where(molecules.x == 2000, 0.5, 1)))
    assert tc.io.read_transcripts(path)["transcripts"]["count"].sum().compute() == 2999.5
    with pytest.raises(ValueError, match="scan=True"):
        tc.io.read_transcripts(path, scan=False)["transcripts"].compute()


def test_a_changed_file_is_refused(write, molecules):
    points = tc.io.read_transcripts(write("csv"), scan=False)["transcripts"]
    write("csv", molecules[:100])
    with pytest.raises(ValueError, match="has changed"):
        points.compute()


@pytest.mark.parametrize("scan", [True, False])
def test_one_section_leaves_some_partitions_empty(write, molecules, scan):
    path = write("csv", molecules.assign(section=molecules.x // 1000))
    assert_same(tc.io.read_transcripts(path, section=1, scan=scan)["transcripts"].compute(), molecules[1000:2000])


@pytest.mark.parametrize("scan", [True, False])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_cells_stay_with_their_molecules_in_every_partition(tmp_path, small_partitions, name, scan):
    table = pd.DataFrame({"x": np.arange(3000), "y": 0, "gene": np.resize(["A", "Blank-1", "B"], 3000)})
    table["cell_id"] = "c" + table["x"].astype(str)
    (table.to_parquet if name.endswith("parquet") else table.to_csv)(tmp_path / name)
    found = tc.io.read_transcripts(tmp_path / name, scan=scan)["transcripts"].compute()
    assert found["cell_id"].tolist() == [f"c{x:.0f}" for x in found["x"]] and len(found) == 2000
