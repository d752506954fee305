import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topocell as tc
from topocell._data.platforms import is_control
from topocell._data.sections import section_columns
from topocell._data.text_table import TextFormat, read_sheet, read_table


def read_text_table(path, **options):
    return read_table(path, TextFormat(**options))


CLEAN = "CD3,CD 4,label\n1.5,2,T cell\n-0.25,4,B\n300.0,6,NA\n"
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "padded cells": CLEAN.replace(",", " , "),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'CD3,CD 4,label\n"1,5",2,T cell\n"-0,25",4,B\n300,6,NA\n',
    "spaces": '  CD3  "CD 4" label\n  1.5  2 "T cell"\n-0.25  4 B \n  300  6 NA\n',
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN[:-1],
    "remarks": "# made by a, b, c\n#n=3\n" + CLEAN + "# end\n",
    "header as a remark": "# " + CLEAN,
    "title": "Marrow, day 3\nEvents,3\n\n" + CLEAN,
    "padded title": "Marrow,,\nEvents,3,\n,,\n" + CLEAN,
    "excel hint": "sep=,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators under the header": CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "index": ",CD3,CD 4,label\n0,1.5,2,T cell\n1,-0.25,4,B\n2,300,6,NA\n",
    "R": '"CD3" "CD 4" "label"\n"0" 1.5 2 "T cell"\n"1" -0.25 4 "B"\n"2" 300 6 "NA"\n',
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_table(tmp_path, form, pack):
    (tmp_path / "t.csv").write_bytes(pack(SAVED_AS[form].encode()))
    expected = pd.DataFrame({"CD3": [1.5, -0.25, 300], "CD 4": [2, 4, 6], "label": ["T cell", "B", "NA"]})
    pd.testing.assert_frame_equal(read_text_table(tmp_path / "t.csv"), expected)


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("CD3\n1\n2\n", ["CD3"], [[1], [2]]),
        ("a,a,530\n1,2,3\n", ["a", "a", "530"], [[1, 2, 3]]),
        ("a,b,c\n,NA,\n1,2,\n", ["a", "b", "c"], [[np.nan] * 3, [1, 2, np.nan]]),
        ("a;b\n1,234;5,678\n", ["a", "b"], [[1.234, 5.678]]),
    ],
)
def test_unusual_names_and_values(tmp_path, text, names, values):
    (tmp_path / "t.csv").write_text(text)
    table = read_text_table(tmp_path / "t.csv")
    assert list(table.columns) == names
    np.testing.assert_array_equal(table.to_numpy(float), values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows of numbers"),
        (b"a,b\n", "no rows of numbers"),
        (b"1,2\n3,4\n", "no header"),
        (b"a,b,c\n1,2,3\n4,5", "ends before column 'c'.*truncated"),
        (b"a,b\n1,2\n1,2\n3,4,5\n", "3 fields, not 2"),
        (b"a,b,c\nu,v,w\n1,2,3\n", "Lines 1 and 2"),
        (b"1,2,3\na,b,c\n1,2,3\n4,5,6\n", "numbers above line 2"),
        (b"a\tb\n1,234\t5\n", "decimals or thousands"),
        (b"a\tb\n1,234.5\t5\n", "thousands separators"),
        ("a;b\n1\xa0234,5;5\n".encode(), "thousands separators"),
        (b"a;b\n1.234;5\n", "decimals or thousands"),
        (b"n,a,b\nu,1,2\nv,1,2\nTotal,2,4\n", "row of totals"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("µ,b\n1,2\n".encode("latin-1"), "UTF-8"),
        ("a,b\n1,µ\n".encode("latin-1"), "UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "bad.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message) as error:
        read_text_table(tmp_path / "bad.csv")
    assert "bad.csv" in str(error.value)


def test_decimal_settles_an_ambiguous_comma(tmp_path):
    (tmp_path / "t.tsv").write_text("a\tb\n1,234\t5\n")
    assert read_text_table(tmp_path / "t.tsv", decimal=",")["a"].tolist() == [1.234]


def test_controls_are_matched_at_the_start_only():
    controls = ["BLANK_0006", "Blank-12", b"NegControlProbe_1", "NegPrb3", "Negative10", "FalseCode7", "antisense_LGI2"]
    genes = ["NEGR1", "NANOG", "blanks", "NA", "MyBlank-1", b"Negr1", None]
    assert is_control(controls + genes).tolist() == [True] * len(controls) + [False] * len(genes)
    assert is_control([]).dtype == bool
    assert not section_columns(["fov"])


def test_the_separator_and_the_header_can_be_given(tmp_path):
    (file := tmp_path / "t.txt").write_text("a:b:c\nu:v:w\n1:2:3\n")
    with pytest.raises(ValueError, match="sep="):
        read_text_table(file)
    with pytest.raises(ValueError, match="header=1"):
        read_text_table(file, sep=":")
    assert read_text_table(file, sep=":", header=1).to_dict("list") == {"u": [1], "v": [2], "w": [3]}
    file.write_text("530\t610\n1\t2\n")
    assert read_text_table(file, sep="tab", header=0).to_dict("list") == {"530": [1], "610": [2]}
    for name, value in (("sep", "::"), ("header", 2), ("header", -1)):
        with pytest.raises(ValueError, match=name):
            read_text_table(file, **{name: value})


@pytest.mark.parametrize("names", ["gene,0,1,2", ",10,2,7", "Name,1,2,3"])
def test_columns_named_by_cluster_number(tmp_path, names):
    (file := tmp_path / "t.csv").write_text(f"{names}\nActb,5,0,1.5\nGad1,1,2,3\n")
    table = read_text_table(file)
    assert (len(table), list(table.columns[-3:])) == (2, names.split(",")[1:])


def test_identifiers_stay_as_they_were_written(tmp_path):
    (file := tmp_path / "t.csv").write_text("x,sample,Patient ID,batch\n1.10,1.1,007,1\n2,1.10,7,2\n")
    expected = {"x": [1.1, 2], "sample": ["1.1", "1.10"], "Patient ID": ["007", "7"], "batch": [1, 2]}
    assert read_text_table(file).to_dict("list") == expected


@pytest.mark.parametrize("text", ["a,b\nNA,1.10\nc d,\n", '\ufeff"a";"b"\r\n;\r\nNA;1.10\r\n"c d"\r\n'])
def test_a_sheet_is_text(tmp_path, text):
    (file := tmp_path / "t.csv").write_bytes(text.encode())
    assert read_sheet(file).to_dict("list") == {"a": ["NA", "c d"], "b": ["1.10", ""]}


PIECES = st.sampled_from([*'\n\n\n,,,;\t |"#.-\r\0µ²', "1", "2.5", "1e999", "9" * 30, "x", "y", "gene", "NA", "sample"])


@settings(max_examples=300)
@given(
    start=st.sampled_from(["", "x,y,gene\n", "x,y,gene\n1,2,A\n", "geneID\tx\ty\tMIDCount\n"]), rest=st.lists(PIECES)
)
def test_any_text_gives_values_or_a_value_error(tmp_path, start, rest):
    (file := tmp_path / "t.csv").write_bytes((start + "".join(rest)).encode())
    for read in (read_sheet, lambda file: tc.io.read_cytometry(file).X, molecules_in):
        try:
            assert len(read(file))
        except ValueError as error:
            assert "t.csv" in str(error)


def molecules_in(file):
    return tc.io.read_transcripts(file)["transcripts"].compute()


@given(
    values=st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 2, st.sampled_from(["A", "NA", "1.10", "a b"])), min_size=1),
    sep=st.sampled_from(",;\t|"),
    title=st.sampled_from(["", "# remark\n", "Slide 4\n\n"]),
)
def test_written_molecules_are_read_back(tmp_path, values, sep, title):
    table = pd.DataFrame(values, columns=["x", "y", "gene"])
    (file := tmp_path / "t.csv").write_text(title + table.to_csv(sep=sep, float_format="%.17e"))
    assert molecules_in(file).iloc[:, :3].to_dict("list") == table.to_dict("list")
