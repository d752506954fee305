"""Which channels are markers, and what the values have been through."""

import anndata
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import write_fcs
from numpy.testing import assert_allclose, assert_array_equal
from warned import warned

import topocell as tc

N = 600
RNG = np.random.default_rng(0)
KIND = RNG.integers(4, size=N)
TRUE = pd.DataFrame(RNG.normal(0, 30, (N, 3)) + 4000 * np.eye(4, 3)[KIND], columns=["FITC-A", "PE-A", "APC-A"])
SPILL = pd.DataFrame([[1, 0.25, 0], [0.05, 1, 0], [0, 0.1, 1]], TRUE.columns, TRUE.columns)
KEYWORDS = {"SPILL": ",".join(map(str, [3, *SPILL, *SPILL.to_numpy().ravel()]))}


def fcs(tmp_path, table, name="a", **options):
    return write_fcs(tmp_path / f"{name}.fcs", table.to_dict("series"), **options)


@pytest.mark.parametrize("suffix", ["fcs", "csv", "parquet"])
@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (RNG.exponential(size=N).cumsum(), "clock or counter"),
        (np.arange(N) % 250, "clock or counter"),
        (np.arange(N) // 200 * 7.5, "constant in runs"),
        (RNG.permutation(5 * N)[:N], "index"),
        (KIND + 1, "labels"),
        (np.zeros(N), "empty"),
    ],
)
def test_values_give_other_channels_away(tmp_path, caplog, values, reason, suffix):
    table, file = TRUE.assign(P9=values), tmp_path / f"a.{suffix}"
    fcs(tmp_path, table) if suffix == "fcs" else getattr(table, f"to_{suffix}")(file, index=False)
    adata = tc.io.read_cytometry(file)
    assert_allclose(adata.X, TRUE, rtol=1e-6)
    assert_allclose(adata.obs["P9"], values, rtol=1e-6)
    assert "markers: FITC-A, PE-A, APC-A." in caplog.text and f"P9 ({reason})" in caplog.text


def test_dim_rare_and_sorted_markers_stay(tmp_path):
    counts = pd.DataFrame(RNG.poisson([0.03, 0.5, 2, 40], (N, 4)), columns=["pS6", "Ki67", "IgD", "IgM"])
    table = counts.assign(CD3=np.sort(RNG.poisson(90, N)), Foxp3=np.eye(N)[7] * 300)
    assert list(tc.io.read_cytometry(fcs(tmp_path, table)).var_names) == list(table)


def test_a_channel_that_is_empty_in_one_file_only_is_a_marker(tmp_path):
    files = [fcs(tmp_path, TRUE.assign(**{"PE-A": 0}), "control"), fcs(tmp_path, TRUE)]
    assert list(tc.io.read_cytometry(files).var_names) == list(TRUE)


@pytest.mark.parametrize(
    ("markers", "others"),
    [
        (
            ["FITC-A=CD3", "7-AAD-A", "DAPI-A=Ki67", "V525-A=CD14 Live/Dead dump", "R780-A=DNA-PK", "FL9-H"],
            ["FITC-H=CD3", "FITC-W", "FL9-Width", "HDR-V", "Red SSC-H", "UV1-A=DAPI", "Zombie Aqua-A", "B7-A=L/D"],
        ),
        (
            ["Nd142Di=142Nd_CD19", "Eu151Di=CD123_EQ", "Cd110Di=Ter119", "Y89Di=89Y_B220"],
            ["Ce140Di=EQ4 beads", "Xe131Di=131Xe", "Ba138Di", "Pt198Di=cisPt", "Pd104Di=CD45_BC2", "BCKG190Di"],
        ),
        (["Nd142Di", "Nd143Di"], ["Ir191Di", "FileNum", "Orig Row Number", "louvain", "UMAP_1", "SOM_metacluster"]),
    ],
)
def test_names_give_other_channels_away(tmp_path, markers, others):
    channels, names = zip(*(entry.partition("=")[::2] for entry in markers + others), strict=True)
    file = write_fcs(tmp_path / "a.fcs", dict.fromkeys(channels, (1, 2)), markers=names)
    assert list(tc.io.read_cytometry(file).var["channel"]) == list(channels[: len(markers)])


def test_a_file_may_declare_the_kind_of_a_channel(tmp_path):
    file = fcs(tmp_path, TRUE, keywords={"$P1TYPE": "Side_Scatter", "$P2TYPE": "Raw_Fluorescence"})
    assert list(tc.io.read_cytometry(file).var_names) == ["PE-A", "APC-A"]


@pytest.mark.parametrize(
    ("sheet", "expected"),
    [
        ("channel,marker\nAPC-A,CD8\nPE-A,Hoechst\nFITC-A,\n", {"CD8": "APC-A", "old": "FITC-A"}),
        ("Panel 2\n\nChannel;Marker;Use\r\nPE.A;DAPI;yes\r\nFITC.A;CD3;no\r\nBV421-A;;\r\n", {"DAPI": "PE-A"}),
        ("fcs_colname\tantigen\tmarker_class\nPE-A\tNA\ttype\nAPC-A\tCD8\tnone\n", {"NA": "PE-A"}),
        (pd.DataFrame({"keep": [True, False]}, pd.Index(["APC-A", "PE-A"], name="channel")), {"APC-A": "APC-A"}),
        ({"PE-A": "CD4"}, {"old": "FITC-A", "CD4": "PE-A", "APC-A": "APC-A"}),
    ],
)
def test_a_panel_renames_and_chooses(tmp_path, sheet, expected):
    if isinstance(sheet, str):
        (tmp_path / "panel.csv").write_text(sheet)
        sheet = tmp_path / "panel.csv"
    adata = tc.io.read_cytometry(fcs(tmp_path, TRUE, markers=["old"]), panel=sheet)
    assert list(adata.var["channel"].items()) == list(expected.items())
    assert_allclose(adata.X, TRUE[list(expected.values())], rtol=1e-6)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"channel": ["BV421-A"], "marker": "CD3"}, "'BV421-A', which is none"),
        ({"channel": ["PE-A", "PE-A"], "marker": "CD3"}, "twice"),
        ({"channel": ["PE-A"], "use": "maybe"}, "yes or no.*maybe"),
        ({"dye": ["PE-A"], "marker": "CD3"}, "column 'channel'"),
    ],
)
def test_bad_panels(tmp_path, columns, cause):
    with pytest.raises(ValueError, match=cause):
        tc.io.read_cytometry(fcs(tmp_path, TRUE), panel=pd.DataFrame(columns))


def test_compensated_channels_replace_their_raw_twins(tmp_path):
    table = pd.concat([TRUE @ SPILL, TRUE.add_prefix("FJComp-")], axis=1)
    adata = tc.io.read_cytometry(fcs(tmp_path, table, markers=["CD3", "CD4", "CD8"] * 2, keywords=KEYWORDS))
    with warned("Already compensated"):
        tc.pp.compensate(adata)
    assert list(adata.var_names) == ["CD3", "CD4", "CD8"]
    assert_allclose(adata.X, TRUE, rtol=1e-6)


def test_values_that_were_compensated_on_export(tmp_path):
    raw = tc.io.read_cytometry(fcs(tmp_path, TRUE @ SPILL, "raw", keywords=KEYWORDS))
    assert_allclose(tc.pp.compensate(raw, copy=True).X, TRUE, atol=0.01)
    adata = tc.io.read_cytometry(fcs(tmp_path, TRUE, keywords=KEYWORDS))
    with pytest.raises(ValueError, match=r"compensated already.*force=True"):
        tc.pp.compensate(adata)
    assert_allclose(tc.pp.compensate(adata, force=True, copy=True).X @ SPILL.to_numpy(), TRUE, atol=0.01)


def test_a_matrix_without_names_is_not_guessed(tmp_path):
    adata = tc.io.read_cytometry(fcs(tmp_path, TRUE, keywords={"$COMP": "2,1,0.2,0,1"}, version="3.0"))
    with pytest.raises(ValueError, match=r"\$COMP.*spillover="):
        tc.pp.compensate(adata)


@pytest.mark.parametrize("join", ["inner", "outer"])
def test_a_few_concatenated_events_remember_their_steps(tmp_path, join):
    raw = tc.io.read_cytometry(fcs(tmp_path, (TRUE @ SPILL)[:8], keywords=KEYWORDS))
    compensated = tc.pp.compensate(raw, copy=True)
    transformed = tc.pp.arcsinh(compensated, copy=True)

    def joined(*parts):
        anndata.concat(parts, join=join, index_unique="-").write(tmp_path / "joined.h5ad")
        return anndata.read_h5ad(tmp_path / "joined.h5ad")

    both = joined(compensated, compensated)
    with warned("already compensated"):
        tc.pp.compensate(both, spillover=SPILL)
    tc.pp.arcsinh(both)
    assert_array_equal(both.X[:8], transformed.X)
    with pytest.raises(ValueError, match="already transformed"):
        tc.pp.arcsinh(joined(transformed, transformed))
    with pytest.raises(ValueError, match="8 of the 16 events are already transformed"):
        tc.pp.arcsinh(joined(compensated, transformed))
    with pytest.raises(ValueError, match="8 of the 16 events are already compensated"):
        tc.pp.compensate(joined(raw, compensated), spillover=SPILL)


def test_one_transformed_file_among_raw_ones(tmp_path):
    adata = tc.io.read_cytometry([fcs(tmp_path, TRUE), fcs(tmp_path, np.arcsinh(TRUE / 150), "b")])
    with pytest.raises(ValueError, match="in sample 'b'"):
        tc.pp.arcsinh(adata)


def test_markers_of_the_public_files(data_dir):
    for name, (n_markers, last) in {
        "fcs-files/G11.fcs": (3, "VL1-A"),
        "fcs-files/Healthy1_Basal.fcs": (38, "pCreb_Yb176"),
        "fcs-instruments/fc500.lmd": (2, "FL2 Log"),
        "fcs-instruments/itn_02.fcs": (5, "HLADr"),
        "fcs-instruments/stabilize.fcs": (3, "FL7-A"),
        "spectral": (28, "APC-Fire 810-A"),
        "flow-raw": (11, "APC-Cy7-A"),
        "cytof-batches": (37, "Yb176Di"),
    }.items():
        found = tc.io.read_cytometry(data_dir / name).var["channel"]
        assert (len(found), found.iloc[-1]) == (n_markers, last)
