"""Each platform's columns, filters and geometry, and the errors for bad files."""

import gzip
import json

import h5py
import numpy as np
import pandas as pd
import pytest
from spatialdata import read_zarr, transform
from vendor_folders import write_gef

import topocell as tc


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "molecules.dat"
        if isinstance(content, pd.DataFrame):
            content.to_parquet(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tc.io.read_transcripts(path, **options)

    return read


def rows(sdata):
    return list(sdata["transcripts"].compute().itertuples(index=False, name=None))


def record(sdata):
    return sdata.attrs["topocell"]["transcripts"]


def global_xy(sdata):
    return transform(sdata["transcripts"], to_coordinate_system="global").compute()[["x", "y"]].to_numpy().tolist()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("count", ["MIDCount", "MIDCounts", "UMICount"])
@pytest.mark.parametrize("header", ["", "#FileFormat=GEMv0.1\n#BinSize=1\n#OffsetX=100\n#OffsetY=-7\n"])
def test_gem(read, header, count, pack):
    text = f"{header}geneID\tx\ty\t{count}\tExonCount\tCellID\nActb\t3\t4\t5\t2\t9\nNA\t0\t1\t1\t1\t0\n"
    sdata = read(pack(text.encode()))
    assert rows(sdata) == [(3, 4, "Actb", 5, 9), (0, 1, "NA", 1, 0)]
    assert global_xy(sdata) == ([[103, -3], [100, -6]] if header else [[3, 4], [0, 1]])
    expected = {"platform": "Stereo-seq", "unit": "spot", "microns_per_unit": 0.5, "n_rows": 2, "n_molecules": 6}
    assert expected.items() <= record(sdata).items()
    assert json.loads(json.dumps(sdata.attrs)) == sdata.attrs


def test_a_gem_of_segmented_cells_has_single_spots(read):
    sdata = read("#BinType=CellBin\n#BinSize=Cell\n#OffsetX=5\ngeneID\tx\ty\tMIDCount\tCellID\nA\t1\t2\t3\t8\n")
    assert (rows(sdata), global_xy(sdata)) == ([(1, 2, "A", 3, 8)], [[6, 2]])


@pytest.mark.parametrize(("sep", "mark"), ["\t.", ";,"])
def test_thousands_in_a_gem(read, sep, mark):
    text = "geneID x y MIDCount\nA 12.345 980 1\n".replace(" ", sep).replace(".", mark)
    with pytest.raises(ValueError, match=r"thousands separators, or pass decimal="):
        read(text)
    assert rows(read(text, decimal=mark)) == [(12.345, 980, "A", 1)]


@pytest.mark.parametrize("name", ["UMI", "n_counts", "nUMIs", "Total Counts", "n"])
def test_a_column_that_may_be_counts_is_not_ignored(read, name):
    text = f"x,y,gene,{name}\n1,2,A,7\n"
    with pytest.raises(ValueError, match=f"'{name}'.*columns="):
        read(text)
    assert [rows(read(text, columns={"count": column}))[0][3] for column in (name, None)] == [7, 1]


def test_gem_prefers_symbols_and_falls_back_on_ids(read):
    text = "geneID\tgeneName\tx\ty\tMIDCount\nENSG1\tACTB\t1\t2\t3\nENSG2\t\t1.5\t2\t1.0\n"
    assert rows(read(text)) == [(1, 2, "ACTB", 3), (1.5, 2, "ENSG2", 1)]
    assert [row[2] for row in rows(read(text, columns={"gene": "geneID"}))] == ["ENSG1", "ENSG2"]


@pytest.mark.parametrize(("step", "unit", "microns"), [(1, "bin", 25), (50, "spot", 0.5)])
def test_binned_gem_by_bin_number_or_by_spot(read, step, unit, microns):
    sdata = read(f"#BinSize=50\n#OffsetX=7\ngeneID\tx\ty\tMIDCount\nA\t{step}\t0\t1\nA\t{2 * step}\t{step}\t1\n")
    assert global_xy(sdata) == [[57, 0], [107, 50]]
    assert (record(sdata)["unit"], record(sdata)["microns_per_unit"]) == (unit, microns)


@pytest.mark.parametrize(("chip", "microns"), [("SS200000135TL_D1", 0.5), ("C04042E3", 0.5), ("DP8400013846TR", None)])
def test_the_pitch_of_a_prototype_chip_is_unknown(read, chip, microns):
    text = f"#Stereo-seqChip={chip}\ngeneID\tx\ty\tMIDCount\nA\t1\t1\t1\n"
    assert record(read(text))["microns_per_unit"] == microns
    assert record(read(text, microns_per_unit=0.715))["microns_per_unit"] == 0.715


@pytest.mark.parametrize(
    ("attributes", "origin"),
    [
        ({"minX": 1, "minY": 2}, [1, 2]),
        ({"minX": 50, "minY": 0}, [51, 2]),
        ({"minX": 1, "minY": 1}, [2, 3]),
        ({"offsetX": 9, "offsetY": 8}, [10, 10]),
    ],
)
def test_gef(tmp_path, attributes, origin):
    molecules = pd.DataFrame({"x": [1, 1, 5], "y": 2, "geneID": ["E1", "E1", "E2"], "geneName": ["Actb", "Actb", ""]})
    path = write_gef(tmp_path / "a.gef", molecules, gene_fields=["geneID", "geneName"], resolution=715, **attributes)
    sdata = tc.io.read_transcripts(path)
    assert rows(sdata) == [(1, 2, "Actb", 2), (5, 2, "E2", 1)]
    assert global_xy(sdata)[0] == origin
    assert record(sdata)["microns_per_unit"] == 0.715


def test_bad_gef(tmp_path, read):
    path = write_gef(tmp_path / "a.gef", pd.DataFrame({"x": [1, 2], "y": 2, "gene": ["A", "B"]}))
    with pytest.raises(ValueError, match="truncated or damaged HDF5"):
        read(path.read_bytes()[:-200])
    with h5py.File(path, "r+") as file:
        file["geneExp/bin1/gene"]["offset"] = [0, 5]
    with pytest.raises(ValueError, match="'offset' and 'count'"):
        tc.io.read_transcripts(path)
    with h5py.File(path, "r+") as file:
        file.move("geneExp/bin1", "geneExp/bin50")
    with pytest.raises(ValueError, match=r"without geneExp/bin1.*geneExp/bin50"):
        tc.io.read_transcripts(path)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("spell", [str, str.encode])
def test_xenium(read, spell, as_text):
    names = ["NEGR1", "NANOG", "ACTB", "BLANK_0001", "DeprecatedCodeword_3", "Intergenic_Region_1", "Odd"]
    table = pd.DataFrame({"feature_name": [*map(spell, names), None], "x_location": np.arange(8, dtype="f4")})
    table = table.assign(y_location=0.5, qv=[20, 40, 19.99, 40, 5, 40, 40, 40], is_gene=table.index != 6)
    content = table.to_csv() if as_text else table
    sdata = read(content)
    assert rows(sdata) == [(0, 0.5, "NEGR1", 1), (1, 0.5, "NANOG", 1)]
    assert list(sdata["transcripts"]["gene"].cat.categories) == ["NANOG", "NEGR1"]
    assert record(sdata)["dropped"] == {"other_section": 0, "no_gene": 1, "control": 4, "low_quality": 1}
    assert len(rows(read(content, min_quality=None))) == 3
    assert len(rows(read(content, min_quality=0, drop_controls=False))) == 7


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("axes", "cells"),
    [
        (["x_location", "y_location"], {"cell_id": ["aabb-1", "x", "UNASSIGNED"], "overlaps_nucleus": [1, 1, 0]}),
        (["global_x", "global_y"], {"cell_id": [2**62 + 1, 5, -1]}),
        (
            ["x_global_px", "y_global_px"],
            {"fov": [1, 1, 2], "cell_ID": [3, 3, 0], "cell": ["c_1_3", "x", "c_2_0"], "CellComp": ["Nuclear", "", "0"]},
        ),
        (["x", "y"], {"cell": ["1.10", "x", "1.1"]}),
    ],
)
def test_the_columns_of_cells_keep_their_names_and_values(read, tmp_path, axes, cells, as_text):
    table = pd.DataFrame(dict.fromkeys(axes, 1.0) | {"gene": ["A", "Blank-1", "B"]} | cells)
    content = table.to_csv() if as_text else table
    read(content).write(tmp_path / "saved.zarr")
    found = read_zarr(tmp_path / "saved.zarr")["transcripts"].compute()
    assert found.iloc[:, 4:].to_dict("list") == {name: values[::2] for name, values in cells.items()}
    assert list(read(content, columns={"cells": None})["transcripts"].columns) == ["x", "y", "gene", "count"]


def test_ids_beyond_64_bits_are_text(read):
    assert rows(read(f"global_x, global_y, gene, cell_id\n1, 2, A, {2**100}\n")) == [(1, 2, "A", 1, str(2**100))]


def test_a_column_of_cells_with_another_name_and_gaps(read):
    table = pd.DataFrame({"x": 1, "y": 1, "gene": ["A", "B"], "mask": pd.array([7, None], "Int32")})
    assert rows(read(table, columns={"cells": "mask"})) == [(1, 1, "A", 1, 7), (1, 1, "B", 1, -1)]


def test_the_drops_are_logged(read, caplog):
    read("gene,x,y,count,qv\nA,1,1,2,30\nBlank-1,1,1,1200,30\nA,1,1,3,1\n")
    assert "Read 2 molecules of 1 genes" in caplog.text
    assert "Dropped 1,200 of control probes, 3 of low quality." in caplog.text


def test_a_chosen_local_pair_has_no_known_unit(read):
    sdata = read("global_x,global_y,x,y,gene\n10,20,1,2,A\n", columns={"x": "x", "y": "y"})
    assert rows(sdata) == [(1, 2, "A", 1)]
    assert record(sdata)["unit"] is record(sdata)["microns_per_unit"] is None


@pytest.mark.parametrize(
    "text",
    [
        "x,y,gene\n1.5,-2,NA\n3,4,nan\n",
        "GENE;Y;X\r\nNA;-2;1,5\r\n;;\r\n nan ;4;3\r\n",
        "x,y,gene\r1.5,-2,NA\r3,4,nan\r",
        "\ufeffSlide 1, left, rerun\n\n,Gene Name,X,Y\n0,NA,1.5,-2\n\n1,nan,3,4",
        '"x" "y" "gene"\n"1" 1.5 -2 "NA"\n"2"  3 4 "nan"\n',
        "# x\ty\tgene\tcount\n1.5\t-2\tNA\t1\n# remark\n3\t4\tnan\t1\n9\t9\tnone\t0\n",
    ],
)
def test_plain_tables(read, text):
    assert rows(read(text)) == [(1.5, -2, "NA", 1), (3, 4, "nan", 1)]


def test_values_keep_their_precision(read):
    sdata = read("x,y,gene,count\n1000000000.25,-123456789012,007,0.5\n1000000000.5,0,1e3,2\n")
    assert rows(sdata) == [(1000000000.25, -123456789012, "007", 0.5), (1000000000.5, 0, "1e3", 2)]
    assert rows(read("geneID\tx\ty\tMIDCount\nA\t5000000001\t-3\t70000\n")) == [(5000000001, -3, "A", 70000)]


def test_sections_are_kept_apart(read):
    text = "x,y,gene,Section,fov\n1,1,A,1,7\n1,1,B,2,7\n2,2,B,2,8\n"
    assert rows(read(text)) == [(1, 1, "A", 1, "1"), (1, 1, "B", 1, "2"), (2, 2, "B", 1, "2")]
    assert record(read(text))["sections"] == {"section": ["1", "2"]}
    one = read(text, section=1)
    assert rows(one) == [(1, 1, "A", 1, "1")]
    assert (record(one)["sections"], record(one)["dropped"]["other_section"]) == ({"section": ["1"]}, 2)
    assert rows(read(text, columns={"section": "fov"}, section=8)) == [(2, 2, "B", 1, "8")]
    assert record(read(text, columns={"section": None}))["sections"] == {}
    assert rows(read(text.replace("fov", "Mouse ID"), section=1)) == [(1, 1, "A", 1, "1", "7")]
    both = text.replace("fov", "slide")
    assert rows(read(both, section={"Section": 2, "slide": 7})) == [(1, 1, "B", 1, "2", "7")]


GOOD = "x,y,gene\n1,2,A\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (GOOD + "nan,2,B\n", {}, "Column 'x'.*NaN.*'B'"),
        (GOOD + ",,B\n", {}, "Column 'x'.*NaN"),
        (GOOD + "1,inf,B\n", {}, "Column 'y'.*inf"),
        (GOOD + "1,two,B\n", {}, "column 'y'.*two"),
        (GOOD + GOOD, {}, "column 'x'"),
        (GOOD + "1,2", {}, "ends before column 'gene'.*truncated"),
        ("geneID\tx\ty\tMIDCount\nA\t1\t1\t-2\n", {}, "Column 'MIDCount'.*-2"),
        ("geneID\tx\ty\tMIDCount\nA\t1\t1\t2\nA\t1\t1\t", {}, "Column 'MIDCount'.*truncated"),
        ("#BinSize=0\ngeneID\tx\ty\tMIDCount\nA\t1\t1\t2\n", {}, "#BinSize=0"),
        ("#OffsetX=left\ngeneID\tx\ty\tMIDCount\nA\t1\t1\t2\n", {}, "#OffsetX=left"),
        (gzip.compress(GOOD.encode(), mtime=0)[:-6], {}, "truncated"),
        (pd.DataFrame({"x": [1], "y": [1], "gene": "A"}).to_parquet()[:-20], {}, "truncated"),
        (pd.DataFrame({"x": [1.0, None], "y": 1, "gene": "A"}), {}, "Column 'x'.*NaN"),
        (pd.DataFrame({"x": ["left"], "y": 1, "gene": "A"}), {}, "column 'x'"),
        (pd.DataFrame({"x": [], "y": [], "gene": []}), {}, "no rows"),
        ("x_local_px,y_local_px,target\n1,2,A\n", {}, "no column for x or y among 'x_local_px'.*columns="),
        ("x,X,y,gene\n1,1,2,A\n", {}, "several columns for x"),
        ("x,y,gene\n1,2,Blank-1\n", {}, "no molecules to keep. Dropped 1 of control"),
        (GOOD, {"columns": {"gene": "name"}}, "'name', which is not in"),
        (GOOD, {"columns": {"count": "x"}}, "two meanings"),
        (GOOD, {"section": "a"}, "no column of sections"),
        ("x,y,gene,sample\n1,2,A,s1\n", {"section": "s2"}, "'s2' is not in column 'sample'.*'s1'"),
        ("x,y,gene,sample,slide\n1,2,A,s1,1\n", {"section": "s1"}, "column: value"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_errors_name_the_file_and_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message) as error:
        read(content, **options)
    assert "molecules.dat" in str(error.value)


def test_bad_arguments(read, tmp_path):
    for name, value in {"min_quality": "20", "microns_per_unit": 0, "scan": "yes", "columns": {"z": "x"}}.items():
        with pytest.raises(ValueError, match=name):
            read(GOOD, **{name: value})
    with pytest.raises(ValueError, match=r"folder .* has no transcripts\.parquet"):
        tc.io.read_transcripts(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        tc.io.read_transcripts(tmp_path / "absent.gem")


def test_real_files_agree_with_pandas(data_dir):
    paths = sorted((data_dir / "vendor-transcripts").iterdir())
    assert len(paths) >= 7
    for path in paths:
        table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, keep_default_na=False)
        x, y, gene = next(
            names
            for names in (
                ["x_location", "y_location", "feature_name"],
                ["global_x", "global_y", "gene"],
                ["x_global_px", "y_global_px", "target"],
            )
            if names[0] in table
        )
        control = "BLANK_|Blank-|NegControl|Unassigned|Deprecated|NegPrb|Negative|SystemControl|FalseCode"
        kept = table[~table[gene].str.match(control) & (table.get("qv", 20) >= 20)]
        sdata = tc.io.read_transcripts(path)
        found = sdata["transcripts"].compute()
        assert found.gene.tolist() == kept[gene].tolist()
        np.testing.assert_allclose(found[["x", "y"]], kept[[x, y]], rtol=1e-14)
        assert record(sdata)["n_molecules"] == len(kept) == len(table) - sum(record(sdata)["dropped"].values())


def test_real_gem(data_dir):
    found = tc.io.read_transcripts(next((data_dir / "stereoseq-brain").glob("*.gem.gz")))["transcripts"].compute()
    assert (len(found), found["count"].sum()) == (77_634, 131_002)
