"""References and gene names as users bring them."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from sklearn.calibration import CalibratedClassifierCV
from sklearn.naive_bayes import MultinomialNB
from topact_helpers import assert_same, bins, molecules, profiles, reference, slide, typed

import topocell as tc


@pytest.fixture(scope="module")
def plain():
    return typed()


def assert_close(first, second):
    np.testing.assert_allclose(first.obsm["topact_confidence"], second.obsm["topact_confidence"], atol=2e-3)


def ensembl(n):
    return [f"ENSMUSG{number:011d}" for number in range(n)]


def test_symbols_are_found_in_a_var_column(plain, caplog):
    cells = reference()
    cells.var["symbol"], cells.var["kind"] = cells.var_names, "Gene Expression"
    cells.var_names = ensembl(cells.n_vars)
    assert_same(plain, typed(against=cells))
    assert "var['symbol']" in caplog.text
    assert_same(plain, typed(against=cells, gene_key="symbol"))
    assert_same(plain, typed(against=tc.tl.train_classifier(cells)))


def test_ensembl_versions_are_ignored_but_a_symbols_suffix_is_not():
    cells, frame = reference(), molecules()
    ids = dict(zip(cells.var_names, ensembl(cells.n_vars), strict=True)) | {"Pt1": "AC164314.2"}
    frame["gene"] = frame["gene"].cat.rename_categories(ids)
    cells.var_names = ["AC164314.1" if gene == "Pt1" else f"{ids[gene]}.5" for gene in cells.var_names]
    shared = typed(frame, cells).var["in_reference"]
    assert list(shared.index[~shared]) == ["AC164314.2"]


def test_ids_in_a_table_of_bins_are_matched_too():
    cells, table = reference(), bins(molecules())
    ids = pd.Series(ensembl(cells.n_vars), cells.var_names)
    table.var["gene_ids"], cells.var_names = ids, ids.to_numpy()
    tc.tl.topact(table, cells)
    assert table.uns["topact"]["genes"]["n_shared"] == table.n_vars


def test_case_is_ignored_and_that_is_said(plain, caplog):
    cells = reference()
    cells.var_names = cells.var_names.str.upper()
    assert_same(plain, typed(against=cells))
    assert "ignoring case" in caplog.text


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize("classifier", ["multinomial", "svm"])
def test_a_repeated_gene_is_summed(classifier):
    cells = reference()
    half = cells.X.toarray() // 2
    twice = anndata.AnnData(
        np.hstack([half, cells.X.toarray() - half]), cells.obs, pd.DataFrame(index=[*cells.var_names] * 2)
    )
    merged = tc.tl.train_classifier(twice, classifier=classifier, genes=cells.var_names)
    np.testing.assert_allclose(merged.profiles, tc.tl.train_classifier(cells).profiles, atol=1e-6)
    labels = [typed(against=given, classifier=classifier, radii=[5]).obs["topact"] for given in (cells, twice)]
    assert (labels[0] == labels[1]).mean() > 0.99


@pytest.mark.parametrize(("kept", "start"), [(0, "None"), (3, "Only 3")])
def test_too_few_shared_genes_are_refused_with_examples(kept, start):
    cells = reference()
    cells.var_names = [*ensembl(cells.n_vars - kept), *cells.var_names[:kept]]
    with pytest.raises(ValueError, match=rf"{start} of the \d+ genes in points\['transcripts'\] \(Ccd1, .*ENSMUSG0+, "):
        typed(against=cells)


def test_low_depth_is_reported_apart_from_overlap(caplog):
    typed(molecules().iloc[::3], spot_size=1, radii=[1])
    assert "shallow" in caplog.text and "Matched" in caplog.text


def log_normalised(cells, **options):
    cells.X = cells.X.astype(np.float32)
    sc.pp.normalize_total(cells, target_sum=1e4)
    sc.pp.log1p(cells, **options)
    return cells


def in_layer(cells):
    cells.layers["counts"] = cells.X.copy()
    return log_normalised(cells)


def in_raw(cells):
    cells.raw = cells.copy()
    cells = log_normalised(cells)[:, :50].copy()
    cells.X = cells.X.toarray() - 1
    return cells


def with_x(convert):
    return lambda cells: anndata.AnnData(convert(cells.X), cells.obs, cells.var)


@pytest.mark.parametrize(
    "form",
    [
        in_layer,
        in_raw,
        log_normalised,
        lambda cells: with_x(lambda x: x)(log_normalised(cells, base=2)),
        with_x(lambda x: np.log1p(x.toarray())),
        with_x(lambda x: x.toarray()),
        with_x(lambda x: x.tocsc()),
        with_x(lambda x: x.astype(np.uint16)),
        with_x(lambda x: x * 0.013),
        with_x(lambda x: 1e6 * x.toarray() / x.toarray().sum(axis=1, keepdims=True)),
    ],
)
def test_counts_are_found_in_any_form(plain, form):
    assert_close(plain, typed(against=form(reference())))


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x.tocsc(), lambda x: x.toarray()])
def test_a_backed_reference_works(plain, tmp_path, convert):
    with_x(convert)(reference()).write_h5ad(tmp_path / "cells.h5ad")
    assert_close(plain, typed(against=anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")))


def test_fractional_counts_are_not_taken_for_logarithms(caplog):
    cells = reference()
    cells.X = cells.X.astype(float)
    cells.X.data *= np.random.default_rng(0).uniform(0.02, 0.03, cells.X.nnz)
    found = tc.tl.train_classifier(cells).profiles
    np.testing.assert_allclose(found, tc.tl.train_classifier(reference()).profiles, atol=0.01)
    assert "log1p" not in caplog.text


@pytest.mark.parametrize("zero_center", [True, False])
def test_scaled_values_alone_are_refused(zero_center):
    cells = log_normalised(reference())
    cells.X = cells.X.toarray()
    sc.pp.scale(cells, zero_center=zero_center)
    with pytest.raises(ValueError, match=r"reference\.X holds scaled"):
        typed(against=cells)


def test_odd_labels_work_and_survive_saving(tmp_path, caplog):
    cells = reference()
    names = {"PT": "CD4+ T/NK cell", "TAL": "unassigned", "DCT": "$x$"}
    labels = cells.obs["cell_type"].cat.rename_categories(names).cat.add_categories("unused")
    cells.obs["cell_type"] = labels.where(np.arange(cells.n_obs) % 10 > 0)
    sdata = slide()
    tc.tl.topact(sdata, cells)
    assert f"Left out {cells.obs['cell_type'].isna().sum()} reference cells" in caplog.text
    sdata.write(tmp_path / "slide.zarr")
    found = list(anndata.read_zarr(tmp_path / "slide.zarr/tables/topact").obs["topact"].cat.categories)
    assert found[:3] == ["CD4+ T/NK cell", "unassigned (reference)", "$x$"] and found[-2:] == [
        "UROTHELIUM",
        "unassigned",
    ]


def test_integer_labels_become_names():
    cells = reference()
    cells.obs["cluster"] = np.where(np.arange(cells.n_obs) == 0, np.nan, cells.obs["cell_type"].cat.codes)
    assert tc.tl.train_classifier(cells, cell_type_key="cluster").cell_types == list("012345678")


def test_a_type_of_two_cells_works_or_is_named():
    cells = reference()
    cells = cells[
        (cells.obs["cell_type"] != "PODS") | (cells.obs.groupby("cell_type", observed=True).cumcount() < 2)
    ].copy()
    assert "PODS" in typed(against=cells).uns["topact"]["cell_types"]
    for classifier in ("svm", CalibratedClassifierCV(MultinomialNB(), cv=5)):
        with pytest.raises(ValueError, match=r"'PODS' \(2\)"):
            typed(against=cells, classifier=classifier)


def test_empty_cells_are_left_out_and_an_empty_type_is_named(caplog):
    cells = with_x(lambda x: x.toarray())(reference())
    cells.X[::20] = 0
    assert tc.tl.train_classifier(cells, classifier="svm").kind == "svm"
    assert "8 reference cells that are empty" in caplog.text
    cells.X[cells.obs["cell_type"] == "VSM"] = 0
    with pytest.raises(ValueError, match="'VSM' have no counts"):
        typed(against=cells)


@pytest.mark.parametrize(
    ("given", "options", "error", "message"),
    [
        (lambda: profiles().reset_index(), {}, ValueError, "columns index are not numbers"),
        (lambda: profiles().assign(PT=-1.0), {}, ValueError, "PT have negative"),
        (lambda: profiles()[["PT"]], {}, ValueError, "2 to 1,000 cell types"),
        (lambda: profiles()[["PT", "TAL", "PT"]], {}, ValueError, "occur twice"),
        (profiles, {"classifier": "svm"}, ValueError, "trained on single cells"),
        (lambda: "cells.h5ad", {}, TypeError, "got str"),
        (reference, {"layer": "raw"}, KeyError, "layer='raw'"),
        (reference, {"genes": "Pt1"}, TypeError, "list of gene names"),
        (lambda: with_x(lambda x: np.where(np.eye(*x.shape), np.nan, 1))(reference()), {}, ValueError, "NaN"),
        (lambda: anndata.AnnData(obs=reference().obs), {}, ValueError, "no matrix"),
    ],
)
def test_a_bad_reference_is_refused(given, options, error, message):
    with pytest.raises(error, match=message):
        tc.tl.train_classifier(given(), **options)


@pytest.mark.parametrize("classifier", ["multinomial", "svm"])
def test_a_saved_classifier_gives_the_same_labels(tmp_path, classifier):
    trained = tc.tl.train_classifier(reference(), classifier=classifier, genes=molecules()["gene"].unique())
    trained.save(tmp_path / "kidney.model")
    loaded = tc.tl.Classifier.load(tmp_path / "kidney.model")
    assert repr(loaded) == repr(trained) and [path.name for path in tmp_path.iterdir()] == ["kidney.model"]
    assert_same(typed(against=trained, radii=[4]), typed(against=loaded, radii=[4]))
    assert_close(typed(classifier=classifier, radii=[4]), typed(against=loaded, radii=[4]))


def test_nothing_is_pickled_or_unpickled(tmp_path):
    with pytest.raises(TypeError, match="without pickle"):
        tc.tl.train_classifier(reference(), classifier=MultinomialNB()).save(tmp_path / "model.npz")
    np.savez(tmp_path / "objects.npz", format_version=np.array([{}], object))
    (tmp_path / "text.npz").write_text("genes")
    for name in ("objects.npz", "text.npz"):
        with pytest.raises(ValueError, match="not a saved topocell classifier"):
            tc.tl.Classifier.load(tmp_path / name)
    np.savez(tmp_path / "later.npz", format_version=99)
    with pytest.raises(ValueError, match="Upgrade"):
        tc.tl.Classifier.load(tmp_path / "later.npz")


def test_an_svm_for_other_genes_is_refused():
    trained, frame = tc.tl.train_classifier(reference(), classifier="svm"), molecules()
    with pytest.raises(ValueError, match="Train it with genes="):
        typed(frame[~frame["gene"].str.startswith("Gene")], trained)
    with pytest.raises(ValueError, match="already a trained svm"):
        typed(against=trained, n_top_genes=10)


def test_the_gene_filter_keeps_every_types_markers():
    genes = tc.tl.train_classifier(reference(), n_top_genes=18).genes
    assert {gene.rstrip("0123456789").upper() for gene in genes} == set(profiles())
    assert typed(n_top_genes=18).var["in_reference"].sum() == 18
