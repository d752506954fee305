"""The inputs and calls that interfaces.py times.

An entry maps the session to the arguments of the function that it is named after; making them is not timed. Heavy
imports stay inside functions, so that a command's process pays for its own.
"""

from functools import cached_property
from itertools import count

import topocell as tc

SCALES = {"small": 0.1, "usual": 1, "large": 10}
N_MARKERS, COFACTOR, RARE = 13, 150, "rare 12"


def given(*args, **options):
    """The arguments of a call. `function` stands in for a name that is not topocell's."""
    return args, options


def on(earlier, *args, **options):
    """An entry whose first argument is the outcome of an earlier one."""
    return lambda s: given(s.after(earlier), *args, **options)


class Inputs:
    def __init__(self, size, folder):
        self.scale, self.folder, self.numbers = SCALES[size], folder, count()
        self.side = round((250_000 * self.scale) ** 0.5)
        self.n_points, self.n_events = round(1000 * self.scale), round(44_000 * self.scale)

    def path(self, suffix):
        return self.folder / f"{next(self.numbers)}{suffix}"

    @cached_property
    def profiles(self):
        return tc.datasets.made_up_profiles()

    @cached_property
    def transcripts_file(self):
        molecules = self.after("datasets.synthetic_tissue")["transcripts"].compute()
        molecules.to_csv(path := self.path(".csv"), index=False)
        return path

    @cached_property
    def reference_file(self):
        self.after("datasets.synthetic_reference").write_h5ad(path := self.path(".h5ad"))
        return path

    @cached_property
    def section(self):
        (sdata,) = self.after("datasets.synthetic_cohort").values()
        tc.tl.topact(sdata, self.profiles)
        return sdata

    def cohort(self, earlier):
        """One section, standing for eight animals, and their design."""
        import pandas as pd

        names = [f"animal_{number}" for number in range(8)]
        design = pd.DataFrame({"sample": names, "condition": ["treated", "control"] * 4}, index=names)
        return dict.fromkeys(names, self.after(earlier)), design

    @cached_property
    def clouds(self):
        """Many small clouds, for the functions whose work grows with their number."""
        return tc.datasets.point_cloud(["noisy_ring", "disc"], n_points=200, n_clouds=max(3, round(10 * self.scale)))

    @cached_property
    def cloud_file(self):
        import pandas as pd

        xy = self.after("datasets.point_cloud").obsm["spatial"]
        pd.DataFrame(xy, columns=["x", "y"]).to_csv(path := self.path(".csv"), index=False)
        return path

    @cached_property
    def simulation(self):
        import cytometry_data

        return cytometry_data.simulated("flow", self.n_events, N_MARKERS, seed=3, rare=(0.01, 0.001))

    @cached_property
    def fcs_file(self):
        import flowio
        import numpy as np

        raw = np.sinh(self.simulation[0]) * COFACTOR
        with (path := self.path(".fcs")).open("wb") as file:
            flowio.create_fcs(file, raw.ravel().tolist(), [f"CD{number + 1}" for number in range(N_MARKERS)])
        return path

    @cached_property
    def spillover(self):
        import numpy as np
        import pandas as pd

        markers = self.after("io.read_cytometry").var_names
        return pd.DataFrame(np.eye(N_MARKERS) + 0.01 * np.eye(N_MARKERS, k=1), markers, markers)

    @cached_property
    def events(self):
        adata = self.after("pp.arcsinh")
        adata.obs["gate"] = self.simulation[1]
        adata.obs["gate"] = adata.obs["gate"].astype("category")
        return adata


def save(sdata, path):
    stored(sdata, path)


def stored(sdata, path):
    """Return a copy that was written to a store of its own."""
    (copy := sdata.subset([name for _, name, _ in sdata.gen_elements()])).write(path)
    return copy


def reload(classifier, path):
    classifier.save(path)
    return tc.tl.Classifier.load(path)


SLIDE = {
    "datasets.made_up_profiles": lambda s: given(round(2000 * s.scale)),
    "datasets.synthetic_reference": lambda s: given(n_cells=round(4000 * s.scale)),
    "datasets.synthetic_tissue": lambda s: given(size=s.side),
    "io.read_transcripts": lambda s: given(s.transcripts_file),
    "tl.train_classifier": on("datasets.synthetic_reference"),
    "tl.Classifier, saved and loaded": lambda s: given(
        s.after("tl.train_classifier"), s.path(".h5ad"), function=reload
    ),
    "tl.topact": lambda s: given(s.after("datasets.synthetic_tissue"), s.after("datasets.synthetic_reference")),
    "sdata.write": lambda s: given(s.after("tl.topact"), s.path(".zarr"), function=save),
    "io.write_results": lambda s: given(stored(s.after("tl.topact"), s.path(".zarr"))),
    "tl.relabel": on("tl.topact", 0.7),
    "get.spots": on("tl.topact"),
    "get.confidence": on("tl.topact"),
    "get.unknown_groups": on("tl.topact"),
    "get.types": on("tl.topact"),
    "get.profiles": on("tl.topact"),
    "pl.topact": on("tl.topact"),
    "pl.topact_score": on("tl.topact"),
    "pl.topact_radius": on("tl.topact"),
    "pl.spot_confidence": on("tl.topact", (30, 20)),
    "tl.score_labels": on("tl.topact"),
    "pl.confusion": on("tl.score_labels"),
    "tl.fixed_bins": lambda s: given(s.after("datasets.synthetic_tissue"), s.after("datasets.synthetic_reference")),
    "tl.check_reference": lambda s: given(
        s.after("datasets.synthetic_reference"), s.after("datasets.synthetic_tissue")
    ),
    "pl.reference_check": on("tl.check_reference"),
}

STUDY = {
    "datasets.synthetic_cohort": lambda s: given("ring", n_samples=1, size=max(210, s.side)),
    "tl.cells": lambda s: given(s.section),
    "tl.nearest_distance": on("tl.cells", to="PODS"),
    "tl.patches": on("tl.cells", around="PODS", size=150),
    "tl.patch_counts": on("tl.patches"),
    "tl.ring_profile": on("tl.patch_counts", cell_type="IMMUNE"),
    "get.cohort_table": lambda s: given(*s.cohort("tl.ring_profile")),
    "tl.compare_groups": on("get.cohort_table", "IMMUNE"),
    "tl.cohort_landscapes": lambda s: given(*s.cohort("tl.patches"), cell_type="IMMUNE"),
    "tl.mph_landscape, patches": on("tl.patches", cell_type="IMMUNE", regions="patches"),
    "get.molecules": on("tl.cells"),
    "pl.cell": on("tl.cells", 1),
    "pl.cells": on("tl.cells"),
    "pl.patches": on("tl.patches"),
    "pl.patch_gallery": on("tl.mph_landscape, patches"),
    "pl.ring_profile": lambda s: given(*s.cohort("tl.ring_profile")),
    "pl.compare_groups": on("get.cohort_table", "IMMUNE"),
    "datasets.synthetic_arrangement": lambda s: given(n_samples=3, n_images=max(1, round(s.scale))),
    "tl.structures": on("datasets.synthetic_arrangement", of="tumour"),
    "get.structures": on("tl.structures"),
    "get.infiltration": on("tl.structures"),
    "pl.structures": on("tl.structures", section="ring_1_1", cell_types="immune"),
    "pl.infiltration": on("tl.structures", cell_types="immune", groupby="condition"),
    # A new seed for each call, since the last cohort's measures are kept.
    "tl.compare_arrangement": on("datasets.synthetic_arrangement", "condition", around="tumour", rng=None),
    "pl.compare_arrangement": on("tl.compare_arrangement"),
    "pl.arrangement": lambda s: given(s.after("datasets.synthetic_arrangement"), s.after("tl.compare_arrangement")),
}

MANY = "tl.mph_landscape, many clouds"
LANDSCAPES = {
    "datasets.point_cloud": lambda s: given("noisy_ring", n_points=s.n_points),
    "tl.mph_landscape": on("datasets.point_cloud"),
    "tl.barcode": on("tl.mph_landscape"),
    "tl.landscape_loop": on("tl.mph_landscape"),
    "tl.persistence, alpha": on("datasets.point_cloud", filtration="alpha"),
    "tl.persistence, Rips on a fifth": lambda s: given(s.after("datasets.point_cloud")[: s.n_points // 5].copy()),
    "tl.landscape_null": on("tl.mph_landscape", n_draws=19),
    "tl.landscape_subsample": lambda s: given(s.after("datasets.point_cloud"), n_points=s.n_points // 5, copy=True),
    "pl.barcode": on("tl.mph_landscape"),
    "pl.bifiltration": on("tl.mph_landscape"),
    "pl.landscape_loop": on("tl.mph_landscape"),
    MANY: lambda s: given(s.clouds, groupby="cloud"),
    "tl.join_landscapes": lambda s: given(dict.fromkeys("ab", s.after(MANY))),
    "tl.landscape_test": on(MANY, "kind"),
    "get.landscapes": on(MANY),
    "get.landscape_means": on(MANY, "kind"),
    "get.landscape_difference": on(MANY, "kind"),
    "get.landscape_integral": on(MANY),
    "get.landscape_profile": on(MANY),
    "pl.mph_landscape": on(MANY, groupby="kind"),
    "pl.landscape_difference": on("tl.landscape_test"),
    "pl.landscape_profile": on(MANY, "kind"),
}

CYTOMETRY = {
    "io.read_cytometry": lambda s: given(s.fcs_file),
    "pp.compensate": lambda s: given(s.after("io.read_cytometry"), spillover=s.spillover, copy=True),
    "pp.arcsinh": on("pp.compensate", cofactor=COFACTOR, copy=True),
    "tl.tops": lambda s: given(s.events),
    "tl.rare_populations": lambda s: given(s.events),
    "get.populations": on("tl.rare_populations"),
    "pl.populations": on("tl.rare_populations"),
    "tl.gate_scores": on("tl.rare_populations", "population", "gate"),
    "tl.rank_markers": lambda s: given(s.events, "gate"),
    "tl.marker_panel": lambda s: given(s.events, "gate", RARE),
    "pl.marker_panel": on("tl.marker_panel"),
    "tl.marker_correlation": lambda s: given(s.events),
    "pl.marker_correlation": on("tl.marker_correlation"),
    "pl.marker_dendrogram": on("tl.marker_correlation"),
}

GRAPHS = {
    "tl.xshift": lambda s: given(s.events),
    "pl.xshift_elbow": on("tl.xshift"),
    "pl.xshift_tree": on("tl.xshift"),
    "tl.xshift_layout": on("tl.xshift"),
    "pl.xshift_layout": on("tl.xshift_layout"),
    "tl.mapper": lambda s: given(s.events),
    "get.mapper_nodes": on("tl.mapper"),
    "pl.mapper": on("tl.mapper"),
    "pl.embedding": on("tl.mapper", "gate", basis="mapper_lens"),
    "tl.tsne_kmeans": lambda s: given(s.events[: min(round(4400 * s.scale), 4400)].copy()),
}

COMMANDS = {
    "topocell demo": lambda s: given("--size", s.side, "-o", s.path("")),
    "topocell topact": lambda s: given(s.transcripts_file, "-r", s.reference_file, "-o", s.path(".zarr")),
    "topocell landscapes": lambda s: given(s.cloud_file, "-o", s.path(".h5ad")),
    "topocell cytometry": lambda s: given(s.fcs_file, "-o", s.path(".h5ad")),
}

PUBLIC = {
    f"datasets.{name}": lambda s: given()
    for name in (
        "stereoseq_brain",
        "iss_hippocampus",
        "iss_profiles",
        "kidney_profiles",
        "tumour_clouds",
        "tumour_region",
        "flow_mouse",
    )
}

AREAS = {
    "slide": SLIDE,
    "study": STUDY,
    "landscapes": LANDSCAPES,
    "cytometry": CYTOMETRY,
    "graphs": GRAPHS,
    "commands": COMMANDS,
    "public": PUBLIC,
}
ENTRIES = {name: entry for entries in AREAS.values() for name, entry in entries.items()}
