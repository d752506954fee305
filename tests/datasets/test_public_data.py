import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from urllib.parse import unquote

import anndata
import numpy as np
import pandas as pd
import pytest

import topocell as tc
from topocell.datasets._public import files

NAME = "iss-hippocampus/class_mean_counts.csv"
CONTENT = b"gene_name,Astro.1,Vsmc\nGfap,3.5,0\nActa2,0,2\n"


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A server on loopback stands in for the real host in every test, and lists the paths asked for."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_error(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(files, "HOST", f"http://127.0.0.1:{httpd.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield requests
        httpd.shutdown()


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A small file on the server, and an empty cache."""
    source = files.FILES[NAME][0]
    path = tmp_path / "served" / unquote(source)
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    monkeypatch.setitem(files.FILES, NAME, (source, hashlib.sha256(CONTENT).hexdigest()))
    monkeypatch.setenv("TOPOCELL_DATA", str(tmp_path / "cache"))
    return path


def cached_files(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_downloads_once_under_the_caches_name(published, server, tmp_path):
    first, second = tc.datasets.iss_profiles(), tc.datasets.iss_profiles()
    assert first.loc["Gfap", "Astro.1"] == 3.5
    pd.testing.assert_frame_equal(first, second)
    assert server == ["/" + files.FILES[NAME][0]]
    assert cached_files(tmp_path) == [tmp_path / "cache" / NAME]


def test_default_cache_is_the_users(published, tmp_path, monkeypatch):
    monkeypatch.delenv("TOPOCELL_DATA")
    monkeypatch.setattr(files.pooch, "os_cache", lambda project: tmp_path / "home" / project)
    assert files.fetch(NAME) == tmp_path / "home" / "topocell" / NAME


def test_changed_download_is_not_kept(published, tmp_path):
    published.write_bytes(CONTENT[:-5])
    with pytest.raises(ValueError, match="wrong checksum"):
        tc.datasets.iss_profiles()
    assert not cached_files(tmp_path)


def test_failed_download_names_the_address_and_the_cache(published, tmp_path):
    published.unlink()
    with pytest.raises(OSError, match=r"test_scRNAseq\.csv.*404.*TOPOCELL_DATA"):
        tc.datasets.iss_profiles()
    assert not cached_files(tmp_path)


def test_changed_file_in_the_cache_is_refused_and_left_alone(published, server):
    path = files.fetch(NAME)
    path.write_text("my own notes")
    with pytest.raises(ValueError, match="differs from the published file"):
        tc.datasets.iss_profiles()
    assert path.read_text() == "my own notes"
    assert len(server) == 1


def test_addresses_are_pinned_to_commits():
    for source, checksum in files.FILES.values():
        assert re.fullmatch(r"[\w-]+/[\w-]+/[0-9a-f]{40}/\S+", source)
        assert re.fullmatch(r"[0-9a-f]{64}", checksum)


def test_filled_cache_is_neither_downloaded_nor_written(data_dir, server):
    def state():
        return {path: path.stat().st_mtime_ns for path in [data_dir, *data_dir.rglob("*")]}

    before = state()
    assert [files.fetch(name).resolve() for name in files.FILES] == [
        (data_dir / name).resolve() for name in files.FILES
    ]
    assert not server
    assert state() == before


@pytest.mark.usefixtures("data_dir")
@pytest.mark.parametrize(
    ("loader", "n_rows", "n_molecules", "credit"),
    [("stereoseq_brain", 77_634, 131_002, "Chen"), ("iss_hippocampus", 72_336, 72_336, "Qian")],
)
def test_molecules(loader, n_rows, n_molecules, credit):
    sdata = getattr(tc.datasets, loader)()
    molecules = sdata["transcripts"].compute()
    assert (len(molecules), molecules["count"].sum()) == (n_rows, n_molecules)
    assert sdata.attrs["credit"].startswith(credit)


@pytest.mark.usefixtures("data_dir")
def test_profiles():
    kidney = tc.datasets.kidney_profiles()
    assert list(kidney) == ["PT", "TAL", "DCT", "ENDO", "VSM", "CCD", "IMMUNE", "PODS", "UROTHELIUM"]
    assert len(kidney) == 26_917
    assert list(kidney.loc[["Nphs1", "Slc12a1", "Ptprc"]].idxmax(axis=1)) == ["PODS", "TAL", "IMMUNE"]
    iss = tc.datasets.iss_profiles()
    assert iss.shape == (92, 71)
    assert iss.loc["Plp1"].idxmax().startswith("Oligo")


@pytest.mark.usefixtures("data_dir")
def test_tumour_cells(tmp_path):
    clouds = tc.datasets.tumour_clouds()
    types = clouds.obs.drop_duplicates("cloud")["cell_type"]
    assert types.value_counts().to_dict() == {"CD8": 65, "FoxP3": 74, "CD68": 73}
    assert clouds.obs.iloc[0].tolist() == ["CD8_1", "CD8", 0.6441]
    np.testing.assert_array_equal(clouds.obsm["spatial"][0], [-1.1062, -1.0415])
    region = tc.datasets.tumour_region()
    assert region.obs["cell_type"].value_counts().to_dict() == {"CD8": 5968, "FoxP3": 3584, "CD68": 6172}
    region.write_h5ad(tmp_path / "region.h5ad")
    assert anndata.read_h5ad(tmp_path / "region.h5ad").uns["credit"].startswith("Vipond")


@pytest.mark.usefixtures("data_dir")
def test_gates_are_in_the_order_of_the_events():
    adata = tc.datasets.flow_mouse()
    assert adata.shape == (19_225, 11)
    medians = adata.to_df().groupby(adata.obs["gate"], observed=True).median()
    assert medians["CD19"].idxmax() == "B cells"
    assert medians["CD8"].idxmax() == "CD8 T cells"
