"""Any order of steps gives what a fresh run gives, or a refusal that says what to do."""

import re
import shutil
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import shapely
import spatialdata
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from sequences.scenes import CROP, PROFILES, boxes, cropped, rename, slide

import topocell as tc

REGIONS = [(5, 5, 66, 66), (75, 70, 135, 130), (60, 60, 110, 110)]
REFERENCES = {"all": PROFILES, "reversed": PROFILES.iloc[:, ::-1], "fewer": PROFILES.drop(columns="VSM")}
NAMES = [("IMMUNE", "T/NK"), ("PODS", "Other"), ("PT", "Other")]
AXES = {"radii": np.linspace(0, 30, 4), "codensities": np.linspace(0, 30, 4)}


@contextmanager
def or_refused():
    try:
        yield
    except (KeyError, ValueError) as error:
        if not re.search(r"Run tl\.\w+|would be lost", str(error)):
            raise


@cache
def fresh(reference, cropped_first, threshold, names, is_cropped):
    """The same labels on a new object, by the shortest way, with all that is derived from them."""
    sdata = cropped(slide()) if cropped_first else slide()
    tc.tl.topact(sdata, REFERENCES[reference], threshold=threshold, mask=False)
    rename(sdata["topact"], dict(names))
    sdata = cropped(sdata) if is_cropped else sdata
    sdata["roi"] = boxes(*REGIONS)
    tc.tl.cells(sdata)
    tc.tl.ring_profile(sdata, cell_type=dict(names).get("IMMUNE", "IMMUNE"), regions="roi")
    return sdata


class Session(RuleBasedStateMachine):
    @initialize(streamed=st.booleans())
    def begin(self, streamed):
        self.folder, self.sdata, self.is_cropped = Path(tempfile.mkdtemp()), slide(), False
        self.sdata["roi"] = boxes(*REGIONS)
        self.made_on_crop, self.has_own_column = {}, False
        self.run("all", streamed)
        self.measure_all()

    def teardown(self):
        shutil.rmtree(self.folder)

    def new_path(self):
        return self.folder / f"{len(list(self.folder.iterdir()))}.zarr"

    def expected(self, step=None):
        is_cropped = self.is_cropped if step is None else self.made_on_crop[step]
        return fresh(*self.labels, tuple(sorted(self.names.items())), is_cropped)

    @property
    def immune(self):
        return self.names.get("IMMUNE", "IMMUNE")

    @rule(reference=st.sampled_from(list(REFERENCES)), streamed=st.booleans())
    def run(self, reference, streamed):
        with or_refused():
            tc.tl.topact(self.sdata, REFERENCES[reference], store=self.new_path() if streamed else None, mask=False)
            self.labels, self.names, self.streamed = (reference, self.is_cropped, None), {}, streamed

    @rule(threshold=st.sampled_from([None, 0.97]))
    def relabel(self, threshold):
        tc.tl.relabel(self.sdata, threshold)
        self.labels = (*self.labels[:2], threshold)

    @rule(pair=st.sampled_from(NAMES))
    def give_a_name(self, pair):
        rename(self.sdata["topact_types" if self.streamed else "topact"], dict([pair]))
        self.names |= dict([pair])

    @precondition(lambda self: not self.is_cropped)
    @rule()
    def crop(self):
        self.sdata, self.is_cropped = cropped(self.sdata), True

    @precondition(lambda self: not self.streamed)
    @rule()
    def annotate(self):
        self.sdata["topact"].obs["mine"] = self.sdata["topact"].obsm["spatial"][:, 0] // 20
        self.has_own_column = True

    @precondition(lambda self: not (self.streamed and self.is_cropped and not self.labels[1]))  # which is refused
    @rule(in_place=st.booleans())
    def save_and_reopen(self, in_place):
        if in_place and self.sdata.path is not None:
            tc.io.write_results(self.sdata)
        else:
            self.sdata.write(self.new_path())
        self.sdata = spatialdata.read_zarr(self.sdata.path)

    def do(self, step):
        calls = {
            "cells": lambda: tc.tl.cells(self.sdata),
            "counts": lambda: tc.tl.patch_counts(self.sdata, regions="roi"),
            "ring": lambda: tc.tl.ring_profile(self.sdata, cell_type=self.immune, regions="roi"),
            "landscape": lambda: tc.tl.mph_landscape(self.sdata, cell_type=self.immune, **AXES),
        }
        calls[step]()
        self.made_on_crop[step] = self.is_cropped

    @rule(step=st.sampled_from(["cells", "counts", "ring", "landscape"]))
    def measure(self, step):
        with or_refused():
            self.do(step)

    @rule()
    def measure_all(self):
        """Doing every step again mends everything, so refusing alone cannot pass this test."""
        for step in ("cells", "counts", "ring", "landscape"):
            self.do(step)
        self.check_measurements()
        self.check_landscape()

    def check_measurements(self):
        table = tc.get.cohort_table(self.sdata, regions="roi").set_index("patch")
        if "ring_ratio" in table:
            ratios = self.expected("ring")["roi_table"].obs.set_index("patch_id")["ring_ratio"]
            np.testing.assert_allclose(table["ring_ratio"], ratios[table.index])
        if "tissue_area" in table:
            whole = self.expected("cells")
            cells = whole["cells"]
            if self.is_cropped:
                cells = cells[whole["cells_outlines"].intersects(shapely.box(*CROP)).to_numpy()]
            for name, row in table.iterrows():
                inside = shapely.intersects_xy(shapely.box(*REGIONS[name]), cells.obsm["spatial"])
                counts = cells.obs["cell_type"][inside].value_counts().drop("unassigned", errors="ignore")
                assert row[counts.index].tolist() == counts.tolist()

    def check_landscape(self):
        labels = self.expected()["topact"].obs["topact"]
        assert tc.get.landscapes(self.sdata).obs["n_points"].tolist() == [(labels == self.immune).sum()]

    @invariant()
    def all_that_can_be_read_is_right(self):
        spots, expected = tc.get.spots(self.sdata), self.expected()["topact"]
        np.testing.assert_allclose(spots.obsm["spatial"], expected.obsm["spatial"])
        assert spots.obs["topact"].tolist() == expected.obs["topact"].tolist()
        assert (spots.X != expected.X).nnz == 0
        if self.has_own_column:
            own = self.sdata["topact"]
            assert (own.obs["mine"] == own.obsm["spatial"][:, 0] // 20).all()
        for check in (self.check_measurements, self.check_landscape):
            with or_refused():
                check()


TestSession = Session.TestCase
TestSession.settings = settings(max_examples=10, stateful_step_count=10)
