import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import topocell as tc

ODD = r"_$\odd$"


@pytest.mark.parametrize(
    ("normalize", "values", "texts"),
    [
        ("true", [[0.75, 0.25, 0], [0, 1, 0]], ["75", "25", "100"]),
        ("label", [[1, 0.5, 0], [0, 0.5, 0]], ["100", "50", "50"]),
        (None, [[3, 1, 0], [0, 1, 0]], ["3", "1", "1"]),
    ],
)
def test_the_confusion_plot_shows_the_matrix(normalize, values, texts):
    obs = pd.DataFrame({"true": [ODD] * 4 + ["b"], "called": [ODD] * 3 + ["b"] * 2}).rename(index=str)
    scores, given = tc.tl.score_labels(AnnData(obs=obs), "true", key="called"), plt.subplots()[1]
    assert tc.pl.confusion(scores, normalize=normalize, ax=given) is given
    given.figure.canvas.draw()
    np.testing.assert_allclose(given.images[0].get_array(), values)
    assert [text.get_text() for text in given.texts] == texts


@pytest.mark.parametrize("n_types", [3, 30])
def test_the_reference_plot_has_a_curve_for_each_type(n_types):
    profiles = pd.DataFrame(np.random.default_rng(0).gamma(2, size=(40, n_types))).rename(columns={0: ODD})
    check = tc.tl.check_reference(profiles, depth=30)
    matrix, curves = tc.pl.reference_check(check, show=False)
    matrix.figure.canvas.draw()
    np.testing.assert_allclose(np.diag(matrix.images[0].get_array()), check.per_type["recall"])
    np.testing.assert_allclose([line.get_ydata() for line in curves.lines[:n_types]], check.by_depth.T)
    assert len(curves.get_legend().get_texts()) == min(n_types, 18)
    with pytest.raises(ValueError, match="two axes"):
        tc.pl.reference_check(check, ax=matrix)


def test_plots_name_the_result_that_they_need(tissue):
    with pytest.raises(TypeError, match=r"result of tl\.score_labels, got SpatialData"):
        tc.pl.confusion(tissue)
    with pytest.raises(TypeError, match=r"result of tl\.check_reference"):
        tc.pl.reference_check(tissue)
