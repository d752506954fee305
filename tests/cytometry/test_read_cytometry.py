import gzip

import anndata
import flowio
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import write_fcs
from numpy.testing import assert_allclose, assert_array_equal

import topocell as tc
from topocell._cytometry.channels import is_marker

COLUMNS = {"Time": [0, 1, 2], "FSC-A": [100, 110, 120], "FL1-A": [5, 50, 200], "FL2-A": [7, 70, 250]}
MARKERS = ["", "", "CD3", "NK1/1"]
VALUES = [[5, 7], [50, 70], [200, 250]]


@pytest.mark.parametrize("version", ["2.0", "3.0", "3.1"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", "<u1", ">u2", "<u4"])
@pytest.mark.parametrize("end_error", [0, 1])
def test_versions_types_and_an_offset_off_by_one(tmp_path, version, dtype, end_error):
    file = write_fcs(tmp_path / "a.fcs", COLUMNS, markers=MARKERS, version=version, dtype=dtype, end_error=end_error)
    file.write_bytes(file.read_bytes() + b"00000000")
    adata = tc.io.read_cytometry(file)
    assert_array_equal(adata.X, VALUES)
    assert adata.var.to_dict("list") == {"channel": ["FL1-A", "FL2-A"], "marker": ["CD3", "NK1/1"]}
    assert adata.obs.to_dict("list") == {"sample": ["a"] * 3, "Time": [0, 1, 2], "FSC-A": [100, 110, 120]}


def test_log_amplification_gain_and_time_step(tmp_path):
    keywords = {"$P2E": "4,0", "$P3G": 2, "$TIMESTEP": 0.5}
    columns = {"Time": [2, 4], "FL1": [256, 512], "FL2": [10, 30]}
    adata = tc.io.read_cytometry(write_fcs(tmp_path / "a.fcs", columns, dtype="<u2", keywords=keywords))
    assert_allclose(adata.X, [[10, 5], [100, 15]])
    assert list(adata.obs["Time"]) == [1, 2]


def test_missing_and_repeated_names_become_unique(tmp_path):
    columns = [(name, [1]) for name in ("A", "B", "C", "D", "D")]
    adata = tc.io.read_cytometry(write_fcs(tmp_path / "a.fcs", columns, markers=["CD4", "CD4", " "]))
    assert list(adata.var_names) == ["CD4 (A)", "CD4 (B)", "C", "D", "D-1"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keywords": {"$TOT": 5}}, r"declares 5 events .* span 3"),
        ({"end_error": 400}, "truncated"),
        ({"keywords": {"$PAR": None}}, r"\$PAR is missing"),
        ({"keywords": {"$BYTEORD": "3,4,1,2"}}, "byte order"),
        ({"keywords": {"$DATATYPE": "A"}}, "DATATYPE A"),
        ({"keywords": {"$MODE": "C"}}, "MODE C"),
    ],
)
def test_inconsistent_files_are_refused_with_the_cause(tmp_path, options, cause):
    with pytest.raises(ValueError, match=f"bad.fcs.*{cause}"):
        tc.io.read_cytometry(write_fcs(tmp_path / "bad.fcs", COLUMNS, **options))


def test_header_offsets_serve_where_the_keywords_are_wrong(tmp_path):
    file = write_fcs(tmp_path / "a.fcs", COLUMNS, keywords={"$BEGINDATA": 4000})
    assert_array_equal(tc.io.read_cytometry(file).X, VALUES)


def test_files_that_are_no_fcs_or_have_no_markers(tmp_path):
    (tmp_path / "text.fcs").write_text("version https://git-lfs")
    with pytest.raises(ValueError, match="not an FCS file"):
        tc.io.read_cytometry(tmp_path / "text.fcs")
    with pytest.raises(ValueError, match="markers="):
        tc.io.read_cytometry(write_fcs(tmp_path / "a.fcs", {"FSC-A": [1]}))
    with pytest.raises(ValueError, match="no cytometry files"):
        tc.io.read_cytometry([])
    with pytest.raises(FileNotFoundError):
        tc.io.read_cytometry(tmp_path / "absent.fcs")


def test_several_data_sets(tmp_path):
    same, other = (write_fcs(tmp_path / name, COLUMNS, next_data=True) for name in ("same.lmd", "other.lmd"))
    write_fcs(same, {"FL1": [1, 2, 3]})
    write_fcs(other, {"FL1": [1, 2]})
    assert_array_equal(tc.io.read_cytometry(same).X, VALUES)
    with pytest.raises(ValueError, match=r"2 data sets with different event counts \(3, 2\)"):
        tc.io.read_cytometry(other)
    assert_array_equal(tc.io.read_cytometry(other, dataset=1).X, [[1], [2]])
    with pytest.raises(ValueError, match="dataset must be below 2"):
        tc.io.read_cytometry(other, dataset=2)


@pytest.mark.parametrize("markers", [MARKERS[::-1], [], ["nk1/1", "cd3"]])
def test_many_files_are_aligned_by_name(tmp_path, markers):
    write_fcs(tmp_path / "a.fcs", COLUMNS, markers=MARKERS)
    write_fcs(tmp_path / "b.FCS", dict(reversed(COLUMNS.items())), markers=markers)
    adata = tc.io.read_cytometry(tmp_path)
    assert_array_equal(adata.X, VALUES * 2)
    assert list(adata.obs["sample"]) == list("aaabbb")
    assert adata.obs_names.is_unique
    adata.write(tmp_path / "saved.h5ad")
    assert list(anndata.read_h5ad(tmp_path / "saved.h5ad").uns["cytometry"]["samples"]["n_events"]) == [3, 3]


def test_other_panels_are_never_mixed(tmp_path):
    files = [
        write_fcs(tmp_path / "a.fcs", COLUMNS, markers=MARKERS),
        write_fcs(tmp_path / "b.fcs", COLUMNS, markers=["", "", "CD3", "CD19"]),
    ]
    with pytest.raises(ValueError, match=r"a.fcs: NK1/1.*b.fcs: CD19"):
        tc.io.read_cytometry(files)
    assert tc.io.read_cytometry(files, markers=["CD3"]).shape == (6, 1)
    with pytest.raises(KeyError, match="CD19"):
        tc.io.read_cytometry(files, markers=["CD19"])


def test_sample_names(tmp_path):
    files = []
    for day in ("day1", "day2"):
        (tmp_path / day).mkdir()
        files.append(write_fcs(tmp_path / day / "tube.fcs", COLUMNS))
    assert list(tc.io.read_cytometry(files).obs["sample"].unique()) == ["day1_tube", "day2_tube"]
    assert list(tc.io.read_cytometry({"x": files[0], "y": files[1]}).obs["sample"].unique()) == ["x", "y"]


@pytest.mark.parametrize(
    "text",
    [
        "Time,CD3,CD4,label,gate\n0,1.5,2,1,T\n1,3,4.5,0,\n",
        "Export\n\nTime;CD3;CD4;label;gate\r\n0;1,5;2;1;T\r\n;;;;\r\n1;3;4,5;0;\r\n",
        ",Time,Comp-FITC-A :: CD3,Comp-PE-A :: CD4,label,gate\n1,0,1.5,2,1,T\n2,1,3,4.5,0,\n",
    ],
)
def test_tables(tmp_path, text):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    adata = tc.io.read_cytometry(tmp_path / "a.csv.gz")
    assert adata.to_df().to_dict("list") == {"CD3": [1.5, 3], "CD4": [2, 4.5]}
    assert list(adata.obs.columns) == ["sample", "Time", "label", "gate"]
    assert list(adata.obs["gate"].isna()) == [False, True]
    adata.write_zarr(tmp_path / "a.zarr")


def test_a_table_keeps_its_row_names_and_samples(tmp_path):
    (file := tmp_path / "a.csv").write_text(",CD3,dose,sample\nx,1,5,p\ny,2,6,q\n")
    adata = tc.io.read_cytometry(file, obs_columns="dose")
    assert adata.obs.to_dict("index") == {"x": {"dose": 5, "sample": "p"}, "y": {"dose": 6, "sample": "q"}}
    assert list(tc.io.read_cytometry([file, file]).obs["sample_in_file"]) == list("pqpq")


@pytest.mark.parametrize(("entry", "shown"), [("", "missing"), ("4o", "'4o'"), ("inf", "inf")])
def test_a_bad_marker_value_is_named(tmp_path, entry, shown):
    (tmp_path / "a.csv").write_text(f"CD3,CD4,CD8\n1,2,1\n1,2,1\n3,{entry},1\n1,2,1\n")
    with pytest.raises(ValueError, match=f"'CD4'.*event 3: {shown}"):
        tc.io.read_cytometry(tmp_path / "a.csv")


def test_markers_are_told_from_other_channels():
    others = ["Time", "FSC-A", "SSC-B-H", "FSC.H", "FS Lin", "VSSC1-A", "Event_length", "BC3", "191Ir_DNA1", "cell_id"]
    markers = [
        "CD3",
        "TIM-3",
        "TIMP1",
        "SSEA-4",
        "FSCN1",
        "SSC5D",
        "BCL2",
        "IgD",
        "ID2",
        "DNAM-1",
        "MHC class II",
        "FL1",
    ]
    assert [name for name in others + markers if is_marker(name)] == markers


@pytest.mark.filterwarnings("ignore:.*reported incorrect data offset")
def test_public_fcs_files_equal_flowio(data_dir):
    files = [*(data_dir / "fcs-files").iterdir(), *(data_dir / "flow-mouse").glob("*.fcs")]
    assert len(files) == 11
    for file in files:
        adata = tc.io.read_cytometry(file)
        data = flowio.FlowData(file, ignore_offset_error=True, ignore_offset_discrepancy=True, nextdata_offset=0)
        if data.text.get("timestep", "").startswith("x"):
            del data.text["timestep"]
        expected = pd.DataFrame(data.as_array(), columns=data.pnn_labels)
        assert adata.var_names.is_unique
        assert_allclose(adata.X, expected[adata.var["channel"]], rtol=1e-6)
        others = expected.drop(columns=adata.var["channel"])
        assert_allclose(adata.obs.drop(columns="sample"), others)


def test_public_tables(data_dir):
    samusik = tc.io.read_cytometry(data_dir / "samusik-subset/samusik_01_subset.csv.gz")
    assert (samusik.shape, samusik.var_names[0], samusik.var_names[-1]) == ((2000, 39), "Ter119", "MHCII")
    marrow = tc.io.read_cytometry(data_dir / "nilsson-rare-clipped/nilsson_rare_clipped1024.csv.gz")
    assert (marrow.shape, np.sum(marrow.obs["label"])) == ((44140, 13), 358)
