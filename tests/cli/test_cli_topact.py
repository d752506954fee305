import importlib
import re
from pathlib import Path

import anndata
import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import vendor_folders
from cli.cli_calls import Page, files, refusal, succeeds
from spatialdata import SpatialData, read_zarr
from spatialdata.models import PointsModel, ShapesModel

import topocell as tc
from topocell._cli.inputs import read_reference
from topocell._data.text_table import TextFormat

RUN = "topact slide.csv -r profiles.csv"
pytestmark = pytest.mark.usefixtures("slide_files")


def as_sdata(molecules):
    return SpatialData(points={"transcripts": PointsModel.parse(molecules, feature_key="gene")})


@pytest.fixture(scope="module")
def expected(molecules, profiles):
    return tc.tl.topact(as_sdata(molecules), profiles, copy=True)["topact"]


def test_demo_can_be_repeated():
    printed = succeeds("demo --size 60").stdout
    accuracy = tc.tl.score_labels(read_zarr("topocell-demo/tissue.zarr")).accuracy
    assert accuracy > 0.8
    assert f"Accuracy: {accuracy:.1%}" in printed
    assert Path("topocell-demo/cell_types.png").read_bytes() == Page("topocell-demo/report.html").pictures[0]
    assert "--overwrite" in refusal("demo -o topocell-demo")
    first = files()
    assert "topocell-demo-2" in succeeds("demo --size 50").stdout
    assert first.items() < files().items()


def test_result_is_the_librarys_and_the_report_accounts_for_it(molecules, profiles, expected):
    controls = molecules.head(7).assign(gene="Blank-1")
    pd.concat([molecules, controls]).to_csv("slide.csv", index=False)
    name = "<script>alert(1)</script> $_$"
    profiles.rename(columns={"PT": name}).to_csv("profiles.csv")
    succeeds(f"{RUN} -o out.zarr")
    table = read_zarr("out.zarr")["topact"]
    np.testing.assert_array_equal(table.obs["topact"].cat.codes, expected.obs["topact"].cat.codes)
    page = Page("out.html")
    assert len(page.pictures) == 3
    assert "script" not in page.tags
    assert f"{name} | {(table.obs['topact'] == name).sum():,}" in page.text
    assert "Molecules dropped: control | 7" in page.text
    assert "--spot-size | 1 | default" in page.text


def test_whole_slide_is_streamed_and_leads_on_to_landscapes(expected, monkeypatch, no_pictures):
    monkeypatch.setattr(importlib.import_module("topocell._cli.topact"), "STREAM_ROWS", 100)
    succeeds(f"{RUN} -o out.zarr")
    stored = read_zarr("out.zarr")
    assert "topact" not in stored.tables
    assert list(tc.get.spots(stored).obs["topact"]) == list(expected.obs["topact"])
    assert sorted(path.name for path in Path().iterdir()) == ["out.html", "out.zarr", "profiles.csv", "slide.csv"]
    assert "--call-cells" in refusal("landscapes out.zarr -o loops.h5ad")
    succeeds("landscapes out.zarr --call-cells -o loops.h5ad")
    cells = anndata.read_h5ad("loops.h5ad")
    assert cells.uns["mph_landscape"]["clouds"]["n_points"].sum() == cells.n_obs > 0


def test_slide_too_large_for_memory_is_streamed(molecules, monkeypatch, no_pictures):
    as_sdata(molecules).write("slide.zarr")
    monkeypatch.setattr("topocell._data.inputs.limits.usable_memory", lambda: 1000)
    assert "--stream" in refusal("topact slide.zarr -r profiles.csv -o out.zarr --no-stream")
    succeeds("topact slide.zarr -r profiles.csv -o out.zarr --no-keep-confidence")
    assert list(read_zarr("out.zarr").images) == ["topact_details"]


@pytest.mark.parametrize("platform", ["xenium", "merscope", "cosmx", "visium_hd"])
def test_a_vendors_folder(molecules, profiles, no_pictures, platform):
    getattr(vendor_folders, f"write_{platform}")("run", pd.DataFrame(molecules.to_dict("list")))
    succeeds("topact run -r profiles.csv -o out.zarr")
    sdata, name = tc.io.read_transcripts("run"), "square_002um" if platform == "visium_hd" else "topact"
    tc.tl.topact(sdata, profiles)
    saved = read_zarr("out.zarr")[name]
    assert saved.obs["topact"].tolist() == sdata[name].obs["topact"].tolist()
    assert saved.uns["topact"]["grid"]["microns_per_unit"] > 0


def test_the_layout_of_both_tables_can_be_given(molecules, profiles, expected, no_pictures):
    Path("slide.csv").write_text("x:y:gene\n" + molecules.to_csv(sep=":", index=False))
    profiles.to_csv("profiles.csv", sep="!")
    assert "--reference-sep" in refusal(f"{RUN} -o out.h5ad")
    succeeds(f"{RUN} -o out.h5ad --sep : --header 1 --reference-sep !")
    assert anndata.read_h5ad("out.h5ad").obs["topact"].tolist() == expected.obs["topact"].tolist()


def test_options_reach_the_library(molecules, no_pictures):
    two = pd.concat([molecules.assign(animal=1), molecules.head(9).assign(animal=2)])
    two.rename(columns={"gene": "probe"}).to_csv("slide.csv", index=False)
    geopandas.GeoSeries([shapely.box(-0.5, -0.5, 19.5, 9.5)], crs=4326).to_file("mask.geojson")
    assert "--column gene=NAME" in refusal(f"{RUN} -o out.h5ad")
    options = "--column gene=probe --section-key animal --section 1 --mask mask.geojson --radii 2,4 --no-refine"
    succeeds(f"{RUN} -o out.h5ad {options}")
    table = anndata.read_h5ad("out.h5ad")
    assert table.obsm["topact_confidence"].shape == (200, 2, 9)
    assert table.uns["topact"]["genes"]["n_molecules"] == len(molecules)
    assert not table.uns["topact"]["params"]["refine"]


def test_overwrite_spares_a_project_and_any_input(molecules, no_pictures):
    outline = geopandas.GeoDataFrame(geometry=[shapely.box(0, 0, 40, 40)])
    SpatialData(shapes={"drawn": ShapesModel.parse(outline.copy())}).write("project.zarr")
    for options in ("-o project.zarr", "-o new.h5ad --report project.zarr"):
        assert "never replaced" in refusal(f"{RUN} {options} --overwrite")
    succeeds(f"{RUN} -o first.zarr --stream")
    succeeds(f"{RUN} -o first.zarr --overwrite")
    outline.to_file("first.zarr/outline.geojson")
    assert "would change the input" in refusal(f"{RUN} -o first.zarr --mask first.zarr/outline.geojson --overwrite")


def test_bins_keep_their_rows(expected, no_pictures):
    bins = anndata.AnnData(expected.X, var=expected.var[[]], obsm={"spatial": expected.obsm["spatial"]})
    bins.write_h5ad("bins.h5ad")
    succeeds("topact bins.h5ad -r profiles.csv -o out.zarr --mask none --section-key none")
    table = read_zarr("out.zarr")["bins"]
    assert list(table.obs_names) == list(bins.obs_names)
    assert (table.obs["topact"].to_numpy() == expected.obs["topact"].to_numpy()).mean() > 0.99


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o out.h5ad --stream", "ends in .zarr"),
        ("-o out.zarr --radii 2,x", "--radii"),
        ("-o out.zarr --column probe", "ROLE=NAME"),
        ("-o out.zarr --classifier svm", "single cells"),
        ("-o out.zarr --stream --threshold 7", "threshold must be"),
        ("-o out.zarr --stream -r other.csv", "Gfap"),
        ("-o out.zarr -r unnamed.csv", "no column of gene names"),
        ("-o out.zarr -r .", "not a zarr store"),
        ("-o out.zarr -r broken.h5ad", "broken.h5ad cannot be read"),
        ("-o out.zarr --mask broken.geojson", "broken.geojson cannot be read"),
    ],
)
def test_bad_input(options, cause):
    Path("other.csv").write_text("gene,A,B\nGfap,1,2\nPlp1,2,1\n")
    Path("unnamed.csv").write_text("A,B,C\n1,1,2\n3,2,1\n")
    for name in ("broken.h5ad", "broken.geojson"):
        Path(name).write_text("half")
    assert cause in refusal(f"{RUN} {options}")


def opened(name, cell_type_key="cell_type", gene_key=None):
    return read_reference(Path(name), cell_type_key=cell_type_key, gene_key=gene_key, text_format=TextFormat())


def test_references_of_cells_and_classifiers(profiles):
    cells = tc.datasets.synthetic_reference(profiles, n_cells=100)
    cells.write_h5ad("cells.h5ad")
    cells.write_zarr("cells.zarr")
    SpatialData(tables={"cells": cells}).write("atlas.zarr")
    tc.tl.train_classifier(cells).save("model")
    for name in ("cells.h5ad", "cells.zarr", "atlas.zarr", "atlas.zarr/tables/cells"):
        assert (opened(name).X != cells.X).nnz == 0
    assert opened("model").cell_types == list(cells.obs["cell_type"].cat.categories)
    with pytest.raises(ValueError, match=re.escape("have obs['class']")):
        opened("atlas.zarr", "class")


@pytest.mark.parametrize(
    ("text", "gene_key", "genes"),
    [
        ("gene,A,B\nNA,1.5,2\nGfap,3,4\n", None, ["NA", "Gfap"]),
        ("A\tB\nNA\t1.5\t2\nGfap\t3\t4\n", None, ["NA", "Gfap"]),
        ("Means\n\nA;Gene;B\n1,5;NA;2\n3;Gfap;4\n", None, ["NA", "Gfap"]),
        (",gene,A,B\n0,NA,1.5,2\n1,Gfap,3,4\n", None, ["NA", "Gfap"]),
        ("id,symbol,A,B\nE1,NA,1.5,2\nE2,Gfap,3,4\n", "symbol", ["NA", "Gfap"]),
        ("entrez,A,B\n14580,1.5,2\n18823,3,4\n", "entrez", ["14580", "18823"]),
        (",A,B\n14580,1.5,2\n18823,3,4\n", None, ["14580", "18823"]),
    ],
)
def test_tables_of_profiles(text, gene_key, genes):
    Path("means.csv").write_text(text)
    table = opened("means.csv", gene_key=gene_key)
    assert list(table.index) == genes
    assert table.to_dict("list") == {"A": [1.5, 3], "B": [2, 4]}


MARKERS = {"PT": ["Pt1", "Pt2"], "T/AL cell": ["Tal1", "Tal2", "Tal3"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "cell_type,gene\nPT,Pt1\nPT,Pt2\nT/AL cell,Tal1\nT/AL cell,Tal2\nT/AL cell,Tal3\n"),
        ("m.csv", "My markers\n\nGene;Cell Type\nPt1;PT\nPt2;PT\n;\nTal1;T/AL cell\nTal2;T/AL cell\nTal3;T/AL cell"),
        ("m.csv", 'type,markers\nPT,"Pt1, Pt2"\nT/AL cell,Tal1 Tal2 Tal3\n'),
        ("m.csv", "type,first,second,third\nPT,Pt1,Pt2\nT/AL cell,Tal1,Tal2,Tal3\n"),
        ("m.csv", "type,gene\nPT,Pt1\n,Pt2\nT/AL cell,Tal1\n,Tal2\n,Tal3\n"),
        ("m.csv", "p,cluster,gene\n0,PT,Pt1\n1e-9,PT,Pt2\n0,T/AL cell,Tal1\n0,T/AL cell,Tal2\n0,T/AL cell,Tal3\n"),
        ("m.csv", "type,gene\nPT,Pt1\npt,Pt2\nT/AL cell,Tal1\nT/AL  cell,Tal2\nt/al cell,Tal3\n"),
        ("m.tsv", "PT\tT/AL cell\r\nPt1\tTal1\r\nPt2\tTal2\r\n\tTal3\r\n"),
        ("m.csv", ",PT,T/AL cell\n0,Pt1,Tal1\n1,Pt2,Tal2\n2,,Tal3\n"),
        ("m.JSON", '{"PT": ["Pt1", "Pt2"], "T/AL cell": ["Tal1", "Tal2", "Tal3"]}'),
    ],
)
def test_marker_files_give_their_lists(name, text):
    Path(name).write_text(text)
    assert read_reference(Path(name), cell_type_key="cell_type", gene_key=None, text_format=TextFormat()) == MARKERS


@pytest.mark.parametrize(
    "text", ["Means,,\ngene,A,B\ng1,1,0\ng2,0,2\n", "gene,type,A,B\ng1,coding,1,0\ng2,coding,0,2\n"]
)
def test_a_table_of_means_is_no_marker_file(text):
    Path("r.csv").write_text(text)
    table = read_reference(Path("r.csv"), cell_type_key="cell_type", gene_key=None, text_format=TextFormat())
    assert table.to_dict("list") == {"A": [1, 0], "B": [0, 2]}


def test_types_come_from_markers_or_from_the_slide(molecules):
    Path("markers.csv").write_text("PT,TAL\nPt1,Tal1\nPt2,Tal2\n")
    for line, arguments in (
        ("-r markers.csv", {"reference": {"PT": ["Pt1", "Pt2"], "TAL": ["Tal1", "Tal2"]}}),
        ("--n-types 2", {"n_types": 2}),
    ):
        succeeds(f"topact slide.csv {line} -o out.h5ad --report out.html --overwrite")
        expected = tc.tl.topact(as_sdata(molecules), copy=True, **arguments)["topact"]
        assert anndata.read_h5ad("out.h5ad").obs["topact"].tolist() == expected.obs["topact"].tolist()
    assert "Types learnt from the slide" in Page("out.html").text
    Path("markers.csv").write_text("PT,T cell\nPt1,CD3E\n")
    assert "none of the markers of 'T cell'" in refusal("topact slide.csv -r markers.csv -o other.h5ad")
