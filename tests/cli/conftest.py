import numpy as np
import pandas as pd
import pytest

import topocell as tc


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing is most of a small run's time."""
    monkeypatch.setattr("topocell._cli.report.Report.picture", lambda *args, **kwargs: None)


@pytest.fixture(scope="session")
def profiles():
    return tc.datasets.made_up_profiles(300)


@pytest.fixture(scope="session")
def molecules(profiles):
    return tc.datasets.synthetic_tissue(profiles, size=60)["transcripts"].compute().reset_index(drop=True)


@pytest.fixture
def slide_files(molecules, profiles):
    molecules.to_csv("slide.csv", index=False)
    profiles.to_csv("profiles.csv")


@pytest.fixture
def cells():
    """Four rings and four discs, written to cells.csv."""
    adata = tc.datasets.point_cloud(["ring", "disc"], n_points=40, n_clouds=4)
    table = adata.obs.assign(x=adata.obsm["spatial"][:, 0], y=adata.obsm["spatial"][:, 1], cell_type="T")
    table.to_csv("cells.csv", index=False)
    return table


@pytest.fixture
def events():
    """Raw intensities with 20 stem cells, written to events.csv."""
    sizes = [300, 200, 20]
    centres = np.repeat([[4, 0, 0], [0, 4, 0], [0, 4, 4]], sizes, axis=0)
    table = pd.DataFrame(150 * np.sinh(np.random.default_rng(0).normal(centres, 0.3)), columns=["CD3", "CD19", "CD34"])
    table["gate"] = np.repeat(["T", "B", "stem"], sizes)
    table.to_csv("events.csv", index=False)
    return table
