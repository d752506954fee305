"""Stores: saving into them, replacing them, and file systems without locks."""

import errno
import shutil

import numpy as np
import pytest
import spatialdata
from sequences.scenes import CROP, PROFILES, assert_same_study, boxes, cropped, labelled, measured, slide

import topocell as tc
from topocell._data.spots.workspace import open_workspace


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def streamed(tmp_path_factory):
    labelled(store=(path := tmp_path_factory.mktemp("streamed") / "a.zarr"))
    return path


@pytest.fixture
def path(streamed, tmp_path):
    return shutil.copytree(streamed, tmp_path / "a.zarr")


def test_results_are_saved_beside_their_molecules_again_and_again(tmp_path):
    slide().write(path := tmp_path / "a.zarr")
    molecules = contents(path / "points")
    for threshold in (None, 0.95):
        tc.tl.topact(sdata := spatialdata.read_zarr(path), PROFILES, threshold=threshold)
        tc.io.write_results(measured(sdata))
        assert_same_study(spatialdata.read_zarr(path), measured(labelled(threshold=threshold)))
    assert contents(path / "points") == molecules and list(tmp_path.iterdir()) == [path]


def test_a_streamed_result_is_saved_without_rewriting_its_confidence(tmp_path):
    sdata = labelled(store=(path := tmp_path / "a.zarr"))
    other, chunks = (
        spatialdata.read_zarr(path),
        {file: file.stat().st_ino for file in (path / "images/topact_confidence").rglob("*")},
    )
    tc.tl.relabel(sdata, 0.95)
    sdata["roi"] = boxes(CROP)
    tc.tl.ring_profile(sdata, cell_type="IMMUNE", regions="roi")
    tc.io.write_results(measured(sdata))
    for saved in (sdata, spatialdata.read_zarr(path)):
        assert_same_study(measured(saved), measured(labelled(threshold=0.95)))
        assert len(tc.get.cohort_table(saved, regions="roi")) == 1
    assert all(file.stat().st_ino == inode for file, inode in chunks.items())
    with pytest.raises(ValueError, match="Reopen it"):
        tc.get.spots(other)
    with pytest.raises(FileExistsError, match="other elements too"):
        labelled(store=path, overwrite=True)


def test_saving_removes_an_earlier_layout_but_nothing_that_was_only_not_read(path):
    sdata = spatialdata.read_zarr(path)
    sdata["transcripts"] = slide()["transcripts"]
    tc.tl.topact(sdata, PROFILES)
    tc.io.write_results(sdata)
    del sdata["topact_spots"]
    tc.io.write_results(sdata)
    saved = {name for _, name, _ in spatialdata.read_zarr(path).gen_elements()}
    assert saved == {"topact", "topact_types", "topact_spots", "topact_labels"}


def test_a_failed_save_changes_nothing(path, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    sdata, before = measured(spatialdata.read_zarr(path)), contents(path)
    monkeypatch.setattr(spatialdata.SpatialData, "write", fail)
    with pytest.raises(OSError, match="No space"):
        tc.io.write_results(sdata)
    assert contents(path.parent) == before


def test_only_results_are_saved_over(path):
    theirs = spatialdata.read_zarr(path)
    theirs["patches"] = boxes(CROP)
    theirs.write_element("patches")
    del theirs["patches"]
    before = contents(path)
    with pytest.raises(FileExistsError, match=r"shapes\['patches'\], which is no result"):
        tc.io.write_results(measured(theirs))
    for sdata in (cropped(theirs), labelled()):
        with pytest.raises(ValueError, match=r"sdata\.write"):
            tc.io.write_results(sdata)
    assert contents(path) == before


def test_a_store_that_was_replaced_or_moved_is_noticed(path):
    first = spatialdata.read_zarr(path)
    tc.tl.topact(second := slide(), PROFILES.iloc[:, ::-1], store=path, overwrite=True)
    assert set(tc.get.spots(second, (30, 30, 40, 40)).obs["topact"]) == {"PODS"}
    with pytest.raises(ValueError, match="Reopen it"):
        tc.get.spots(first)
    path.rename(path.with_name("b.zarr"))
    with pytest.raises(ValueError, match="Reopen it"):
        tc.pl.topact(second, show=False)


def test_a_crop_that_was_saved_apart_from_its_store_is_refused(path):
    cropped(spatialdata.read_zarr(path)).write(path.with_name("crop.zarr"))
    with pytest.raises(ValueError, match="Crop the original store"):
        tc.get.spots(spatialdata.read_zarr(path.with_name("crop.zarr")))


def test_a_file_of_the_users_keeps_a_store_from_being_overwritten(path):
    (path / "outline.geojson").write_text("{}")
    with pytest.raises(FileExistsError, match="would lose"):
        labelled(store=path, overwrite=True)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_store_needs_no_flock(streamed, tmp_path, monkeypatch, code):
    def flock(*args):
        raise OSError(code, "No locks here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with open_workspace(tmp_path / "a.zarr"), pytest.raises(FileExistsError, match="Another run"):
        labelled(store=tmp_path / "a.zarr")
    sdata = labelled(store=tmp_path / "a.zarr")
    np.testing.assert_array_equal(sdata["topact_labels"], spatialdata.read_zarr(streamed)["topact_labels"])
