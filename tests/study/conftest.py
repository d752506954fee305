import pytest
from study.study_data import KIDNEY, PROFILES, planted

import topocell as tc
from topocell._data.objects import copy_of


@pytest.fixture(scope="session")
def _kidney():
    sdata = planted(KIDNEY, size=260)
    tc.tl.cells(sdata)
    tc.tl.patches(sdata, around="PODS", size=100)
    return sdata


@pytest.fixture
def kidney(_kidney):
    """`KIDNEY`, with its cells and patches."""
    return copy_of(_kidney)


@pytest.fixture(scope="session")
def cohort():
    sections = tc.datasets.synthetic_cohort(reference=PROFILES, size=420, rng=7)
    for sdata in sections.values():
        tc.tl.topact(sdata, PROFILES)
        tc.tl.cells(sdata, cell_types="IMMUNE")
        tc.tl.patches(sdata, around="PODS", size=150)
        tc.tl.patch_counts(sdata)
        tc.tl.ring_profile(sdata, cell_type="IMMUNE")
    return sections
