"""FCS as instruments write it."""

import numpy as np
import pytest
from cytometry.cytometry_twins import write_fcs
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import topocell as tc

STORED = np.array([[3, 700], [1000, 0], [512, 256]])
COLUMNS = {"FL1": STORED[:, 0], "FL2": STORED[:, 1]}


def read(tmp_path, **options):
    return tc.io.read_cytometry(write_fcs(tmp_path / "a.fcs", COLUMNS, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"keywords": {"$P1E": "4,1", "$P2E": "5,0"}},
        {"keywords": {"$MODE": None}, "version": "3.2"},
        {"keywords": {"$P1R": "NA", "$P2G": "NA", "$P2E": "NA"}},
        {"keywords": {"$BEGINANALYSIS": 9000, "$ENDANALYSIS": 9100}},
        {"keywords": {"$P1B": 10, "$P2B": 10}, "dtype": "<u2"},
        {"keywords": {"$BYTEORD": "2, 1", "$DATATYPE": "i"}, "dtype": ">u2"},
        {"keywords": {"$P1R": 2**16, "$P2R": 2**20}, "dtype": "<u2"},
    ],
)
def test_keywords_that_do_not_change_the_values(tmp_path, options):
    assert_array_equal(read(tmp_path, **options).X, STORED)


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("sizes", [(3, 3), (2, 3), (8, 2)])
def test_integers_of_any_whole_bytes_lose_their_flag_bits(tmp_path, order, sizes):
    data = b"".join((int(v) + 2**15).to_bytes(n, order) for row in STORED for v, n in zip(row, sizes, strict=True))
    keywords = {"$P1B": 8 * sizes[0], "$P2B": 8 * sizes[1]}
    assert_array_equal(read(tmp_path, data=data, dtype=">u4" if order == "big" else "<u4", keywords=keywords).X, STORED)


def test_a_type_for_each_channel(tmp_path):
    data = np.rec.fromarrays(STORED.T, formats="<u2,<f8").tobytes()
    keywords = {"$P1DATATYPE": "I", "$P1B": 16, "$P2DATATYPE": "D", "$P2B": 64}
    assert_array_equal(read(tmp_path, data=data, keywords=keywords, version="3.2").X, STORED)


def test_the_gain_is_of_linear_channels_only(tmp_path):
    adata = read(tmp_path, dtype="<u2", keywords={"$P1E": "2,0.5", "$P1G": 8, "$P2G": 4})
    assert_allclose(adata.X, np.c_[0.5 * 100 ** (STORED[:, 0] / 1024), STORED[:, 1] / 4])


@pytest.mark.parametrize("ending", ["", "|", "|  ", "|\0"])
@pytest.mark.parametrize("version", ["2.0", "3.1"])
def test_empty_values_and_the_last_delimiter(tmp_path, version, ending):
    keywords = {"$SRC": "", "$P1S": "", "$P1G": 2, "$FIL": "||a||b||", "$OP": "", "$P2S": "CD4"}
    adata = read(tmp_path, keywords=keywords, version=version, ending=ending)
    assert adata.to_df().to_dict("list") == {"FL1": [1.5, 500, 256], "CD4": [700, 0, 256]}


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"$P2B": 12}, r"\$P2B 12"),
        ({"$P1B": "*"}, r"\$P1B \*"),
        ({"$P2DATATYPE": "A"}, r"\$P2DATATYPE A"),
        ({"$P1R": "NA"}, r"\$P1R"),
        ({"$P1E": "400,1"}, r"\$P1E"),
        ({"$P2N": None}, r"\$PAR.*\$PnN"),
        ({"$NEXTDATA": 10**6}, "truncated"),
    ],
)
def test_a_refusal_names_the_keyword(tmp_path, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, dtype="<u2", keywords=keywords)


@pytest.mark.parametrize(
    ("name", "stored", "offset", "markers"),
    [
        ("cellquest_b08.fcs", ">u2", 2304, {"FL1-H": 2, "FL2-H": 3, "FL3-H": 4, "FL4-H": 6}),
        ("cytek_xp3.fcs", "u1, >u2", 4096, {"FL1": 3, "FL2": 4, "FL3": 5}),
    ],
)
def test_real_files_that_flowio_misreads(data_dir, name, stored, offset, markers):
    adata = tc.io.read_cytometry(file := data_dir / "fcs-instruments" / name)
    steps = np.fromfile(file, stored, 8 * adata.n_obs, offset=offset).reshape(-1, 8)
    steps = steps["f1"] if steps.dtype.names else steps
    assert_allclose(adata[:, list(markers)].X, 10 ** (steps[:, list(markers.values())] / 256))


@settings(max_examples=300)
@given(
    dtype=st.sampled_from(["<f4", ">u2"]),
    edits=st.lists(st.tuples(st.integers(4, 330), st.sampled_from(b"|0199 -,.$e\0\xff")), max_size=4),
    length=st.none() | st.integers(0, 4120),
)
def test_any_damage_gives_values_or_a_value_error(tmp_path, dtype, edits, length):
    (file := tmp_path / "a.fcs").unlink(missing_ok=True)
    keywords = {"$P1G": 2, "$P2E": "4,0", "SPILL": "2,FL1,FL2,1,0,0,1"}
    content = bytearray(write_fcs(file, COLUMNS, dtype=dtype, keywords=keywords).read_bytes())
    for position, byte in edits:
        content[position] = byte
    file.write_bytes(content[:length])
    try:
        adata = tc.io.read_cytometry(file)
    except ValueError as error:
        assert "a.fcs" in str(error)
    else:
        assert adata.n_obs == 3 and np.isfinite(adata.X).all()
