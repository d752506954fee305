"""What `tl.topact` stores, and what does not change it."""

import anndata
import numpy as np
import pandas as pd
import pytest
import shapely
import spatialdata
from geopandas import GeoDataFrame
from sklearn.ensemble import RandomForestClassifier
from spatialdata.models import Labels2DModel, ShapesModel
from spatialdata.transformations import Scale, Translation, get_transformation
from topact_helpers import (
    assert_same,
    bins,
    explicit_confidence,
    label_map,
    molecules,
    profiles,
    published_rule,
    published_svm,
    reference,
    slide,
    truth,
    typed,
)

import topocell as tc


@pytest.fixture(scope="module")
def plain():
    return typed()


@pytest.fixture
def sdata():
    sdata = slide()
    tc.tl.topact(sdata, reference())
    return sdata


def test_the_table_and_rasters_describe_the_same_spots(sdata):
    table, frame = sdata.tables["topact"], molecules()
    record = table.uns["topact"]
    assert list(table.obs["topact"].cat.categories) == [*record["cell_types"], "unassigned"]
    assert table.obsm["topact_confidence"].shape == (3600, len(record["radii"]), 9)
    assert table.obs_names.is_unique and len(set(table.obs_names)) == 3600
    assert (label_map(table, (60, 60)) == truth()).mean() > 0.93

    x, y = table.obsm["spatial"].astype(int).T
    expected = np.zeros((60, 60, table.n_vars))
    np.add.at(expected, (frame["y"], frame["x"], table.var_names.get_indexer(frame["gene"].astype(str))), 1)
    np.testing.assert_array_equal(table.X.toarray(), expected[y, x])
    ids = spatialdata.get_pyramid_levels(sdata.labels["topact_spots"], n=0).values
    np.testing.assert_array_equal(ids[y, x], table.obs["spot_id"])
    names, types = np.array(["unassigned", *record["cell_types"]]), sdata.tables["topact_types"].obs
    assert list(types["type_id"]) == sorted(set(np.unique(sdata.labels["topact_labels"])) - {0})
    assert list(names[types["type_id"]]) == list(types["topact"])
    np.testing.assert_array_equal(names[sdata.labels["topact_labels"].values[y, x]], table.obs["topact"].astype(str))


@pytest.mark.parametrize("neighborhood", ["disk", "square"])
def test_the_stored_svm_confidence_is_that_of_scikit_learn(neighborhood):
    frame, cells = molecules(24), reference()
    table = typed(frame, classifier="svm", radii=[1, 3], neighborhood=neighborhood, mask=False)
    shared = [gene for gene in cells.var_names if gene in table.var_names]
    predict = published_svm(cells[:, shared].X.toarray(), cells.obs["cell_type"].cat.codes)
    expected = explicit_confidence(predict, table[:, shared].X.toarray().reshape(24, 24, -1), [1, 3], neighborhood)
    np.testing.assert_allclose(table.obsm["topact_confidence"], expected, atol=2e-3)
    assert table.uns["topact"]["params"]["threshold"] == 0.5


def test_without_refinement_the_labels_follow_the_published_rule():
    table = typed(refine=False, threshold=0.95, radii=range(1, 5))
    types, radii = published_rule(table.obsm["topact_confidence"], range(1, 5), 0.95)
    np.testing.assert_array_equal(table.obs["topact"].cat.codes, np.where(types < 0, 9, types))
    np.testing.assert_array_equal(table.obs["topact_radius"], radii)
    assert 0 < (types < 0).mean() < 0.5


@pytest.mark.parametrize("options", [{}, {"refine": False}, {"classifier": "svm", "refine": True, "radii": [2, 4]}])
def test_tiles_threads_row_order_and_partitions_change_nothing(options):
    expected = typed(n_jobs=1, **options)
    shuffled = molecules().sample(frac=1, random_state=0).astype({"gene": str})
    sdata = slide(shuffled, npartitions=7)
    tc.tl.topact(sdata, reference(), tile_size=23, n_jobs=3, **options)
    assert_same(expected, sdata.tables["topact"])


def test_an_estimator_is_seeded_and_left_unfitted():
    forest = RandomForestClassifier(5)
    first, second = (typed(molecules(24), classifier=forest, radii=[4], n_jobs=n) for n in (1, 2))
    assert_same(first, second)
    assert not hasattr(forest, "classes_")


@pytest.mark.parametrize("shift", [(-1000, -7), (3 * 10**9, 10**7)])
def test_a_shifted_slide_gets_the_same_labels(plain, shift):
    frame = molecules().astype({"x": float, "y": float})
    frame[["x", "y"]] += shift
    assert_same(plain, typed(frame), shift)


def test_a_stray_molecule_changes_nothing(plain):
    frame = molecules()
    assert_same(plain, typed(pd.concat([frame, frame.head(1).assign(x=10**9, y=-(10**9))])))


def test_distant_pieces_cost_only_their_own_area(plain):
    frame = molecules()
    table = typed(pd.concat([frame, frame.assign(x=frame["x"] + 10**6, y=frame["y"] + 10**6)]))
    assert 2 * plain.n_obs <= table.n_obs < 3 * plain.n_obs


def test_a_count_column_equals_repeated_rows(plain):
    assert_same(plain, typed(molecules().value_counts().loc[lambda counts: counts > 0].reset_index()))


def test_spots_are_centred_on_multiples_of_the_spot_size():
    frame = molecules().astype({"x": float, "y": float})
    frame[["x", "y"]] = 0.4 * (frame[["x", "y"]] + np.random.default_rng(0).random((len(frame), 2))) + 101.3
    table = typed(frame)
    size = table.uns["topact"]["grid"]["spot_size"]
    assert 0.2 <= size <= 0.4
    np.testing.assert_allclose(table.obsm["spatial"] / size, np.rint(table.obsm["spatial"] / size), atol=1e-6)
    assert table.X.sum() == len(frame)


def test_a_lattice_on_the_spots_borders_keeps_one_place_a_spot(plain):
    frame = molecules()
    table = typed(frame.assign(x=np.float32(0.715) * (frame["x"] + 0.5), y=np.float32(0.715) * (frame["y"] + 0.5)))
    assert (table.X != plain.X).nnz == 0


def test_the_rasters_carry_every_transformation():
    frames = {"pixels": Scale([2, 3], ("x", "y")), "stage": Translation([5, 7], ("x", "y"))}
    sdata = slide(molecules().assign(x=lambda frame: frame["x"] + 100), transformations=frames)
    tc.tl.topact(sdata, reference())
    for name in ("topact_labels", "topact_spots"):
        found = {
            system: t.to_affine_matrix(("x", "y"), ("x", "y")) @ [0.5, 0.5, 1]
            for system, t in get_transformation(sdata[name], get_all=True).items()
        }
        assert {system: list(point[:2]) for system, point in found.items()} == {"pixels": [200, 0], "stage": [105, 7]}


def test_a_mask_selects_spots_and_leaves_their_results(plain):
    sdata, disk = slide(), shapely.Point(30, 20).buffer(12)
    halved = {"global": Scale([0.5, 0.5], ("x", "y"))}
    sdata.shapes["disk"] = ShapesModel.parse(
        GeoDataFrame(geometry=[shapely.Point(60, 40).buffer(24)]), transformations=halved
    )
    pixels = np.zeros((100, 100), np.uint8)
    pixels[20:40, 10:90] = 3
    sdata.labels["band"] = Labels2DModel.parse(pixels, dims=("y", "x"), transformations=halved, scale_factors=[2])
    x, y = plain.obsm["spatial"].T
    in_disk = shapely.intersects_xy(disk, x, y)
    for mask, inside in [(disk, in_disk), ("disk", in_disk), ("band", (y >= 10) & (y < 20) & (x >= 5) & (x < 45))]:
        tc.tl.topact(sdata, reference(), mask=mask, tile_size=16)
        assert_same(tc.get.spots(plain[inside]), sdata.tables["topact"])


def test_a_table_of_bins_gets_the_same_labels_in_its_own_order(plain):
    table = bins(molecules())
    table = table[np.random.default_rng(0).permutation(table.n_obs)].copy()
    names, counts = list(table.obs_names), table.X.copy()
    tc.tl.topact(table, reference())
    x, y = table.obsm["spatial"].astype(int).T
    assert_same(tc.get.spots(plain)[60 * y + x].copy(), table[:].copy(), counts=False)
    assert list(table.obs_names) == names and (counts != table.X).nnz == 0


@pytest.mark.parametrize("column", ["Sample", "batch", "roi"])
def test_sections_of_a_table_are_labelled_apart(column):
    alone = {name: bins(molecules(rng=seed)) for name, seed in (("a", 0), ("b", 1))}
    both = anndata.concat(alone, label=column, index_unique="-", join="outer")
    alone = {name: both[both.obs[column] == name].copy() for name in alone}
    with pytest.raises(ValueError, match="exactly on another"):
        tc.tl.topact(anndata.AnnData(both.X, var=both.var, obsm=both.obsm), reference())
    tc.tl.topact(both, reference())
    for name, table in alone.items():
        tc.tl.topact(table, reference(), radii=both.uns["topact"]["radii"])
        assert_same(table, tc.get.spots(both, section=name))
    with pytest.raises(ValueError, match="Choose one with section="):
        tc.get.spots(both)


def test_sections_of_points_are_never_pooled(plain):
    frame = pd.concat([molecules().assign(section="a"), molecules(rng=1).assign(section="b")])
    with pytest.raises(ValueError, match=r"2 sections in column 'section' \(a, b\)"):
        typed(frame)
    assert_same(plain, typed(frame, section="a"))
    assert typed(frame, section_key=False).X.sum() == len(frame)


@pytest.mark.parametrize("column", ["batch", "patient", "roi"])
def test_other_names_tell_sections_of_points_apart(column):
    with pytest.raises(ValueError, match=f"2 sections in column '{column}'"):
        typed(pd.concat([molecules().assign(**{column: name}) for name in "ab"]))


def test_the_result_survives_zarr_and_h5ad(sdata, tmp_path):
    sdata.write(tmp_path / "slide.zarr")
    reopened = spatialdata.read_zarr(tmp_path / "slide.zarr")
    sdata.tables["topact"].write_h5ad(tmp_path / "spots.h5ad")
    for table in (reopened.tables["topact"], anndata.read_h5ad(tmp_path / "spots.h5ad")):
        assert_same(sdata.tables["topact"], table)
        np.testing.assert_equal(table.uns["topact"]["params"]["radii"], sdata.tables["topact"].uns["topact"]["radii"])
    np.testing.assert_array_equal(reopened.labels["topact_labels"], sdata.labels["topact_labels"])
    tc.tl.relabel(reopened, 0.9)
    tc.tl.topact(reopened, reference())
    assert_same(sdata.tables["topact"], reopened.tables["topact"])


@pytest.mark.parametrize("refine", [True, False])
def test_relabelling_equals_a_new_run(refine):
    first, expected = slide(), slide()
    tc.tl.topact(first, reference(), refine=refine)
    tc.tl.topact(expected, reference(), threshold=0.97, refine=refine)
    relabelled = tc.tl.relabel(first, 0.97, copy=True)
    assert_same(expected.tables["topact"], relabelled.tables["topact"])
    np.testing.assert_array_equal(relabelled.labels["topact_labels"], expected.labels["topact_labels"])
    pd.testing.assert_frame_equal(relabelled.tables["topact_types"].obs, expected.tables["topact_types"].obs)
    assert relabelled.tables["topact"].uns["topact"]["params"]["threshold"] == 0.97
    assert first.tables["topact"].uns["topact"]["params"]["threshold"] == (0.4 if refine else 0.9)


def test_relabelling_without_refinement_applies_the_published_rule_for_good(sdata):
    relabelled = tc.tl.relabel(sdata, 0.97, refine=False, copy=True)
    table = relabelled.tables["topact"]
    _, radii = published_rule(table.obsm["topact_confidence"], table.uns["topact"]["radii"], 0.97)
    np.testing.assert_array_equal(table.obs["topact_radius"], radii)
    with pytest.raises(ValueError, match="needs the molecules"):
        tc.tl.relabel(relabelled, refine=True)


def test_confidence_has_labelled_axes(sdata):
    table, confidence = sdata.tables["topact"], tc.get.confidence(sdata)
    assert confidence.dims == ("spot", "radius", "cell_type")
    assert (
        confidence.sel(spot="7", radius=3, cell_type="TAL")
        == table["7"].obsm["topact_confidence"][0, list(confidence.radius).index(3), 1]
    )
    assert tc.get.confidence(sdata, (0, 0, 4, 1)).x.values.tolist() == [0, 1, 2, 3, 4] * 2


def test_copy_and_key_added_leave_the_rest_alone(sdata):
    cells = reference()
    before = cells.copy()
    copy = tc.tl.topact(sdata, cells, key_added="other", radii=[2], copy=True)
    assert {"other", "other_types", "topact"} <= set(copy.tables) and "other" not in sdata.tables
    assert tc.get.confidence(copy, key="other").sizes["radius"] == 1
    assert (cells.X != before.X).nnz == 0 and cells.obs.equals(before.obs) and not cells.uns
    with pytest.raises(KeyError, match="results under: topact"):
        tc.get.spots(sdata, key="other")


def test_a_result_of_a_later_format_is_refused(sdata):
    sdata.tables["topact"].uns["topact"]["format_version"] = 99
    with pytest.raises(ValueError, match="Upgrade topocell"):
        tc.get.spots(sdata)


def test_a_bounding_box_query_keeps_the_table(sdata):
    crop = spatialdata.bounding_box_query(sdata, ("x", "y"), [9.5, 9.5], [29.5, 19.5], "global")
    assert crop.tables["topact"].n_obs == 200
    assert tc.get.spots(crop).n_obs == 200


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"radii": [1.5]}, ValueError, "whole numbers"),
        ({"radii": []}, ValueError, "radii must be"),
        ({"threshold": 90}, ValueError, "from 0 to 1"),
        ({"spot_size": 0}, ValueError, "spot_size must be a positive"),
        ({"spot_size": 1e-5}, MemoryError, r"GB.*store=.*spot_size="),
        ({"spot_size": 0.015}, ValueError, "too fine"),
        ({"neighborhood": "ball"}, ValueError, "'disk', 'square'"),
        ({"classifier": "forest"}, ValueError, "predict_proba"),
        ({"points_key": "genes"}, KeyError, "which has: transcripts"),
        ({"points_key": "transcripts", "table_key": "topact"}, ValueError, "not both"),
        ({"cell_type_key": "type"}, KeyError, "which has: cell_type"),
        ({"mask": "outline"}, KeyError, "mask='outline'"),
        ({"mask": 3}, TypeError, "mask must be"),
        ({"mask": shapely.box(500, 500, 600, 600)}, ValueError, "covers no molecule"),
        ({"mask": shapely.Point(5, 5)}, ValueError, "no area"),
        ({"section": "a"}, ValueError, "no column of sections"),
        ({"key_added": "transcripts"}, ValueError, r"would replace points\['transcripts'\]"),
        ({"key_added": "a/b"}, ValueError, "without '/'"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(sdata, options, error, message):
    before = list(sdata.gen_elements())
    with pytest.raises(error, match=message):
        tc.tl.topact(sdata, profiles() if "cell_type_key" not in options else reference(), **options)
    assert all(old[2] is new[2] for old, new in zip(before, sdata.gen_elements(), strict=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: f.assign(y=f["y"].where(f.index != 5)),
            r"points\['transcripts'\] has NaN or infinite values in column 'y'",
        ),
        (lambda f: f.assign(count=np.where(f.index == 5, -1, 1)), "negative values in column 'count'"),
        (lambda f: f.assign(count="one"), "not numbers, in column 'count'"),
        (lambda f: f.assign(qv=3.0), "no molecules after filtering.*low_quality"),
        (lambda f: f.head(0), "holds no molecules"),
    ],
)
def test_bad_molecules_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        typed(change(molecules()))


def test_the_element_must_be_clear():
    sdata = slide()
    sdata.points["more"] = slide().points["transcripts"]
    with pytest.raises(ValueError, match="Pass points_key="):
        tc.tl.topact(sdata, profiles())
    tc.tl.topact(sdata, profiles(), points_key=["transcripts", "more"])
    assert sdata.tables["topact"].X.sum() == 2 * len(molecules())
    with pytest.raises(ValueError, match="no molecules to label"):
        tc.tl.topact(spatialdata.SpatialData(), profiles())
    with pytest.raises(TypeError, match="read_transcripts"):
        tc.tl.topact(molecules(), profiles())
    with pytest.raises(ValueError, match=r"no obsm\['spatial'\]"):
        tc.tl.topact(reference(), profiles())


def test_a_lost_table_of_spots_is_named(sdata):
    del sdata.tables["topact"]
    with pytest.raises(KeyError, match="lost its table of spots"):
        tc.get.confidence(sdata)
