"""Streaming to a store: the same result, and nothing half written."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pytest
import shapely
import spatialdata
from distributed import Client, LocalCluster
from topact_helpers import assert_same, molecules, points, reference, slide, typed

import topocell as tc
from topocell._data.inputs import limits
from topocell._data.spots import to_store
from topocell._data.spots.workspace import open_workspace

SIZE, TILE = 90, 32


@pytest.fixture(scope="module")
def plain():
    return typed(molecules(SIZE))


def stream(path, frame=None, **options):
    sdata = slide(molecules(SIZE) if frame is None else frame, npartitions=3)
    tc.tl.topact(sdata, reference(), store=path, **{"tile_size": TILE} | options)
    return sdata


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "slide.zarr"
    stream(path, molecules(SIZE).sample(frac=1, random_state=0))
    return path


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def fail_after(monkeypatch, n_tiles):
    """Fill the disk after some tiles, and return the list of the tiles that were tried."""
    tried = []

    def classify(plan, box, real=to_store.classify_tile):
        tried.append(box)
        if len(tried) > n_tiles:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(plan, box)

    monkeypatch.setattr(to_store, "classify_tile", classify)
    return tried


def test_a_store_holds_the_in_memory_result(store, plain, tmp_path):
    reopened = spatialdata.read_zarr(store)
    assert_same(plain, tc.get.spots(reopened))
    assert [path.name for path in store.parent.iterdir()] == ["slide.zarr"]
    assert (
        list(reopened.tables["topact_types"].obs["n_spots"]) == list(plain.obs["topact"].value_counts(sort=False))[:-1]
    )
    assert reopened.points["topact_counts"]["count"].sum().compute() == len(molecules(SIZE))
    reopened.write(tmp_path / "again.zarr")
    assert_same(plain, tc.get.spots(spatialdata.read_zarr(tmp_path / "again.zarr")))


@pytest.mark.parametrize("region", [(20, 25, 70, 40), shapely.Point(31, 33).buffer(9), (500, 500, 600, 600)])
def test_a_region_of_a_store_is_that_of_the_table(store, plain, region):
    assert_same(tc.get.spots(plain, region), tc.get.spots(spatialdata.read_zarr(store), region))


def test_a_stores_confidence_is_lazy_and_relabels(store, plain):
    reopened = spatialdata.read_zarr(store)
    confidence = tc.get.confidence(reopened)
    assert confidence.chunks is not None
    np.testing.assert_array_equal(confidence.sel(x=7, y=2), plain.obsm["topact_confidence"][2 * SIZE + 7])
    for refine in (True, False):
        tc.tl.relabel(reopened, 0.95, refine=refine)
        assert_same(tc.tl.relabel(plain, 0.95, refine=refine, copy=True), tc.get.spots(reopened))


def test_a_store_can_leave_out_the_confidence_and_take_a_mask(tmp_path, plain):
    disk = shapely.Point(50, 40).buffer(25)
    sdata = stream(tmp_path / "small.zarr", keep_confidence=False, mask=disk)
    assert list(tc.get.spots(sdata).obs["topact"]) == list(tc.get.spots(plain, disk).obs["topact"])
    with pytest.raises(KeyError, match="keep_confidence=True"):
        tc.get.confidence(sdata)


def test_the_input_is_read_once(tmp_path):
    reads, element = [], points(molecules(SIZE), npartitions=4)
    parts = [dask.delayed(lambda part: reads.append(1) or part)(part) for part in element.to_delayed()]
    counted = dd.from_delayed(parts, meta=element._meta, verify_meta=False)
    counted.attrs.update(element.attrs)
    sdata = spatialdata.SpatialData(points={"transcripts": counted})
    reads.clear()
    tc.tl.topact(sdata, reference(), store=tmp_path / "slide.zarr")
    assert len(reads) == 4


def test_a_failed_run_is_not_a_store_and_resumes(tmp_path, plain, monkeypatch):
    path = tmp_path / "slide.zarr"
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        fail_after(patch, 4)
        stream(path, n_jobs=1)
    assert not path.exists()
    tried = fail_after(monkeypatch, 99)
    assert_same(plain, tc.get.spots(stream(path, molecules(SIZE).sample(frac=1, random_state=1))))
    assert len(tried) == 9 - 4


@pytest.mark.parametrize(
    "other", [{"radii": [2, 5]}, {"frame": molecules(SIZE).assign(x=lambda frame: SIZE - 1 - frame["x"])}]
)
def test_another_run_never_mixes_with_a_failed_one(tmp_path, monkeypatch, other):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        fail_after(patch, 4)
        stream(tmp_path / "slide.zarr", **other)
    assert_same(typed(molecules(SIZE)), tc.get.spots(stream(tmp_path / "slide.zarr")))


def test_an_existing_store_is_replaced_only_when_asked_and_only_whole(tmp_path, monkeypatch):
    path = tmp_path / "slide.zarr"
    stream(path)
    before = contents(path)
    with monkeypatch.context() as patch:
        tried = fail_after(patch, 0)
        stream(path)
        assert not tried
        for other in ({"threshold": 0.8}, {"frame": molecules(SIZE).iloc[1:]}):
            with pytest.raises(FileExistsError, match="overwrite=True"):
                stream(path, **other)
        with pytest.raises(OSError, match="No space"):
            stream(path, threshold=0.8, overwrite=True)
    assert contents(path) == before
    assert (
        stream(path, threshold=0.8, overwrite=True).tables["topact_types"].uns["topact"]["params"]["threshold"] == 0.8
    )
    assert list(tmp_path.iterdir()) == [path]

    reopened = spatialdata.read_zarr(path)
    reopened.points["mine"] = points(molecules())
    reopened.write_element("mine")
    with pytest.raises(FileExistsError, match="other elements too"):
        stream(path, overwrite=True)


def test_what_topocell_did_not_write_is_never_touched(tmp_path):
    for name in ("a.zarr", "b.zarr.partial"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for name in ("a.zarr", "b.zarr"):
        with pytest.raises(FileExistsError, match=name):
            stream(tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before
    with pytest.raises(ValueError, match="local path"):
        stream("s3://bucket/slide.zarr")
    with open_workspace(tmp_path / "c.zarr"), pytest.raises(FileExistsError, match="Another run"):
        stream(tmp_path / "c.zarr")


def test_a_kill_between_the_two_renames_loses_no_store(tmp_path):
    root = tmp_path / "slide.zarr.partial"
    (root / "replaced").mkdir(parents=True)
    (root / "topocell.lock").touch()
    (root / "replaced/zarr.json").write_text("old")
    with open_workspace(tmp_path / "slide.zarr"):
        assert (tmp_path / "slide.zarr/zarr.json").read_text() == "old"


KILLED_RUN = f"""
import os, signal, sys
import topocell as tc
from topact_helpers import molecules, reference, slide
from topocell._data.spots import to_store

def write_counts(self, tile, box, real=to_store._Writer._write_counts):
    if len(list(self.space.done.iterdir())) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    real(self, tile, box)

to_store._Writer._write_counts = write_counts
tc.tl.topact(slide(molecules({SIZE})), reference(), store=sys.argv[1], tile_size={TILE}, n_jobs=1)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_process_resumes(tmp_path, plain, caplog):
    path = tmp_path / "slide.zarr"
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, path], cwd=Path(__file__).parents[1]).returncode == -9
    assert not path.exists()
    assert_same(plain, tc.get.spots(stream(path)))
    assert "Resuming: 3 of 9" in caplog.text


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_cluster_gives_the_same_result_though_a_worker_is_killed(tmp_path, plain):
    path, killed = tmp_path / "slide.zarr", []

    def kill_a_worker(pid):
        for _ in range(20_000):
            if path.exists():
                return
            if any(tmp_path.glob("*.partial/run/done/*")):
                killed.append(os.kill(pid, signal.SIGKILL))
                return
            time.sleep(0.005)

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
        killer = threading.Thread(target=kill_a_worker, args=[min(client.run(os.getpid).values())])
        killer.start()
        sdata = stream(path, tile_size=16)
        killer.join()
        assert any(client.run(lambda: "topocell._spots.tiles" in sys.modules).values())
    assert killed
    assert_same(plain, tc.get.spots(sdata))


def test_an_input_past_the_limits_is_refused_before_it_is_read(monkeypatch, tmp_path):
    sdata = slide(molecules(SIZE), npartitions=20)
    monkeypatch.setattr(limits, "_machine_memory", lambda: 500_000)
    with pytest.raises(MemoryError, match=r"about [\d,]+ rows.*store="):
        tc.tl.topact(sdata, reference())
    sdata.attrs["topocell"] = {"transcripts": {"n_rows": 10**11}}
    with pytest.raises(ValueError, match="the limit is 10,000,000,000"):
        tc.tl.topact(sdata, reference(), store=tmp_path / "slide.zarr")
    with pytest.raises(ValueError, match="even with store="):
        stream(tmp_path / "slide.zarr", spot_size=1e-5)
    assert not list(tmp_path.iterdir())


def test_landscapes_and_their_null_model_are_the_same_from_a_store(store, plain):
    regions, found = [shapely.box(10, 10, 35, 30), shapely.box(50, 40, 70, 70)], []
    for data in (plain.copy(), spatialdata.read_zarr(store)):
        axes = {"radii": np.arange(8.0), "codensities": np.arange(12.0)}
        tc.tl.mph_landscape(data, cell_type="PT", regions=regions, degree=0, **axes)
        tc.tl.landscape_null(data, n_draws=3)
        found.append([tc.get.landscapes(data, key=key).X for key in ("mph_landscape", "mph_landscape_null")])
    assert found[0][1].any()
    np.testing.assert_array_equal(*found)
