import matplotlib.pyplot as plt
import numpy as np
import pytest
import spatialdata
import spatialdata_plot  # noqa: F401
from matplotlib.colors import to_hex
from topact_helpers import bins, molecules, profiles, reference, slide

import topocell as tc
from topocell.pl._topact import canvas


@pytest.fixture(scope="module")
def sdata():
    sdata = tc.datasets.synthetic_tissue(profiles(), size=60)
    tc.tl.topact(sdata, reference(), threshold=0.8)
    return sdata


@pytest.fixture(scope="module")
def reopened(tmp_path_factory):
    path = tmp_path_factory.mktemp("plots") / "slide.zarr"
    tc.tl.topact(slide(), reference(), threshold=0.8, store=path, tile_size=32)
    return spatialdata.read_zarr(path)


def pixels(ax):
    ax.figure.canvas.draw()
    return ax.images[0].get_array()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_spot_is_drawn_at_its_place_in_its_stored_colour(sdata):
    table = sdata.tables["topact"].copy()
    table.uns["topact_colors"][0] = "#123456"
    ax = tc.pl.topact(table, scalebar=False, show=False)
    ax.figure.canvas.draw()
    screen = np.asarray(ax.figure.canvas.buffer_rgba())
    x, y = ax.transData.transform(table.obsm["spatial"][61::37]).astype(int).T
    found = [to_hex(color / 255) for color in screen[len(screen) - 1 - y, x]]
    assert found == list(table.uns["topact_colors"][table.obs["topact"].cat.codes[61::37]])
    assert legend(ax) == [*profiles(), "unassigned"]


def test_chosen_types_and_a_crop(sdata):
    _, given = plt.subplots()
    ax = tc.pl.topact(sdata, cell_types="PT", crop=(10, 20, 29, 49), title="$a$", ax=given)
    assert ax is given and legend(ax) == ["PT", "other"] and ax.get_title() == r"\$a\$"
    assert pixels(ax).shape == (30, 20, 4) and len(np.unique(pixels(ax).reshape(-1, 4), axis=0)) == 2
    assert (ax.get_xlim(), ax.get_ylim()) == ((9.5, 29.5), (49.5, 19.5))
    assert ax.artists[0].dx == 0.715


@pytest.mark.parametrize("plot", ["topact", "topact_score", "topact_radius"])
def test_a_store_draws_as_the_table_does_even_thinned(sdata, reopened, plot, monkeypatch):
    monkeypatch.setattr(canvas, "_MOST_PIXELS_A_SIDE", 25)
    first, second = (pixels(getattr(tc.pl, plot)(data, show=False)) for data in (sdata, reopened))
    assert first.shape[:2] == (20, 20)
    np.testing.assert_array_equal(np.ma.filled(first, 99), np.ma.filled(second, 99))


def test_one_spots_matrix(sdata, reopened):
    expected = sdata.tables["topact"].obsm["topact_confidence"][60 * 20 + 30].T
    for data, spot in ((sdata, (30.2, 19.9)), (reopened, (30, 20)), (sdata, str(60 * 20 + 31))):
        np.testing.assert_array_equal(pixels(tc.pl.spot_confidence(data, spot, show=False)), expected)


def test_flagged_spots_and_bins_are_drawn():
    table = bins(molecules(150))
    tc.tl.topact(table, profiles().drop(columns="VSM").rename(columns={"PT": "_$\\x$"}))
    ax = tc.pl.topact(table, show=False)
    assert legend(ax)[-2].startswith("new 1: Vsm") and (pixels(ax)[..., 3] > 0).sum() == table.n_obs


@pytest.mark.parametrize(
    ("plot", "error", "message"),
    [
        (lambda s: tc.pl.topact(s, cell_types=["T cell"]), KeyError, "which has: PT, TAL"),
        (lambda s: tc.pl.topact(s, crop=(900, 900, 950, 950)), ValueError, "outside the slide"),
        (lambda s: tc.pl.topact(s, crop=(9, 0, 5, 20)), ValueError, "x_min, y_min, x_max, y_max"),
        (lambda s: tc.pl.topact(s, section="a"), ValueError, "no sections"),
        (lambda s: tc.pl.topact(slide()), KeyError, "Run tl.topact first"),
        (lambda s: tc.pl.spot_confidence(s, (900, 900)), ValueError, "no spot"),
        (lambda s: tc.pl.spot_confidence(s, 5), ValueError, "position"),
    ],
)
def test_a_bad_request_is_named(sdata, plot, error, message):
    with pytest.raises(error, match=message):
        plot(sdata)


@pytest.mark.parametrize(("element", "table"), [("topact_labels", "topact_types"), ("topact_spots", "topact")])
def test_spatialdata_plot_draws_the_types(sdata, element, table):
    _, ax = plt.subplots()
    sdata.pl.render_labels(element, color="topact", table_name=table).pl.show(ax=ax)
    assert "PT" in legend(ax)
